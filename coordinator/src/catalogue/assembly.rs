//! Gathers a data set's parts as they stand, and fits them together unless nothing has changed.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use dunlin_common::message::StoreRequest;
use dunlin_common::plan::PartRef;
use dunlin_common::standing::{HeldBack, Loss, Standing, Troubles, Version};
use dunlin_common::{DatasetId, Digest, Error, Result, ServerId, naming, text};
use futures::future::try_join_all;

use super::{Catalogue, Found, PATIENCE};
use crate::fit::{self, Arrivals, Fitted, Part, PieceId};

/// A run names so many of a server's held-back files, and counts the rest.
const FILES_NAMED_MAX: usize = 10;

/// The latest version of a part that was heard of.
#[derive(Clone)]
pub struct Known {
    version: Version,
    /// The digest of the earliest version from which it differs only by arrivals.
    lineage: Digest,
}

/// One server's part as it stands.
pub struct Holding {
    pub part: Part,
    pub format: String,
    pub troubles: Troubles,
    known: Known,
}

pub struct Assembly {
    pub fitted: Arc<Fitted>,
    /// In order.
    pub replicas: Vec<PieceId>,
    /// The pieces that no server can read, in order.
    pub lost: Vec<PieceId>,
    /// The arrivals that do not fit, and why.
    pub left_out: BTreeMap<PieceId, Error>,
    digests: Vec<Digest>,
    basis: Basis,
    /// For each part, the time of the last arrival that was judged.
    judged_until: Vec<u64>,
    /// By part and time of arrival, which outlast a piece's number.
    misfits: BTreeMap<(usize, u64), Error>,
}

/// What a verdict on an arrival rests on: each part's server, lineage and lost files.
type Basis = Vec<(ServerId, Digest, Vec<String>)>;

impl Holding {
    pub fn file(&self, piece: usize) -> &str {
        &self.part.listing.pieces[piece].file
    }

    fn arrived(&self, piece: usize) -> u64 {
        self.known.version.arrived[piece]
    }

    /// The files that its store holds back, and those that do not fit. It is the `index`th part.
    pub fn held_back(&self, index: usize, assembly: Option<&Assembly>) -> Vec<HeldBack> {
        let misfits = assembly.iter().flat_map(|assembly| assembly.left_out.range((index, 0)..(index + 1, 0)));
        // Removing a file that never counted is one way to put things right.
        let misfits = misfits.filter(|((_, piece), _)| self.troubles.loss(*piece) != Some(&Loss::Vanished));
        let misfits = misfits.map(|(&(_, piece), error)| HeldBack {
            file: self.file(piece).into(),
            reason: format!("it does not fit the others: {}", error.message()),
        });
        misfits.chain(self.troubles.held_back.iter().cloned()).collect()
    }
}

impl Assembly {
    /// All that a run on it is told.
    pub fn warnings(&self, holdings: &[Holding]) -> Vec<String> {
        let mut warnings = self.fitted.warnings.clone();
        for (index, holding) in holdings.iter().enumerate() {
            let (held_back, site) = (holding.held_back(index, Some(self)), &holding.part.site);
            let named = held_back.iter().take(FILES_NAMED_MAX);
            warnings.extend(named.map(|HeldBack { file, reason }| format!("{file} at {site} is held back: {reason}")));
            if held_back.len() > FILES_NAMED_MAX {
                let more = text::count(held_back.len() - FILES_NAMED_MAX, "more file");
                warnings.push(format!("held back at {site}: {more}, which `dunlin datasets NAME --json` lists"));
            }
        }
        warnings
    }
}

impl Catalogue {
    pub(super) async fn holdings(&self, found: &Found, user: &str) -> Result<Vec<Holding>> {
        let id = found.id();
        try_join_all(found.entry.contributors.iter().map(|&server| self.holding(&id, server, user))).await
    }

