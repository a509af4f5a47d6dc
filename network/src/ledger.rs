//! The members and tickets, kept on the shelf. Changes wait for the disk; readers never do.

use std::sync::Arc;

use dunlin_common::shelf::Shelf;
use dunlin_common::{Error, Result, ServerId};
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

use crate::Settings;
use crate::membership::{Bundle, Membership, Record};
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
    pub fn open(Settings { identity, name, roles, url, shelf }: Settings) -> Result<Self> {
        let id = identity.id();
        let empty = Stored { owner: id, members: Bundle::default(), tickets: Tickets::default() };
        let stored = shelf.load(KEY)?.unwrap_or(empty);
        if stored.owner != id {
            return Err(Error::invalid("this list of members was written by a server with another key")
                .in_file(KEY)
                .remedy("restore this server's key from a backup"));
        }
        let stamp = stored.members.record(id).map_or(0, |own| own.stamp).saturating_add(1);
        let mut members = Membership::new(identity, Record { stamp, boot: fastrand::u64(..), id, name, url, roles })?;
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
        let _turn = self.changing.lock();
        let mut state = State::clone(&self.read());
        if !state.members.merge(bundle) {
            return false;
        }
        // It can be learnt again, so a full disk need not cut this server off from the others.
        if let Err(error) = self.save(&state) {
            tracing::warn!("the list of members cannot be saved: {error}");
        }
        self.show(state);
        true
    }

    fn show(&self, state: State) {
        let before = self.read();
        for new in state.members.records().filter(|record| before.members.record(record.id).is_none()) {
            tracing::info!("{} at {} is now a member", new.name, new.url);
        }
        if state.members.own().stamp != before.members.own().stamp {
            tracing::warn!("others hold a later record of this server: it was restored, or a copy of it is running");
        }
        *self.state.write() = Arc::new(state);
    }

    fn save(&self, State { members, tickets }: &State) -> Result<()> {
        self.shelf.save(KEY, &Stored { owner: members.own().id, members: members.bundle(), tickets: tickets.clone() })
    }
}
