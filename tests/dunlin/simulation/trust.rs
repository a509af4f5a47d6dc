//! What each kind of server gets when it sends each peer request itself, past any coordinator.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use dunlin_common::access::ADMIN;
use dunlin_common::api::{AccessChange, State};
use dunlin_common::cut::Portion;
use dunlin_common::grant::{Grant, Terms};
use dunlin_common::kept::Claim;
use dunlin_common::manifest::Manifest;
use dunlin_common::message::{CoordinatorRequest, Owned, ProcessorRequest, Reading, StoreRequest};
use dunlin_common::outcome::{Attempt, Copies, Ending, Outcome, Phase, Progress};
use dunlin_common::plan::Plan;
use dunlin_common::recipe::{Answer, Fetch, Selection, Stage, StageUri, Step, Steps};
use dunlin_common::transport::{Request, Transport};
use dunlin_common::{DatasetId, Error, Kind, Result, RunId, codec};
use fastrand::Rng;

use super::world::{DESK, World, for_seeds};
use crate::fixtures::{self, ENDLESS};

/// Owns the data and leads the run. Only the desk's admin may use it.
const OWNER: usize = 1;
/// Has a part too.
const PARTNER: usize = 2;
/// A member with every role, and no right to anything.
const OUTSIDER: usize = 3;

struct Scene {
    world: World,
    /// Of a run that is going on.
    plan: Arc<Plan>,
    grant: Grant,
    /// Its output `max` is distributed.
    finished: RunId,
}

impl Scene {
    async fn new(mut rng: Rng) -> Self {
        let pieces = [(); 3].map(|()| fixtures::matrix(&mut rng, 2, 2));
        let mut world = World::new(rng, 3);
        world.deal("m", "npy", &pieces, |_, number| number % 2).await;
        for site in [OWNER, PARTNER] {
            let (allow, contributors) =
                (Some(vec!["admin@site000".into()]), (site == OWNER).then(|| vec!["site002".into()]));
            world.roles(site).change_access(AccessChange { name: "m".into(), allow, contributors }).await.unwrap();
        }
        let finished = world.run("max", &[("data", "m"), ("over", "dim_1")]).await;
        assert_eq!(finished.state, State::Complete);
        world.submit(ENDLESS, &[("data", "m")]).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
        let (plan, grant) = world.network.conditions.lock().last_dispatch.clone().unwrap();
        Self { world, plan, grant, finished: finished.run }
    }

    fn transport(&self, server: usize) -> &dyn Transport {
        &*self.world.roles(server).transport
    }

    /// The reply's bytes, if the request was not refused.
    async fn send<Q: Request>(&self, from: usize, to: usize, request: &Q) -> Result<Vec<u8>> {
        let reply =
            self.transport(from).call(self.transport(to).me().id, codec::encode(&(Q::SERVICE, request))).await?;
        codec::decode::<Result<()>>(&reply).unwrap_or(Ok(())).map(|()| reply)
    }

    async fn dispatch(&self, from: usize, plan: &Plan, grant: &Grant) -> Result<()> {
        self.send(from, OWNER, &ProcessorRequest::Dispatch(Arc::new(plan.clone()), Box::new(grant.clone()), None))
            .await
            .map(drop)
    }
}

