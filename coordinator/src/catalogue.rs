//! What the federation has: data sets, functions and outputs, learnt by asking those who own them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use dunlin_common::ids::{DataId, DataUri};
use dunlin_common::message::{Owned, ProcessorRequest, StoreRequest};
use dunlin_common::packed::Packed;
use dunlin_common::pieces::Listing;
use dunlin_common::services::Services;
use dunlin_common::transport::{Member, Role, Transport};
use dunlin_common::{DatasetId, Digest, Error, Kind, Result, ServerId, Value, api, text};
use futures::future::{join_all, try_join_all};
use parking_lot::Mutex;

use crate::fit::{self, Fitted, Part, PieceId};

/// How long a question that is put to every member waits for one that is frozen.
const SURVEY_PATIENCE: Duration = Duration::from_secs(3);

/// How long a question to a server that is needed is repeated, to ride out a restart.
pub const PATIENCE: Duration = Duration::from_secs(1);

pub struct Catalogue {
    transport: Arc<dyn Transport>,
    /// What each owner last told each user.
    owned: Mutex<BTreeMap<(ServerId, String), Vec<Owned>>>,
    listings: Mutex<BTreeMap<(DatasetId, ServerId), Part>>,
    fitted: Mutex<BTreeMap<DatasetId, Fitting>>,
    /// Each processor's description, with the stamp that it had then.
    services: Mutex<BTreeMap<ServerId, (u64, Arc<Services>)>>,
}

/// A data set as it was last fitted, with the digests of the parts that it had then.
type Fitting = (Vec<Digest>, Arc<Fitted>);

struct Found {
    owner: Member,
    entry: Owned,
}

impl Found {
    fn id(&self) -> DatasetId {
        DatasetId { owner: self.owner.id, name: self.entry.name.clone() }
    }

    fn name(&self) -> String {
        format!("{}/{}", self.owner.site_name, self.entry.name)
    }

    fn uri(&self) -> String {
        DataUri { url: self.owner.url.clone(), id: DataId::Dataset(self.entry.name.clone()) }.to_string()
    }
}

impl Catalogue {
    pub fn new(transport: Arc<dyn Transport>) -> Arc<Self> {
        Arc::new(Self {
            transport,
            owned: Mutex::default(),
            listings: Mutex::default(),
            fitted: Mutex::default(),
            services: Mutex::default(),
        })
    }

    pub fn playing(&self, role: Role) -> Vec<Member> {
        self.transport.members().into_iter().filter(|member| member.plays(role)).collect()
    }

    pub fn member(&self, id: ServerId) -> Result<Member> {
        self.transport.member(id).ok_or_else(|| {
            Error::not_found(format!("the server {id} is not known here yet")).remedy("try again in a moment")
        })
    }

    fn member_at(&self, url: &str) -> Result<Member> {
        let members = self.transport.members().into_iter().filter(|member| member.url == url);
        members.max_by_key(|member| member.alive).ok_or_else(|| {
            Error::not_found(format!("no member of this federation has the URL {url}"))
                .remedy("`dunlin peers` lists the members; to join another group, ask it for a ticket")
        })
    }

    /// The data sets that these owners show the user, and why some did not answer. For those,
    /// what they showed last time stands in.
    async fn survey(&self, owners: Vec<Member>, user: &str, patience: Duration) -> (Vec<Found>, Vec<Error>) {
        let request = StoreRequest::Catalogue { user: user.into() };
        let answers = join_all(
            owners
                .iter()
                .map(|owner| promptly(owner, self.transport.insist::<_, Vec<Owned>>(owner.id, &request, patience))),
        )
        .await;
        let (mut found, mut silent, mut owned) = (Vec::new(), Vec::new(), self.owned.lock());
        for (owner, answer) in owners.into_iter().zip(answers) {
            let entries = owned.entry((owner.id, user.into())).or_default();
            match answer {
                Ok(fresh) => *entries = fresh,
                Err(error) => silent.push(error),
            }
            found.extend(entries.iter().map(|entry| Found { owner: owner.clone(), entry: entry.clone() }));
        }
        (found, silent)
    }

    /// A site that is down holds a run up only if the data set cannot be found without it.
    async fn find(&self, name: &str, user: &str, warnings: &mut Vec<String>) -> Result<Found> {
        match self.look_up(name, user, Duration::ZERO, warnings).await {
            Err(error) if error.kind() == Kind::Unreachable => self.look_up(name, user, PATIENCE, warnings).await,
            found => found,
        }
    }

