//! The members and tickets, kept on the shelf. Changes wait for the disk; readers never do.

use std::sync::Arc;

use dunlin_common::shelf::Shelf;
use dunlin_common::{Error, Result, ServerId};
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

use crate::Settings;
use crate::fact::{Bundle, Record, Seat};
use crate::membership::Membership;
use crate::ticket::Tickets;

/// One record, so that a ticket is spent if and only if its admission is kept.
const KEY: &str = "membership";

#[derive(Serialize, Deserialize)]
struct Stored {
    owner: ServerId,
    members: Bundle,
    tickets: Tickets,
}

#[derive(Clone)]
pub struct State {
    pub members: Membership,
    pub tickets: Tickets,
}

pub struct Ledger {
    shelf: Arc<dyn Shelf>,
    state: RwLock<Arc<State>>,
    changing: Mutex<()>,
}

impl Ledger {
    pub fn open(Settings { identity, name, roles, url, certificate, shelf }: Settings) -> Result<Self> {
        let id = identity.id();
        let empty = Stored { owner: id, members: Bundle::default(), tickets: Tickets::default() };
        let stored = shelf.load(KEY)?.unwrap_or(empty);
        if stored.owner != id {
            return Err(Error::invalid("this list of members was written by a server with another key")
                .in_file(KEY)
                .remedy("restore this server's key from a backup"));
        }
        let (seat, boot) = (Seat { id, term: 0 }, fastrand::u64(..));
        let mut own = Record {
            seat,
            stamp: 1,
            boot,
            name,
            url,
            certificate,
            roles,
            site: id,
            relay: None,
            rulings: Default::default(),
        };
        if let Some(Record { seat, stamp, site, relay, rulings, .. }) = stored.members.record(id).cloned() {
            own = Record { seat, stamp: stamp.saturating_add(1), site, relay, rulings, ..own };
        }
        let mut members = Membership::new(identity, own)?;
        members.merge(&stored.members);
        let state = RwLock::new(Arc::new(State { members, tickets: stored.tickets }));
        let ledger = Self { shelf, state, changing: Mutex::default() };
        ledger.save(&ledger.read())?;
        Ok(ledger)
    }

    pub fn read(&self) -> Arc<State> {
        self.state.read().clone()
    }

    /// Makes a change durable and then visible, or does neither.
    pub fn commit(&self, change: impl FnOnce(&mut State) -> Result<()>) -> Result<()> {
        let _turn = self.changing.lock();
        let mut state = State::clone(&self.read());
        change(&mut state)?;
        self.save(&state)?;
        self.show(state);
        Ok(())
    }

    /// Merges what another server says. True if anything changed.
    pub fn learn(&self, bundle: &Bundle) -> bool {
        let own = self.read().members.own().clone();
        let changed = self.note(|members| members.may_learn_from(bundle) && members.merge(bundle));
        if changed && bundle.record(own.id()).is_some_and(|other| *other > own && other.boot != own.boot) {
            tracing::warn!("others hold a later record of this server: it was restored, or a copy of it is running");
        }
        changed
    }

    pub fn advertise(&self, relay: Option<ServerId>) -> bool {
        self.note(|members| {
            members.amend(|own| own.relay = relay);
            true
        })
    }

    /// For what can be found out again, so that a full disk need not cut this server off.
    fn note(&self, changed: impl FnOnce(&mut Membership) -> bool) -> bool {
        let _turn = self.changing.lock();
        let mut state = State::clone(&self.read());
        if !changed(&mut state.members) {
            return false;
        }
        if let Err(error) = self.save(&state) {
            tracing::warn!("the list of members cannot be saved: {error}");
        }
        self.show(state);
        true
    }

    fn show(&self, state: State) {
        let before = self.read();
        for (from, to, change) in [(&*before, &state, "now"), (&state, &*before, "no longer")] {
            for record in to.members.records().filter(|record| from.members.record(record.id()).is_none()) {
                tracing::info!("{} at {} is {change} a member", record.name, record.url);
            }
        }
        *self.state.write() = Arc::new(state);
    }

    fn save(&self, State { members, tickets }: &State) -> Result<()> {
        self.shelf.save(KEY, &Stored { owner: members.own().id(), members: members.bundle(), tickets: tickets.clone() })
    }
}