#[test]
fn every_store_request_from_every_kind_of_server() {
    for_seeds(1, async |rng| {
        let scene = Scene::new(rng).await;
        let (dataset, digest) = (scene.plan.sources[0].dataset.clone(), scene.plan.sources[0].parts[0].digest);
        let (allow, contributors, hashed, unique) = Default::default();
        let manifest = Manifest { made: (0, SystemTime::now()), allow, contributors, hashed, unique };
        for (from, user) in [(DESK, ADMIN), (DESK, "bob"), (OWNER, "bob"), (PARTNER, ADMIN), (OUTSIDER, ADMIN)] {
            let may_read = from == OWNER || (from, user) == (DESK, ADMIN);
            let (user, name, dataset) = (|| user.to_owned(), || dataset.name.clone(), || dataset.clone());
            let read = |wanted| StoreRequest::Read {
                grant: Box::new(scene.grant.clone()),
                dataset: dataset(),
                digest,
                wanted,
            };
            let requests = [
                StoreRequest::Catalogue { user: user() },
                StoreRequest::Listing { user: user(), dataset: dataset(), known: None },
                StoreRequest::Listing { user: user(), dataset: dataset(), known: Some(digest) },
                StoreRequest::Hashes { user: user(), dataset: dataset(), digest, pieces: vec![0] },
                StoreRequest::Manifests { user: user(), dataset: dataset() },
                StoreRequest::Deposit { dataset: dataset(), manifest: manifest.clone() },
                StoreRequest::Contributed { user: user(), name: name() },
                StoreRequest::Withdraw { user: user(), name: name() },
                StoreRequest::Contribute { user: user(), name: name() },
                read(Reading::Files),
                read(Reading::Layout { piece: 0, columns: Vec::new() }),
                read(Reading::Block { piece: 0, columns: Vec::new(), block: 0 }),
                read(Reading::Set(0)),
            ];
            for request in requests {
                let reply = scene.send(from, OWNER, &request).await;
                let (got, expected) = match request {
                    StoreRequest::Catalogue { .. } => (
                        !codec::decode::<Result<Vec<Owned>>>(&reply.unwrap()).unwrap().unwrap().is_empty(),
                        may_read || from == PARTNER,
                    ),
                    StoreRequest::Listing { .. } | StoreRequest::Hashes { .. } | StoreRequest::Manifests { .. } => {
                        (reply.is_ok(), may_read)
                    }
                    StoreRequest::Deposit { .. } => (reply.is_ok(), [OWNER, PARTNER].contains(&from)),
                    StoreRequest::Contributed { .. } => {
                        let reply = scene
                            .transport(from)
                            .ask::<_, Vec<(DatasetId, Manifest)>>(scene.transport(PARTNER).me().id, &request)
                            .await;
                        (!reply.unwrap().is_empty(), from == PARTNER || (from, &*user()) == (DESK, ADMIN))
                    }
                    // Anyone may withdraw, but only themselves: the partner's part is checked below.
                    StoreRequest::Withdraw { .. } => (reply.is_ok(), true),
                    StoreRequest::Contribute { .. } => (reply.is_ok(), [OWNER, PARTNER].contains(&from)),
                    // Even the true grant gives raw values to no other site.
                    StoreRequest::Read { .. } => (reply.is_ok(), from == OWNER),
                };
                assert_eq!(got, expected, "{} at site {from}: {request:?}", user());
            }
        }
        assert_eq!(scene.world.roles(DESK).catalogue.datasets(ADMIN).await[0].sites, ["site001", "site002"]);
    });
}