    async fn look_up(&self, name: &str, user: &str, patience: Duration, warnings: &mut Vec<String>) -> Result<Found> {
        let (owners, short) = if name.contains("://") {
            match name.parse()? {
                DataUri { url, id: DataId::Dataset(short) } => (vec![self.member_at(&url)?], short),
                DataUri { id: DataId::Output { .. }, .. } => {
                    return Err(Error::invalid(
                        "an output can be an `array` or `set` argument, but not a `distributed` one",
                    )
                    .remedy("fetch it with `dunlin get`, and name the file"));
                }
            }
        } else if let Some((site, short)) = name.split_once('/') {
            let stores = self.playing(Role::Store);
            let sites: Vec<String> = stores.iter().map(|store| store.site_name.clone()).collect();
            if !sites.iter().any(|known| known == site) {
                return Err(Error::not_found(format!("there is no data set `{name}`, as no site `{site}` holds data"))
                    .remedy(text::choose_from(site, "sites with data", &sites)));
            }
            (stores.into_iter().filter(|store| store.site_name == site).collect(), short.into())
        } else {
            (self.playing(Role::Store), name.into())
        };
        let asked = owners.len();
        let (visible, mut silent) = self.survey(owners, user, patience).await;
        if asked == 1
            && let Some(error) = silent.pop()
        {
            return Err(error);
        }
        let names: Vec<String> = visible.iter().map(Found::name).collect();
        let mut candidates: Vec<Found> = visible.into_iter().filter(|found| found.entry.name == short).collect();
        let unheard = text::list(&silent.iter().filter_map(Error::site).collect::<Vec<_>>());
        match candidates.len() {
            0 if silent.is_empty() => Err(Error::not_found(format!("there is no data set `{name}` that you may use"))
                .remedy(format!(
                    "{}; another site's must be published with `--allow`, and local files are named as `GLOB#VARIABLE`",
                    text::choose_from(name, "data sets", &names)
                ))),
            0 => Err(Error::unreachable(format!(
                "no site that answered has a data set `{name}`, and {unheard} did not answer"
            ))
            .remedy("`dunlin peers` shows who is down")),
            1 => {
                let found = candidates.remove(0);
                if let Some(down) = silent.iter().position(|error| error.site() == Some(&found.owner.site_name)) {
                    return Err(silent.swap_remove(down));
                }
                if !silent.is_empty() {
                    warnings
                        .push(format!("`{name}` was taken to mean {}, without an answer from {unheard}", found.name()));
                }
                Ok(found)
            }
            _ => {
                let candidates: Vec<String> =
                    candidates.iter().map(|found| format!("{} ({})", found.name(), found.uri())).collect();
                Err(Error::invalid(format!("`{name}` could mean {}", candidates.join(" or ")))
                    .remedy("give the full name, or the URI"))
            }
        }
    }

    /// The data set that `SITE/NAME` or a URI means, for publishing to it.
    pub async fn identify(&self, name: &str, user: &str) -> Result<DatasetId> {
        Ok(self.find(name, user, &mut Vec::new()).await?.id())
    }

    /// Every piece of a data set, fitted together, or the reason why there can be no such answer.
    pub(crate) async fn resolve(&self, name: &str, user: &str, warnings: &mut Vec<String>) -> Result<Arc<Fitted>> {
        let found = self.find(name, user, warnings).await?;
        let fitted = self.fit(&found, user).await?;
        warnings.extend(fitted.warnings.iter().cloned());
        Ok(fitted)
    }

    async fn fit(&self, found: &Found, user: &str) -> Result<Arc<Fitted>> {
        let id = found.id();
        let parts = try_join_all(found.entry.contributors.iter().map(|&server| self.part(&id, server, user))).await?;
        let digests: Vec<Digest> = parts.iter().map(|part| part.digest).collect();
        if let Some((_, fitted)) = self.fitted.lock().get(&id).filter(|(known, _)| *known == digests) {
            return Ok(fitted.clone());
        }
        let replicas = self.replicas(&id, &parts, user).await?;
        let fitted = Arc::new(fit::fit(id.clone(), &parts, &replicas)?);
        self.fitted.lock().insert(id, (digests, fitted.clone()));
        Ok(fitted)
    }

    async fn part(&self, dataset: &DatasetId, server: ServerId, user: &str) -> Result<Part> {
        let key = (dataset.clone(), server);
        let known = self.listings.lock().get(&key).cloned();
        let request = StoreRequest::Listing {
            user: user.into(),
            dataset: dataset.clone(),
            known: known.as_ref().map(|part| part.digest),
        };
        let answer: Option<(Digest, Listing)> = self.transport.insist(server, &request, PATIENCE).await?;
        let Some((digest, listing)) = answer else {
            return known.ok_or_else(|| Error::invalid("a store sent no list of its pieces"));
        };
        let part = Part { server, site: self.member(server)?.site_name, digest, listing: Arc::new(listing) };
        self.listings.lock().insert(key, part.clone());
        Ok(part)
    }