    /// Its server is always asked, since it alone knows whether the user may see the part.
    pub(super) async fn holding(&self, dataset: &DatasetId, server: ServerId, user: &str) -> Result<Holding> {
        let Some(holder) = self.transport.member(server) else {
            let title = naming::dataset_label(&self.transport.members(), dataset);
            return Err(Error::not_found(format!(
                "part of {title} lies at a server that has left the federation or is blocked here"
            ))
            .remedy(format!(
                "if the data set is whole without it, its owner can say so: `dunlin unpublish {title} --part {server}`"
            )));
        };
        let key = (dataset.clone(), server);
        let old = self.listings.lock().get(&key).cloned();
        let known = old.as_ref().map(|old| old.version.digest);
        let request = StoreRequest::Listing { user: user.into(), dataset: dataset.clone(), known };
        let Standing { revision, format, troubles } = self.transport.insist(server, &request, PATIENCE).await?;
        let malformed = || Error::invalid("a store sent a malformed list of its pieces").at_site(&holder.site_name);
        let known = match revision {
            None => old.ok_or_else(malformed)?,
            Some(revision) => {
                let kept = revision.kept.iter().map(|(_, stretch)| stretch.len()).fold(0, usize::saturating_add);
                let grown = old.as_ref().filter(|old| old.version.arrived.len() == kept);
                let lineage = grown.map_or(revision.digest, |old| old.lineage);
                let version = revision.apply(old.as_ref().map(|old| &old.version)).ok_or_else(malformed)?;
                let known = Known { version, lineage };
                self.listings.lock().insert(key, known.clone());
                known
            }
        };
        let Version { digest, listing, .. } = known.version.clone();
        if troubles.lost.iter().any(|(piece, _)| *piece >= listing.pieces.len()) {
            return Err(malformed());
        }
        Ok(Holding { part: Part { server, site: holder.site_name, digest, listing }, format, troubles, known })
    }