#[test]
fn every_processor_and_coordinator_request_from_every_kind_of_server() {
    for_seeds(1, async |rng| {
        let scene = Scene::new(rng).await;
        let (run, attempt) = (scene.plan.run, Attempt::first(scene.plan.edition));
        let (stage, selection) = (Stage(vec![0]), Selection::Portions(vec![Portion::whole(0)]));
        let raw = Fetch {
            uri: StageUri { run, stage: stage.clone(), selection },
            attempt,
            holder: 0,
            recipe: Steps(vec![(stage, Step::Source(0))]),
            round: Stage::default(),
        };
        // The outsider goes first, while there is most to gain. The desk's `End` comes last of all.
        for (from, user) in [(OUTSIDER, ADMIN), (PARTNER, ADMIN), (DESK, "bob"), (DESK, ADMIN)] {
            let output = ProcessorRequest::Output { user: user.into(), run: scene.finished, name: "max".into() };
            let mut requests = vec![
                ProcessorRequest::Services { user: user.into(), known: None },
                ProcessorRequest::Dispatch(scene.plan.clone(), Box::new(scene.grant.clone()), None),
                ProcessorRequest::Fetch(Box::new(raw.clone())),
                ProcessorRequest::Dispatch(scene.plan.clone(), Box::new(scene.grant.clone()), Some(attempt)),
                ProcessorRequest::Progress { run },
                ProcessorRequest::Pulse { run },
                ProcessorRequest::Checkpoint { run, attempt, serial: 0 },
                ProcessorRequest::Lineage { run, attempt },
                output,
                ProcessorRequest::Describe {
                    user: user.into(),
                    claim: Claim::own(scene.grant.terms.user.clone(), scene.finished),
                    name: "max".into(),
                },
            ];
            requests.extend(
                scene
                    .world
                    .stored(OWNER, "outputs")
                    .into_iter()
                    .map(|key| ProcessorRequest::Bundle { user: scene.grant.terms.user.clone(), key }),
            );
            requests.extend((user == ADMIN).then_some(ProcessorRequest::End {
                run,
                attempt,
                ending: Ending::Cancelled,
            }));
            for request in requests {
                let reply = scene.send(from, OWNER, &request).await;
                let expected = match request {
                    ProcessorRequest::Services { .. } => true,
                    ProcessorRequest::Dispatch(.., None) | ProcessorRequest::End { .. } => from == DESK,
                    // A run's values go to its participants, within the site's cap.
                    ProcessorRequest::Fetch(_)
                    | ProcessorRequest::Dispatch(.., Some(_))
                    | ProcessorRequest::Pulse { .. }
                    | ProcessorRequest::Checkpoint { .. }
                    | ProcessorRequest::Lineage { .. } => from == PARTNER,
                    ProcessorRequest::Progress { .. } => from != OUTSIDER,
                    ProcessorRequest::Output { .. } | ProcessorRequest::Describe { .. } => {
                        (from, user) == (DESK, ADMIN)
                    }
                    ProcessorRequest::Bundle { .. } => false,
                };
                assert_eq!(reply.is_ok(), expected, "{user} at site {from}: {request:?}: {reply:?}");
            }
            let heard = scene
                .transport(from)
                .ask(scene.transport(OWNER).me().id, &ProcessorRequest::Progress { run: scene.finished })
                .await;
            let has_outputs = matches!(heard, Ok(Progress { phase: Phase::Ended(_, Some(_)), .. }));
            assert_eq!(has_outputs, from == DESK, "site {from}");
            let (missing, seconds, tally, warnings) = Default::default();
            let outcome = Box::new(Outcome { attempt, outputs: Ok(Vec::new()), missing, seconds, tally, warnings });
            let report = CoordinatorRequest::Report { run, outcome, copies: Copies::default() };
            let record = CoordinatorRequest::Record { run, record: None, copies: Copies::default() };
            assert_eq!(scene.send(from, DESK, &record).await.is_ok(), from == DESK, "records stay at their site");
            assert!(scene.send(from, DESK, &report).await.is_err(), "site {from} is not the lead");
        }
    });
}

