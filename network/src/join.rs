//! Inviting and joining: both ends of redeeming a ticket.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use dunlin_common::{Error, Kind, Result, ServerId, ids};
use serde::{Deserialize, Serialize};

use crate::Network;
use crate::membership::{Application, Bundle};
use crate::opening::{self, OPENING_TIMEOUT, Opening};
use crate::peer::{DIAL_TIMEOUT, within};
use crate::ticket::{Bearer, Secret, Ticket};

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
    pub secret: Secret,
    /// See `Bearer`.
    pub outside: bool,
    /// `None` only asks who is in the group. With the signature, the inviter could merge unasked.
    pub application: Option<Application>,
}

#[derive(Serialize, Deserialize)]
pub enum Verdict {
    WouldAdmit { sites: Vec<String> },
    Admitted(Bundle),
}

fn unix_seconds() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

impl Network {
    /// A ticket that admits one server, or the group that it is in, within 24 hours.
    pub fn invite(&self) -> Result<String> {
        let mut secret = Secret::default();
        getrandom::fill(&mut secret).map_err(|error| Error::internal(format!("no random numbers: {error}")))?;
        self.ledger.commit(|state| {
            state.tickets.issue(&secret, unix_seconds());
            Ok(())
        })?;
        let url = self.ledger.read().members.own().url.clone();
        Ok(Ticket { inviter: self.identity.id(), secret, url }.to_string())
    }

    /// Redeems a ticket, and returns when every live member of both groups lists every other.
    ///
    /// If this server has other members and `confirmed` is false, it only checks the ticket.
    pub async fn join(&self, ticket: &str, confirmed: bool) -> Result<Joined> {
        let ticket: Ticket = ticket.parse()?;
        if ticket.inviter == self.identity.id() {
            return Err(Error::invalid("this ticket was made by this same server")
                .remedy("run `dunlin join` with it on the server that is to join"));
        }
        let network = self.shared();
        let _turn = self.joining.lock().await;
        let state = self.ledger.read();
        let applying = confirmed || state.members.others().next().is_none();
        if applying {
            // A disk that cannot be written must show before the inviter changes anything.
            network.change(|ledger| ledger.commit(|_| Ok(())).map(|()| false)).await?;
        }
        let claim = Claim {
            secret: ticket.secret,
            outside: state.members.record(ticket.inviter).is_none(),
            application: applying.then(|| state.members.apply_to(ticket.inviter)),
        };
        match self.present(&ticket, claim).await? {
            Verdict::WouldAdmit { sites } => {
                sites.iter().try_for_each(|name| ids::check_name("site", name))?;
                Ok(Joined::WouldMerge { ours: state.members.site_names(), theirs: sites })
            }
            Verdict::Admitted(group) => {
                network.enter(ticket.inviter, group).await?;
                network.announce_join(ticket.inviter).await;
                Ok(Joined::Done)
            }
        }
    }

    /// Asks a second time if the answer is lost, since the inviter may have admitted this server.
    async fn present(&self, ticket: &Ticket, claim: Claim) -> Result<Verdict> {
        let opening = Opening::Claim(Box::new(claim));
        let mut answer_lost = false;
        let failure = loop {
            let dial = async {
                let mut connection = self.serving()?.dialler.dial(ticket.inviter, &ticket.url).await?;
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
             then try the same ticket again",
        ))
    }

    async fn enter(self: &Arc<Self>, inviter: ServerId, group: Bundle) -> Result<()> {
        self.change(move |ledger| {
            ledger.commit(|state| {
                state.members.merge(&group);
                state.members.record(inviter).ok_or_else(|| unsigned("the inviter's answer")).map(drop)
            })?;
            Ok(true)
        })
        .await
    }

    /// The inviter's side. Nothing is told or changed unless the ticket is good.
    pub(crate) async fn judge(self: &Arc<Self>, from: ServerId, claim: Claim) -> Result<Verdict> {
        let (bearer, now) = (Bearer { id: from, outside: claim.outside }, unix_seconds());
        let state = self.ledger.read();
        state.tickets.check(&claim.secret, bearer, now)?;
        let Some(application) = claim.application else {
            return Ok(Verdict::WouldAdmit { sites: state.members.site_names() });
        };
        let admitted = self.change(move |ledger| {
            ledger.commit(|state| {
                state.tickets.redeem(&claim.secret, bearer, now)?;
                state.members.admit(from, application).then_some(()).ok_or_else(|| unsigned("the request to join"))
            })?;
            Ok(true)
        });
        admitted.await.map_err(|error| match error.kind() {
            Kind::Internal => error.at_site(&state.members.own().name),
            _ => error,
        })?;
        Ok(Verdict::Admitted(self.ledger.read().members.bundle()))
    }
}

fn unsigned(what: &str) -> Error {
    Error::invalid(format!("{what} is not properly signed")).remedy("run the same version of Dunlin on both servers")
}
