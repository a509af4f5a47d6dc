//! Inviting and joining: both ends of redeeming a ticket.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use dunlin_common::api::Invitation;
use dunlin_common::{Digest, Error, Kind, Result, ServerId, ids};
use serde::{Deserialize, Serialize};

use crate::fact::{Bundle, Seat, Terms};
use crate::gossip::Gossip;
use crate::membership::Application;
use crate::opening::{self, OPENING_TIMEOUT, Opening};
use crate::peer::{DIAL_TIMEOUT, within};
use crate::ticket::{Bearer, Secret, Ticket};
use crate::{Network, address};

#[derive(Clone, Debug, PartialEq)]
pub enum Joined {
    Done,
    /// Nothing has changed. These are the names of the sites in each group.
    WouldMerge {
        ours: Vec<String>,
        theirs: Vec<String>,
    },
}

/// A ticket, as it is shown to its inviter.
#[derive(Clone, Serialize, Deserialize)]
pub struct Claim {
    pub inviter: ServerId,
    /// This and `outside` are a `Bearer`'s.
    pub proof: Digest,
    pub outside: bool,
    /// `None` only asks who is in the group. With the signature, the inviter could merge unasked.
    pub application: Option<Application>,
}

#[derive(Serialize, Deserialize)]
pub enum Verdict {
    /// With the inviter's term and site, and the names of all the sites in its group.
    WouldAdmit {
        term: u32,
        site: ServerId,
        sites: Vec<String>,
    },
    Admitted(Bundle),
}

fn unix_seconds() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

impl Network {
    /// A ticket that admits one server, or the group that it is in, within 24 hours.
    pub fn invite(&self, same_site: bool) -> Result<Invitation> {
        let mut secret = Secret::default();
        getrandom::fill(&mut secret).map_err(|error| Error::internal(format!("no random numbers: {error}")))?;
        let state = self.ledger.read();
        let own = state.members.own();
        let url = own.relay.and_then(|relay| state.members.record(relay)).unwrap_or(own).url.clone();
        // Whoever is at the URL passes the claim on, so the ticket need not say that it is a relay.
        let ticket = Ticket { inviter: own.id(), secret, url, same_site };
        self.ledger.commit(|state| {
            state.tickets.issue(&ticket, unix_seconds());
            Ok(())
        })?;
        let warning = address::is_loopback(&ticket.url).then(|| {
            format!(
                "this ticket's address, {}, is loopback, so only a server on this machine can use it; for others, \
                 change `listen` and `url` in config.toml and restart",
                ticket.url
            )
        });
        Ok(Invitation { ticket: ticket.to_string(), warnings: warning.into_iter().collect() })
    }

    /// Redeems a ticket, and returns when every live member of both groups lists every other.
    ///
    /// If that would merge two groups and `confirmed` is false, it only checks the ticket.
    pub async fn join(&self, ticket: &str, confirmed: bool) -> Result<Joined> {
        let ticket: Ticket = ticket.parse()?;
        if ticket.inviter == self.identity.id() {
            return Err(Error::invalid("this ticket was made by this same server")
                .remedy("run `dunlin join` with it on the server that is to join"));
        }
        let network = self.shared();
        let _turn = self.joining.lock().await;
        let state = self.ledger.read();
        let (view, inviter) = (&state.members, ticket.inviter);
        let outside = view.record(inviter).is_none();
        if view.own().blocks(inviter) {
            return Err(Error::forbidden("this ticket is from a server that this site has blocked")
                .remedy(format!("run `dunlin unblock {inviter}` first")));
        }
        let claim = Claim { inviter, proof: ticket.proof(view.own().id()), outside, application: None };
        let Verdict::WouldAdmit { term, site, sites } = self.present(&ticket, claim.clone()).await? else {
            return Err(unsigned("the inviter's answer"));
        };
        let terms = Terms {
            inviter: Seat { id: inviter, term },
            joiner: view.own().seat,
            site: ticket.same_site.then_some(site),
        };
        if ticket.same_site {
            view.check_can_move(view.own().id(), site)?;
        }
        if outside && !confirmed && view.others().next().is_some() {
            sites.iter().try_for_each(|name| ids::check_name("site", name))?;
            return Ok(Joined::WouldMerge { ours: view.site_names(), theirs: sites });
        }

        // A disk that cannot be written must show before the inviter changes anything.
        network.commit(|_| Ok(())).await?;
        let application = Some(view.apply(terms));
        let Verdict::Admitted(group) = self.present(&ticket, Claim { application, ..claim }).await? else {
            return Err(unsigned("the inviter's answer"));
        };
        network
            .commit(move |state| {
                state.members.enter(terms, &group).then_some(()).ok_or_else(|| unsigned("the inviter's answer"))
            })
            .await?;
        network.announce_join().await;
        Ok(Joined::Done)
    }

