//! What the federation has: data sets, functions and outputs, learnt by asking those who own them.

mod absence;
mod assembly;
mod describe;
mod functions;
mod results;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use dunlin_common::history::History;
use dunlin_common::ids::{DataId, DataUri};
use dunlin_common::kept::Named;
use dunlin_common::manifest::Manifest;
use dunlin_common::message::{Owned, ProcessorRequest, StoreRequest};
use dunlin_common::packed::Packed;
use dunlin_common::services::Services;
use dunlin_common::task::with_head_start;
use dunlin_common::transport::{Member, Role, Transport};
use dunlin_common::{DatasetId, Digest, Error, Kind, Result, ServerId, Value, naming, text};
use futures::FutureExt;
use futures::future::join_all;
use parking_lot::Mutex;

pub use self::absence::Coverage;
use self::absence::RETURN_PATIENCE;
use self::assembly::{Assembly, Known};
use self::results::Data;
use crate::fit::Fitted;

/// How long a question that is put to every member waits for one that is frozen.
const SURVEY_PATIENCE: Duration = Duration::from_secs(3);

/// How long a question to a server that is needed is repeated, to ride out a restart.
pub const PATIENCE: Duration = Duration::from_secs(1);

pub struct Catalogue {
    pub(crate) transport: Arc<dyn Transport>,
    /// What each owner last told each user.
    owned: Mutex<BTreeMap<(ServerId, String), Vec<Owned>>>,
    /// What each user's names last meant. It only says whom to ask early; every run asks again.
    meanings: Mutex<BTreeMap<(String, String), Found>>,
    listings: Mutex<BTreeMap<(DatasetId, ServerId), Known>>,
    /// Each data set as it was last fitted.
    assemblies: Mutex<BTreeMap<Fit, Arc<Assembly>>>,
    /// Each processor's latest description, with the digest of its text.
    services: Mutex<BTreeMap<ServerId, (Digest, Arc<Services>)>>,
}

/// A data set, whether all its parts are there, and whether its lost files are left out.
type Fit = (DatasetId, [bool; 2]);

#[derive(Clone)]
struct Found {
    owner: Member,
    entry: Owned,
    /// Why it is known only from what its owner left with other stores.
    silence: Option<Error>,
}

impl Found {
    fn has_parts_of(&self, other: &Self) -> bool {
        self.id() == other.id() && self.entry.contributors == other.entry.contributors
    }

    fn id(&self) -> DatasetId {
        DatasetId { owner: self.owner.id, name: self.entry.name.clone() }
    }