    /// The copies, in order, among pieces that look alike. Only those are hashed.
    async fn replicas(&self, dataset: &DatasetId, parts: &[Part], user: &str) -> Result<Vec<PieceId>> {
        let groups = fit::lookalikes(parts);
        let mut wanted: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        groups.iter().flatten().for_each(|&(part, piece)| wanted.entry(part).or_default().push(piece));
        let ask = |(part, pieces): (usize, Vec<usize>)| async move {
            let request = StoreRequest::Hashes {
                user: user.into(),
                dataset: dataset.clone(),
                digest: parts[part].digest,
                pieces: pieces.clone(),
            };
            let hashes: Vec<Digest> = self.transport.insist(parts[part].server, &request, PATIENCE).await?;
            Ok::<_, Error>(pieces.into_iter().map(move |piece| (part, piece)).zip(hashes))
        };
        let hashes: BTreeMap<PieceId, Digest> =
            try_join_all(wanted.into_iter().map(ask)).await?.into_iter().flatten().collect();
        let mut replicas = Vec::new();
        for group in groups {
            let mut seen = std::collections::BTreeSet::new();
            replicas.extend(group.into_iter().filter(|id| hashes.get(id).is_some_and(|hash| !seen.insert(hash))));
        }
        replicas.sort_unstable();
        Ok(replicas)
    }

    /// The data sets that the user can see; or the one that `only` names.
    pub async fn datasets(&self, user: &str, only: Option<&str>) -> Result<Vec<api::Dataset>> {
        let visible = match only {
            Some(name) => vec![self.find(name, user, &mut Vec::new()).await?],
            None => self.survey(self.playing(Role::Store), user, Duration::ZERO).await.0,
        };
        let describe = |found: Found| async move {
            let fitted = self.fit(&found, user).await;
            let listed = |server: &ServerId| {
                self.listings.lock().get(&(found.id(), *server)).map_or(0, |part| part.listing.pieces.len())
            };
            let mut sites: Vec<String> = found
                .entry
                .contributors
                .iter()
                .filter_map(|&id| self.transport.member(id))
                .map(|member| member.site_name)
                .collect();
            sites.sort_unstable();
            api::Dataset {
                name: found.name(),
                uri: found.uri(),
                pieces: fitted.as_ref().map_or_else(
                    |_| found.entry.contributors.iter().map(listed).sum(),
                    |fitted| fitted.source.pieces(),
                ),
                sites,
                problem: fitted.err().map(|error| error.to_string()),
            }
        };
        Ok(join_all(visible.into_iter().map(describe)).await)
    }

    /// A processor's `services.xml`, fetched again whenever that server has restarted.
    pub(crate) async fn services(&self, processor: &Member) -> Result<Arc<Services>> {
        if let Some((_, services)) =
            self.services.lock().get(&processor.id).filter(|(stamp, _)| *stamp == processor.stamp)
        {
            return Ok(services.clone());
        }
        let xml: String = self.transport.insist(processor.id, &ProcessorRequest::Services, PATIENCE).await?;
        let services = Arc::new(Services::from_xml(&xml).map_err(|error| error.at_site(&processor.site_name))?);
        self.services.lock().insert(processor.id, (processor.stamp, services.clone()));
        Ok(services)
    }

    /// What the processors that answer have on offer.
    pub async fn functions(&self) -> Vec<api::FunctionEntry> {
        let processors = self.playing(Role::Processor);
        let documents =
            join_all(processors.iter().map(|processor| promptly(processor, self.services(processor)))).await;
        let mut entries: BTreeMap<String, api::FunctionEntry> = BTreeMap::new();
        for (processor, services) in processors.iter().zip(documents) {
            for function in services.iter().flat_map(|services| &services.functions) {
                let entry = entries.entry(function.full_name()).or_insert_with(|| api::FunctionEntry {
                    name: function.name.clone(),
                    namespace: function.namespace.clone(),
                    signature: function.signature(),
                    summary: function.summary.clone(),
                    uri: format!("{}/functions/{}/{}", processor.url, function.namespace, function.name),
                    sites: Vec::new(),
                });
                entry.sites.push(processor.site_name.clone());
            }
        }
        entries.into_values().collect()
    }

    /// An output from wherever it is held, with a line on how it was made.
    pub async fn output(&self, user: &str, uri: &DataUri) -> Result<(Value, String)> {
        let DataId::Output { run, name } = &uri.id else {
            return Err(Error::invalid(format!("{uri} is a data set, which stays where it is"))
                .remedy("run a workflow on it, and get the output"));
        };
        let request = ProcessorRequest::Output { user: user.into(), run: *run, name: name.clone() };
        let (value, history): (Packed, String) =
            self.transport.insist(self.member_at(&uri.url)?.id, &request, PATIENCE).await?;
        Ok((value.unpack(&[])?, history))
    }
}

async fn promptly<T>(member: &Member, question: impl Future<Output = Result<T>>) -> Result<T> {
    let frozen = || {
        Error::new(Kind::Unreachable, "it does not answer")
            .at_site(&member.site_name)
            .remedy(format!("check the server at {}, then try again", member.url))
    };
    tokio::time::timeout(SURVEY_PATIENCE, question).await.unwrap_or_else(|_| Err(frozen()))
}