    /// Tells everyone at once, and again if this server turns out to need a relay.
    async fn announce_join(self: &Arc<Self>) {
        let announced = self.ledger.read().members.own().stamp;
        tokio::join!(self.spread(), self.check_reach());
        if self.ledger.read().members.own().stamp != announced {
            self.spread().await;
        }
    }

    /// Asks a second time if the answer is lost, since the inviter may have admitted this server.
    async fn present(&self, ticket: &Ticket, claim: Claim) -> Result<Verdict> {
        let opening = Opening::Claim(Box::new(claim));
        let mut answer_lost = false;
        let failure = loop {
            let dial = async {
                let mut connection = self.serving()?.dialler.dial(None, address::parse(&ticket.url)?).await?;
                Ok((connection.next_stream().await?, connection))
            };
            let (mut stream, _connection) = match within(DIAL_TIMEOUT, dial).await {
                Ok(dialled) => dialled,
                Err(error) => break error,
            };
            match within(OPENING_TIMEOUT, opening::exchange(&mut stream, &opening)).await {
                Ok(answer) => return answer,
                Err(error) if answer_lost => break error,
                Err(_) => answer_lost = true,
            }
        };
        if failure.kind() != Kind::Unreachable {
            return Err(failure);
        }
        let caveat = if answer_lost { "; it may have admitted this server already" } else { "" };
        let message = format!("the inviter at {} cannot be reached: {}{caveat}", ticket.url, failure.message());
        Err(Error::unreachable(message).remedy(
            "check that the same version of `dunlin serve` is running there and that no firewall blocks its port, \
             then try the same ticket again; or invite that server from this one instead",
        ))
    }

    /// Judges a claim, or passes it to an inviter for which this server is the relay.
    pub(crate) async fn hear_claim(self: &Arc<Self>, bearer: ServerId, claim: Box<Claim>) -> Result<Verdict> {
        let me = self.identity.id();
        if self.record(claim.inviter).is_ok_and(|inviter| inviter.relay == Some(me)) {
            return self.ask(claim.inviter, Gossip::Claim { bearer, claim }).await;
        }
        self.judge(bearer, *claim).await
    }

    /// The inviter's side. Nothing is told or changed unless the ticket is good.
    pub(crate) async fn judge(self: &Arc<Self>, from: ServerId, claim: Claim) -> Result<Verdict> {
        let (bearer, now) = (Bearer { id: from, proof: claim.proof, outside: claim.outside }, unix_seconds());
        let state = self.ledger.read();
        let (view, own) = (&state.members, state.members.own());
        if claim.inviter != own.id() {
            return Err(Error::invalid("the server that made this ticket is no longer at the address in it")
                .remedy("ask a member to run `dunlin invite` for a new one"));
        }
        let same_site = state.tickets.check(bearer, now)?;
        if own.blocks(from) {
            return Err(Error::forbidden("the inviter's site has blocked this server")
                .remedy("ask its administrator to run `dunlin unblock`"));
        }
        if same_site {
            view.check_can_move(from, own.site)?;
        }
        let Some(application) = claim.application else {
            return Ok(Verdict::WouldAdmit { term: own.seat.term, site: own.site, sites: view.site_names() });
        };
        let admitted = self.commit(move |state| {
            state.tickets.redeem(bearer, now)?;
            state
                .members
                .admit(from, same_site, application)
                .then_some(())
                .ok_or_else(|| unsigned("the request to join"))
        });
        admitted.await.map_err(|error| match error.kind() {
            Kind::Internal => error.at_site(&own.name),
            _ => error,
        })?;
        Ok(Verdict::Admitted(self.ledger.read().members.bundle()))
    }
}

fn unsigned(what: &str) -> Error {
    Error::invalid(format!("{what} is not properly signed")).remedy("run the same version of Dunlin on both servers")
}
