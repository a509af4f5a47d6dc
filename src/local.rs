//! Runs on local files: a federation of one, in this process, with no socket and nothing kept.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use dunlin_common::access::{ADMIN, Rule};
use dunlin_common::api::{Description, FunctionEntry, Preview, Publication, Run, Submission};
use dunlin_common::ids::DataUri;
use dunlin_common::limits::Limits;
use dunlin_common::shelf::MemoryShelf;
use dunlin_common::transport::{Handler, Member, Role, Signature, Transport};
use dunlin_common::{DatasetId, Digest, Error, Result, RunId, ServerId, Value};
use dunlin_network::Identity;
use dunlin_processor::{Compute, Traces};
use dunlin_store::Indexed;
use futures::future::BoxFuture;
use tokio::runtime::Runtime;

use crate::progress;
use crate::roles::{self, Roles, Setting};

/// Of the machine's memory.
const MEMORY_SHARE: f64 = 0.75;

pub struct Local {
    runtime: Runtime,
    roles: Roles,
}

struct InProcess {
    identity: Identity,
    handler: OnceLock<Arc<dyn Handler>>,
}

impl Transport for InProcess {
    fn me(&self) -> Member {
        let (id, name) = (self.identity.id(), String::from("local"));
        Member {
            id,
            site: id,
            site_name: name.clone(),
            name,
            url: "memory://local".into(),
            roles: Role::ALL.into(),
            certificate: None,
            stamp: 0,
            alive: true,
        }
    }

    fn members(&self) -> Vec<Member> {
        vec![self.me()]
    }

    fn sign(&self, claim: Digest) -> Signature {
        self.identity.sign_for_role(claim)
    }

    fn is_signed(&self, claim: Digest, by: ServerId, signature: &Signature) -> bool {
        dunlin_network::Signature(*signature).is_for_role(by, claim)
    }

    fn call(&self, _: ServerId, request: Vec<u8>) -> BoxFuture<'_, Result<Vec<u8>>> {
        Box::pin(async move {
            let handler = self.handler.get().ok_or_else(|| Error::internal("the roles are not ready"))?;
            tokio::spawn(handler.clone().handle(self.me(), request))
                .await
                .map_err(|error| Error::internal(error.to_string()))
        })
    }
}

impl Local {
    pub fn start() -> Result<Self> {
        Self::with(None)
    }

    /// Its runs also note what each of their constructs gave.
    pub fn tracing() -> Result<(Self, Traces)> {
        let traces = Traces::default();
        Ok((Self::with(Some(traces.clone()))?, traces))
    }

    fn with(traces: Option<Traces>) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        let transport = Arc::new(InProcess { identity: Identity::generate(), handler: OnceLock::new() });
        let limits = Limits { export_bytes_max: u64::MAX, ..Limits::default() };
        let (roles, handler) = roles::assemble(Setting {
            transport: transport.clone(),
            shelf: &|_| Ok(Arc::new(MemoryShelf::default())),
            compute: Compute::pool,
            audit: Arc::new(parking_lot::Mutex::new(Vec::new())),
            memory: roles::budget(&limits, MEMORY_SHARE),
            limits,
            traces,
        })?;
        transport.handler.get_or_init(|| Arc::new(handler));
        Ok(Self { runtime, roles })
    }

    /// Indexes files, and gives the name by which a run finds them.
    pub fn publish(&self, publication: Publication) -> Result<String> {
        let (store, name) = (self.roles.store()?, publication.name.clone());
        let publish = || self.runtime.block_on(dunlin_web::publish(&self.roles, ADMIN, publication));
        progress::while_indexing(|| store.indexing(&name), publish)
    }

    /// The files as a data set, whether or not they fit together.
    pub fn describe(&self, indexed: Indexed) -> Result<Description> {
        let dataset = DatasetId { owner: self.roles.transport.me().id, name: "files".into() };
        self.runtime.block_on(async {
            self.roles.store()?.publish(ADMIN, dataset.clone(), indexed, Rule::default(), Rule::default()).await?;
            Ok(self.roles.catalogue.describe(&dataset.name, ADMIN).await?.description)
        })
    }

    pub fn plan(&self, submission: &Submission) -> Result<Preview> {
        self.runtime.block_on(self.roles.coordinator()?.preview(ADMIN, submission))
    }

    pub fn run(&self, id: RunId, submission: Submission) -> Result<Run> {
        let coordinator = self.roles.coordinator()?;
        self.runtime.block_on(async {
            coordinator.submit(ADMIN, id, submission).await?;
            coordinator.wait(dunlin_coordinator::Whose::Anyone, id, Duration::MAX).await
        })
    }

    pub fn output(&self, uri: &DataUri) -> Result<Value> {
        Ok(self.runtime.block_on(self.roles.catalogue.output(ADMIN, uri))?.0)
    }

    pub fn functions(&self) -> Vec<FunctionEntry> {
        self.runtime.block_on(self.roles.catalogue.functions(ADMIN))
    }
}