    /// `is_whole` says that the holdings are all of the data set, which is remembered apart from any lesser fit.
    pub(super) async fn assemble(
        &self,
        id: DatasetId,
        holdings: &[Holding],
        user: &str,
        is_whole: bool,
        without_lost: bool,
    ) -> Result<Arc<Assembly>> {
        let key = (id.clone(), [is_whole, without_lost]);
        let lost = |holding: &Holding| holding.troubles.lost.iter().map(|(at, _)| holding.file(*at).into()).collect();
        let basis: Basis = holdings.iter().map(|one| (one.part.server, one.known.lineage, lost(one))).collect();
        let digests: Vec<Digest> = holdings.iter().map(|holding| holding.part.digest).collect();
        let earlier = self.assemblies.lock().get(&key).filter(|earlier| earlier.basis == basis).cloned();
        if let Some(same) = earlier.as_ref().filter(|earlier| earlier.digests == digests) {
            return Ok(same.clone());
        }

        let parts: Vec<Part> = holdings.iter().map(|holding| holding.part.clone()).collect();
        let arrived = |(part, piece): PieceId| holdings[part].arrived(piece);
        let (mut replicas, mut since, mut spares) = (Vec::new(), BTreeMap::new(), HashMap::new());
        let is_readable = |&(part, piece): &PieceId| holdings[part].troubles.loss(piece).is_none();
        for mut copies in self.copies(&id, &parts, user).await? {
            // The first by name that can be read stands for all, with the standing of the oldest.
            let oldest = copies.iter().map(|&copy| arrived(copy)).min().unwrap_or_default();
            let chosen = copies.remove(copies.iter().position(is_readable).unwrap_or(0));
            since.insert(chosen, oldest);
            let place =
                |&(part, piece): &PieceId| (PartRef { server: parts[part].server, digest: parts[part].digest }, piece);
            let elsewhere = copies.iter().filter(|copy| is_readable(copy) && copy.0 != chosen.0);
            spares.insert((parts[chosen.0].server, chosen.1), elsewhere.map(place).collect());
            replicas.extend(copies);
        }
        replicas.sort_unstable();
        let unreadable = holdings
            .iter()
            .enumerate()
            .flat_map(|(at, one)| one.troubles.lost.iter().map(move |(piece, _)| (at, *piece)));
        let mut lost: Vec<PieceId> = unreadable.filter(|id| replicas.binary_search(id).is_err()).collect();
        if without_lost {
            replicas.extend(&lost);
            replicas.sort_unstable();
        }

        let ids = parts.iter().enumerate().flat_map(|(at, part)| (0..part.listing.pieces.len()).map(move |n| (at, n)));
        let mut order: Vec<(u64, PieceId)> = ids
            .map(|id| (since.get(&id).copied().unwrap_or(arrived(id)), id))
            .filter(|(since, id)| *since > 0 && replicas.binary_search(id).is_err())
            .collect();
        order.sort_unstable();
        let mut arrivals = Arrivals { order: order.into_iter().map(|(_, id)| id).collect(), ..Arrivals::default() };
        if let Some(earlier) = earlier {
            for &id in arrivals.order.iter().filter(|&&id| arrived(id) <= earlier.judged_until[id.0]) {
                match earlier.misfits.get(&(id.0, arrived(id))) {
                    Some(error) => _ = arrivals.misfits.insert(id, error.clone()),
                    None => _ = arrivals.cleared.insert(id),
                }
            }
        }

        let fitted = Arc::new(fit::fit(id.clone(), &parts, &replicas, &mut arrivals)?.with_copies(&spares));
        lost.retain(|id| !arrivals.misfits.contains_key(id) && !arrivals.early.contains_key(id));
        let misfits = arrivals.misfits.iter().map(|(&id, error)| ((id.0, arrived(id)), error.clone())).collect();
        let last = |holding: &Holding| holding.known.version.arrived.iter().copied().max().unwrap_or(0);
        let (judged_until, left_out) =
            (holdings.iter().map(last).collect(), arrivals.misfits.into_iter().chain(arrivals.early));
        let assembly =
            Assembly { fitted, replicas, lost, left_out: left_out.collect(), digests, basis, judged_until, misfits };
        let assembly = Arc::new(assembly);
        self.assemblies.lock().insert(key, assembly.clone());
        Ok(assembly)
    }

    /// Groups of pieces that have the same bytes, each in name order. Only lookalikes are hashed.
    async fn copies(&self, dataset: &DatasetId, parts: &[Part], user: &str) -> Result<Vec<Vec<PieceId>>> {
        let groups = fit::lookalikes(parts);
        let mut wanted: BTreeMap<usize, BTreeSet<usize>> = BTreeMap::new();
        groups.iter().flatten().for_each(|&(part, piece)| _ = wanted.entry(part).or_default().insert(piece));
        let ask = |(part, pieces): (usize, BTreeSet<usize>)| async move {
            let request = StoreRequest::Hashes {
                user: user.into(),
                dataset: dataset.clone(),
                digest: parts[part].digest,
                pieces: pieces.iter().copied().collect(),
            };
            let hashes: Vec<Option<Digest>> = self.transport.insist(parts[part].server, &request, PATIENCE).await?;
            Ok::<_, Error>(pieces.into_iter().zip(hashes).filter_map(move |(piece, hash)| Some(((part, piece), hash?))))
        };
        let hashes: BTreeMap<PieceId, Digest> =
            try_join_all(wanted.into_iter().map(ask)).await?.into_iter().flatten().collect();
        let split = |mut group: Vec<PieceId>| {
            group.retain(|id| hashes.contains_key(id));
            group.sort_by_key(|id| hashes[id]);
            group
                .chunk_by(|a, b| hashes[a] == hashes[b])
                .filter(|same| same.len() > 1)
                .map(Vec::from)
                .collect::<Vec<_>>()
        };
        Ok(groups.into_iter().flat_map(split).collect())
    }
}