#[test]
fn a_grant_cannot_be_forged_replayed_or_widened() {
    for_seeds(1, async |rng| {
        let scene = Scene::new(rng).await;
        let (desk, outsider) = (scene.transport(DESK), scene.transport(OUTSIDER));
        let fresh = Plan { run: RunId::from_u128(7), ..Plan::clone(&scene.plan) };
        let wider = Plan { commutative: Vec::new(), ..Plan::clone(&scene.plan) };
        let edited = |edit: &dyn Fn(&mut Terms)| {
            let mut grant = scene.grant.clone();
            edit(&mut grant.terms);
            grant
        };
        let terms = |transport, user: &str| Terms::new(transport, user, &fresh);
        let attempts = [
            ("replayed", OUTSIDER, &*scene.plan, scene.grant.clone()),
            ("for another run", DESK, &fresh, scene.grant.clone()),
            ("for another plan", DESK, &wider, scene.grant.clone()),
            ("rewritten for another run", DESK, &fresh, edited(&|old| *old = terms(desk, ADMIN))),
            ("made to last", DESK, &*scene.plan, edited(&|terms| terms.expires += Duration::from_secs(1))),
            (
                "expired",
                DESK,
                &fresh,
                Terms { expires: SystemTime::now() - Duration::from_secs(1), ..terms(desk, ADMIN) }.sign(desk),
            ),
            ("for a user without the right", DESK, &fresh, terms(desk, "bob").sign(desk)),
            ("for a namesake at another site", OUTSIDER, &fresh, terms(outsider, ADMIN).sign(outsider)),
            (
                "for another site's user",
                OUTSIDER,
                &fresh,
                Terms { user: desk.me().user(ADMIN), ..terms(outsider, ADMIN) }.sign(outsider),
            ),
            ("in another's name", OUTSIDER, &fresh, terms(desk, ADMIN).sign(outsider)),
        ];
        for (what, from, plan, grant) in attempts {
            assert_eq!(
                scene.dispatch(from, plan, &grant).await.map_err(|error| error.kind()),
                Err(Kind::Forbidden),
                "a grant {what}"
            );
        }
        assert_eq!(scene.world.processor(OWNER).runs_held(), [1, 0]);
        assert_eq!(scene.dispatch(DESK, &fresh, &terms(desk, ADMIN).sign(desk)).await, Ok(()));
    });
}

#[test]
fn a_right_that_is_taken_away_stops_a_run_under_way() {
    for (site, is_function) in [(OWNER, false), (PARTNER, false), (OWNER, true), (PARTNER, true)] {
        for_seeds(1, async |rng| {
            let scene = Scene::new(rng).await;
            let roles = scene.world.roles(site);
            if is_function {
                roles.processor.as_ref().unwrap().offers().change("count", |offer| offer.allow.0.clear()).unwrap();
            } else {
                roles
                    .change_access(AccessChange { name: "m".into(), allow: Some(Vec::new()), contributors: None })
                    .await
                    .unwrap();
            }
            let run = scene
                .world
                .roles(DESK)
                .coordinator()
                .unwrap()
                .wait(dunlin_coordinator::Whose::Anyone, scene.plan.run, Duration::from_secs(2))
                .await
                .unwrap();
            let error = run.error.unwrap_or_default();
            assert!(
                error.contains(&format!("site site00{site}"))
                    && error.contains(if is_function { "core.count" } else { "may not read" }),
                "{error}"
            );
        });
    }
}

#[test]
fn garbled_requests_cost_only_themselves() {
    for_seeds(1, async |mut rng| {
        let scene = Scene::new(rng.fork()).await;
        let genuine = scene.world.network.conditions.lock().last_fetch.clone();
        let dispatch = ProcessorRequest::Dispatch(scene.plan.clone(), Box::new(scene.grant.clone()), None);
        let mut refused = 0;
        for round in 0..4000 {
            let mut bytes =
                if round % 2 == 0 { genuine.clone() } else { codec::encode(&(ProcessorRequest::SERVICE, &dispatch)) };
            // The run's id is left alone, so that the rest of a fetch is really looked at.
            let at = rng.usize(19..bytes.len());
            match rng.u8(..3) {
                0 => bytes.truncate(at),
                1 => bytes[at] = rng.u8(..4),
                _ => drop(bytes.splice(at..at, [253, 255, 255, 255, 255, 255, 255, 255, rng.u8(..)])),
            }
            let handler = scene.world.network.lives[OWNER].borrow().1.clone().unwrap();
            let reply = handler.handle(scene.transport(PARTNER).me(), bytes).await;
            let answer: Result<Option<Answer>, Error> = codec::decode(&reply).unwrap_or(Ok(None));
            refused += usize::from(!answer.is_ok_and(|answer| answer.is_some_and(|answer| answer.content.is_ok())));
        }
        assert!(refused > 3000, "only {refused} were refused");
        let mut world = scene.world;
        assert_eq!(world.run("count", &[("data", "m"), ("over", "dim_0,dim_1")]).await.state, State::Complete);
    });
}