    fn name(&self, members: &[Member]) -> String {
        naming::dataset_label(members, &self.id())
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
            meanings: Mutex::default(),
            listings: Mutex::default(),
            assemblies: Mutex::default(),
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

    /// A relayed server is known by the key in its URL, so its URIs outlast a change of relay.
    pub async fn member_at(&self, url: &str) -> Result<Member> {
        match url.rsplit_once("/via/") {
            Some((_, key)) => self.member(naming::find_server(&self.transport.members(), key)?),
            None => self.transport.discover(url).await,
        }
    }

    /// The data sets that these owners show the user, and why some did not answer. For those,
    /// what they showed last time stands in.
    async fn survey(
        &self,
        owners: Vec<Member>,
        user: &str,
        patience: Duration,
    ) -> (Vec<Found>, Vec<(ServerId, Error)>) {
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
                Err(error) => silent.push((owner.id, error)),
            }
            found.extend(entries.iter().map(|entry| Found {
                owner: owner.clone(),
                entry: entry.clone(),
                silence: None,
            }));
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
                DataUri { url, id: DataId::Dataset(short) } => (vec![self.member_at(&url).await?], short),
                DataUri { id: DataId::Output { .. }, .. } => {
                    return Err(Error::invalid(format!("{name} is a run's output, and not a data set"))
                        .remedy("`dunlin status RUN` describes it, and `run --publish NAME` makes one of it"));
                }
            }
        } else if let Some((site, short)) = name.split_once('/') {
            let (named, others): (Vec<Member>, Vec<Member>) = self
                .playing(Role::Store)
                .into_iter()
                .partition(|store| naming::means(site, &store.site_name, store.site));
            if named.is_empty() {
                let sites = naming::site_labels(
                    &self.transport.members(),
                    &others.iter().map(|store| store.id).collect::<Vec<_>>(),
                );
                return Err(Error::not_found(format!("there is no data set `{name}`, as no site `{site}` holds data"))
                    .remedy(text::choose_from(site, "sites with data", &sites)));
            }
            (named, short.into())
        } else {
            (self.playing(Role::Store), name.into())
        };
        let (asked, members) = (owners.len(), self.transport.members());
        let (mut visible, mut silent) = self.survey(owners, user, patience).await;
        let is_silent = |found: &Found| silent.iter().any(|(server, _)| *server == found.owner.id);
        if !silent.is_empty() && visible.iter().all(|found| found.entry.name != short || is_silent(found)) {
            for found in self.find_elsewhere(&silent, &short, user).await {
                visible.retain(|known| known.id() != found.id());
                visible.push(found);
            }
        }
        if asked == 1
            && visible.iter().all(|found| found.silence.is_none())
            && let Some((_, error)) = silent.pop()
        {
            return Err(error);
        }
        let names: Vec<String> = visible.iter().map(|found| found.name(&members)).collect();
        let mut candidates: Vec<Found> = visible.into_iter().filter(|found| found.entry.name == short).collect();
        let unheard =
            text::list(&silent.iter().map(|(server, _)| naming::server_label(&members, *server)).collect::<Vec<_>>());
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
                if let Some(down) = silent.iter().position(|(server, _)| *server == found.owner.id) {
                    let (_, error) = silent.swap_remove(down);
                    found.silence.as_ref().ok_or(error)?;
                    warnings.push(format!(
                        "the owner of {} does not answer, so its last list of the parts was used",
                        found.name(&members)
                    ));
                }
                if !silent.is_empty() {
                    warnings.push(format!(
                        "`{name}` was taken to mean {}, without an answer from {unheard}",
                        found.name(&members)
                    ));
                }
                Ok(found)
            }
            _ => {
                let candidates: Vec<String> =
                    candidates.iter().map(|found| format!("{} ({})", found.name(&members), found.uri())).collect();
                Err(Error::invalid(format!("`{name}` could mean {}", candidates.join(" or ")))
                    .remedy("give the URI, or the full name if that tells them apart"))
            }
        }
    }

    /// The data sets of this name that silent owners have left word of with other stores.
    async fn find_elsewhere(&self, silent: &[(ServerId, Error)], name: &str, user: &str) -> Vec<Found> {
        let request = StoreRequest::Contributed { user: user.into(), name: name.into() };
        let mut stores = self.playing(Role::Store);
        stores.retain(|store| silent.iter().all(|(server, _)| *server != store.id));
        let ask = |store| promptly(store, self.transport.ask::<_, Vec<(DatasetId, Manifest)>>(store.id, &request));
        let left: Vec<_> = join_all(stores.iter().map(ask)).await.into_iter().flatten().flatten().collect();
        let latest = |(owner, error): &(ServerId, Error)| {
            let (_, manifest) =
                left.iter().filter(|(id, _)| id.owner == *owner).max_by_key(|(_, manifest)| manifest.made)?;
            let entry = Owned { name: name.into(), contributors: manifest.contributors.clone() };
            Some(Found { owner: self.transport.member(*owner)?, entry, silence: Some(error.clone()) })
        };
        silent.iter().filter_map(latest).collect()
    }

    /// The data set of that name which a server of this site owns already, if there is one.
    pub async fn at_own_site(&self, name: &str, user: &str) -> Result<Option<DatasetId>> {
        let me = self.transport.me();
        let stores = self.playing(Role::Store).into_iter().filter(|store| store.site == me.site).collect();
        let (visible, mut silent) = self.survey(stores, user, PATIENCE).await;
        let found = visible.iter().filter(|found| found.entry.name == name).min_by_key(|found| found.owner.id != me.id);
        // A server that is down may own it, and a second one of that name would split the data set.
        found.map_or_else(|| silent.pop().map_or(Ok(None), |(_, error)| Err(error)), |found| Ok(Some(found.id())))
    }

    /// The data set that `SITE/NAME` or a URI means, for publishing to it.
    pub async fn identify(&self, name: &str, user: &str) -> Result<DatasetId> {
        let found = self.find(name, user, &mut Vec::new()).await?;
        found.silence.clone().map_or(Ok(found.id()), Err)
    }

    /// Every piece of a data set, fitted together, or the reason why there can be no such answer.
    pub(crate) async fn resolve(&self, name: &str, user: &str, coverage: &mut Coverage) -> Result<Arc<Fitted>> {
        if let Some((fitted, history)) = self.fit_own_output(name, user).await? {
            coverage.missing.extend(history.missing);
            return Ok(fitted);
        }
        let key = (user.to_owned(), name.to_owned());
        let (guess, blank) = (self.meanings.lock().get(&key).cloned(), coverage.blank());
        let cover = |found: Found| {
            let mut coverage = blank.clone();
            async move { self.cover(&found, user, &mut coverage).await.map(|fitted| (fitted, coverage)) }
        };
        let early = guess.clone().map(|guess| cover(guess).boxed().shared());
        let data = with_head_start(self.find_data(name, user, &mut coverage.warnings), join_all(early.clone())).await;
        match data.inspect_err(|_| _ = self.meanings.lock().remove(&key))? {
            Data::Files(found) => {
                self.meanings.lock().insert(key, Found::clone(&found));
                let (fitted, own) = match early.filter(|_| guess.is_some_and(|guess| guess.has_parts_of(&found))) {
                    Some(early) => early.await?,
                    None => cover(*found).await?,
                };
                coverage.extend(own);
                Ok(fitted)
            }
            Data::Output(output) => {
                let Named { lead, claim, output, .. } = output.named;
                let (fitted, history) = self.fit_output(lead, claim, output, user).await?;
                coverage.missing.extend(history.missing);
                Ok(fitted)
            }
        }
    }

    /// The processors at the sites that had the data of these names when the user last gave them.
    pub(crate) fn likely_processors<'a>(&self, user: &str, names: impl Iterator<Item = &'a String>) -> Vec<Member> {
        let meant = |name: &String| self.meanings.lock().get(&(user.to_owned(), name.clone())).cloned();
        let stores = names.filter_map(meant).flat_map(|found| found.entry.contributors);
        let sites: BTreeSet<ServerId> = stores.filter_map(|id| Some(self.transport.member(id)?.site)).collect();
        self.playing(Role::Processor).into_iter().filter(|one| one.alive && sites.contains(&one.site)).collect()
    }

    /// An output from wherever it is held, and how it was made.
    pub async fn output(&self, user: &str, uri: &DataUri) -> Result<(Value, History)> {
        let DataId::Output { run, name } = &uri.id else {
            return Err(Error::invalid(format!("{uri} is a data set, which stays where it is"))
                .remedy("run a workflow on it, and get the output"));
        };
        let request = ProcessorRequest::Output { user: user.into(), run: *run, name: name.clone() };
        let (value, history): (Packed, History) =
            self.transport.insist(self.member_at(&uri.url).await?.id, &request, PATIENCE).await?;
        Ok((value.unpack(&[])?, history))
    }
}

async fn promptly<T>(member: &Member, question: impl Future<Output = Result<T>>) -> Result<T> {
    let frozen = || {
        Error::new(Kind::Unreachable, "it does not answer")
            .at_site(&member.site_name)
            .remedy(format!("check the server at {}, then try again", member.url))
    };
    tokio::time::timeout(if member.alive { SURVEY_PATIENCE } else { RETURN_PATIENCE }, question)
        .await
        .unwrap_or_else(|_| Err(frozen()))
}
