//! The parts that a processor computes on: its own store's, and those of its site's store-only
//! servers. Such a store is read as a disk is, block by block from the compute threads.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use dunlin_common::grant::Grant;
use dunlin_common::message::{Block, Reading, StoreRequest};
use dunlin_common::pieces::{Part, PieceReader};
use dunlin_common::plan::{PartRef, Plan, Source};
use dunlin_common::table::Column;
use dunlin_common::transport::{Role, Transport};
use dunlin_common::{Coord, DatasetId, Error, Kind, Result, Set};
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;

use crate::Host;
use crate::admission::Admission;

/// How long a read is repeated while the store does not answer, before another holder is tried.
const READ_PATIENCE: Duration = Duration::from_secs(1);

/// For each of the source's parts, the means to read it if it falls to this processor.
pub async fn open(host: &Host, plan: &Plan, source: &Source, grant: &Grant) -> Result<Vec<Option<Arc<dyn Part>>>> {
    let (me, mut parts) = (host.transport.me(), Vec::new());
    for (&part, is_read) in source.parts.iter().zip(read_here(host, plan, source)) {
        parts.push(match &host.store {
            _ if !is_read => None,
            Some(store) if part.server == me.id => Some(store.part(&source.dataset, part.digest, &grant.terms.user)?),
            _ => {
                let (transport, grant, dataset) = (host.transport.clone(), grant.clone(), source.dataset.clone());
                let mut remote =
                    Remote { transport, runtime: Handle::current(), grant, dataset, part, files: Vec::new() };
                remote.files = remote.ask(Reading::Files).await?;
                Some(Arc::new(remote) as Arc<dyn Part>)
            }
        });
    }
    Ok(parts)
}

/// For each of the source's parts, whether this processor may have to read it. That is only ever its
/// own, or one at a server of its site that is no processor.
fn read_here(host: &Host, plan: &Plan, source: &Source) -> Vec<bool> {
    let me = host.transport.me();
    let is_lent =
        |id| host.transport.member(id).is_some_and(|store| store.site == me.site && !store.plays(Role::Processor));
    let is_near: Vec<bool> = source.parts.iter().map(|part| part.server == me.id || is_lent(part.server)).collect();
    let mut is_read = vec![false; is_near.len()];
    for range in
        source.ranges.iter().filter(|range| source.kept.is_none() && plan.holders[range.holder].contains(&me.id))
    {
        range
            .places()
            .map(|(part, _)| part)
            .filter(|&part| is_near[part])
            .take(1)
            .for_each(|part| is_read[part] = true);
    }
    is_read
}

/// Asks the store-only servers that this processor reads from whether the run may go on. A loop
/// may have all their pieces in memory, and would otherwise never find out.
pub async fn check_lenders(run: &Admission) -> Result<()> {
    for (source, pieces) in run.plan.sources.iter().zip(&run.sources) {
        for part in pieces.opened().filter(|part| part.server != run.me.id) {
            match run
                .host
                .transport
                .ask(part.server, &request(&run.grant, &source.dataset, part, Reading::Nothing))
                .await
            {
                Err(error) if error.kind() == Kind::Unreachable => {}
                verdict => verdict?,
            }
        }
    }
    Ok(())
}

fn request(grant: &Grant, dataset: &DatasetId, part: &PartRef, wanted: Reading) -> StoreRequest {
    StoreRequest::Read { grant: Box::new(grant.clone()), dataset: dataset.clone(), digest: part.digest, wanted }
}

struct Remote {
    transport: Arc<dyn Transport>,
    runtime: Handle,
    grant: Grant,
    dataset: DatasetId,
    part: PartRef,
    files: Vec<String>,
}

impl Remote {
    async fn ask<T: DeserializeOwned>(&self, wanted: Reading) -> Result<T> {
        let request = request(&self.grant, &self.dataset, &self.part, wanted);
        self.transport.insist(self.part.server, &request, READ_PATIENCE).await
    }
}

impl Part for Remote {
    fn pieces(&self) -> usize {
        self.files.len()
    }

    fn file(&self, piece: usize) -> &str {
        &self.files[piece]
    }

    fn open(&self, piece: usize, columns: &[String]) -> Result<Box<dyn PieceReader + '_>> {
        let (shape, regions) = self.runtime.block_on(self.ask(Reading::Layout { piece, columns: columns.into() }))?;
        Ok(Box::new(Reader { store: self, piece, columns: columns.into(), shape, regions }))
    }

    fn read_keys(&self, piece: usize, keys: &[Column]) -> Result<Vec<Coord>> {
        self.runtime.block_on(self.ask(Reading::Keys { piece, keys: keys.into() }))
    }

    fn read_set(&self, piece: usize) -> Result<Set> {
        self.runtime.block_on(self.ask(Reading::Set(piece)))
    }

    fn file_len(&self, piece: usize) -> Result<u64> {
        self.runtime.block_on(self.ask(Reading::FileLen(piece)))
    }

    fn read_file(&self, piece: usize) -> Result<Arc<[u8]>> {
        self.runtime.block_on(self.ask(Reading::File(piece)))
    }
}

struct Reader<'a> {
    store: &'a Remote,
    piece: usize,
    columns: Vec<String>,
    shape: Vec<usize>,
    regions: Vec<Vec<Range<usize>>>,
}

impl PieceReader for Reader<'_> {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn blocks(&self) -> usize {
        self.regions.len()
    }

    fn region(&self, block: usize) -> Vec<Range<usize>> {
        self.regions[block].clone()
    }

    fn read(&self, block: usize, values: &mut [f64]) -> Result<()> {
        let wanted = Reading::Block { piece: self.piece, columns: self.columns.clone(), block };
        let Block(read) = self.store.runtime.block_on(self.store.ask(wanted))?;
        if read.len() != values.len() {
            return Err(Error::invalid("its store sent a block of the wrong size").in_file(self.store.file(self.piece)));
        }
        values.copy_from_slice(&read);
        Ok(())
    }

    /// The store has made sure, after each block, that the file had not changed.
    fn finish(&self) -> Result<()> {
        Ok(())
    }
}
