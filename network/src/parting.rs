//! Blocking others, and leaving.

use dunlin_common::api::{Named, Ruled};
use dunlin_common::transport::{Member, Transport};
use dunlin_common::{Error, Result, ServerId, naming};
use futures::{StreamExt, stream};

use crate::fact::{Bundle, Record};
use crate::gossip::MEMBERS_AT_ONCE;
use crate::ledger::State;
use crate::opening::{self, Opening};
use crate::peer::{DIAL_TIMEOUT, within};
use crate::reach::Reach;
use crate::ticket::Tickets;
use crate::{Network, address};

fn named(among: &[Member], server: ServerId) -> Named {
    Named { name: naming::server_label(among, server), key: server.to_string() }
}

impl Network {
    /// The keys that this site has blocked.
    pub fn blocked(&self) -> Vec<Named> {
        let (state, known) = (self.ledger.read(), self.all_heard_of());
        let own = state.members.own();
        own.rulings.keys().filter(|key| own.blocks(**key)).map(|key| named(&known, *key)).collect()
    }

    /// Blocks a server or lifts its block, here and at the site's other servers.
    pub async fn rule(&self, name: &str, blocked: bool) -> Result<Ruled> {
        let (network, known, before) = (self.shared(), self.all_heard_of(), self.members());
        let own = self.ledger.read().members.own().clone();
        let server = match hex::FromHex::from_hex(name) {
            Ok(key) => ServerId(key),
            // One that has left or is shut out must not make a member's name ambiguous.
            Err(_) if blocked && before.iter().any(|member| member.name == name) => naming::find_server(&before, name)?,
            Err(_) => {
                let shut_out: Vec<_> = known.iter().filter(|server| own.blocks(server.id)).cloned().collect();
                naming::find_server(&shut_out, name).or_else(|_| naming::find_server(&known, name))?
            }
        };
        if server == own.id() {
            return Err(Error::invalid(format!("`{name}` is this server itself")).remedy("`dunlin leave` takes it out"));
        }
        if !blocked && !own.blocks(server) {
            return Err(
                Error::invalid(format!("`{name}` is not blocked")).remedy("`dunlin blocked` lists those that are")
            );
        }
        network.commit(move |state| state.members.rule(server, blocked)).await?;

        let after = self.members();
        let (more, fewer) = if blocked { (&before, &after) } else { (&after, &before) };
        let moved = more.iter().map(|member| member.id).filter(|id| fewer.iter().all(|member| member.id != *id));
        let others = moved.filter(|id| *id != server).map(|id| named(&known, id)).collect();
        let to_tell = after.iter().filter(|member| member.id != own.id());
        let to_tell = to_tell.filter(|member| member.site == own.site || before.iter().all(|old| old.id != member.id));
        network.spread_to(to_tell.map(|member| member.id).collect()).await;
        Ok(Ruled { server: named(&known, server), others })
    }

    /// Makes this server a group and a site of its own, and tells the others. Those that cannot be
    /// dialled hear it from the rest, or when they next dial this server.
    pub async fn leave(&self) -> Result<()> {
        let _turn = self.joining.lock().await;
        let me = self.identity.id();
        let others: Vec<_> = self.ledger.read().members.records().filter(|record| record.id() != me).cloned().collect();
        let leave = |state: &mut State| {
            state.members.leave();
            state.tickets = Tickets::default();
            Ok(())
        };
        let mut reach = self.reach.lock().await;
        self.shared().commit(leave).await?;
        *reach = Reach::default();
        drop(reach);
        let tell = |other| async move {
            let _ = within(DIAL_TIMEOUT, self.bid_farewell(other)).await;
        };
        stream::iter(others).for_each_concurrent(MEMBERS_AT_ONCE, tell).await;
        Ok(())
    }

    /// The other learns from the greeting that this server is no member, and answers so.
    async fn bid_farewell(&self, other: Record) -> Result<Option<Bundle>> {
        let mut connection = self.serving()?.dialler.dial(Some(other.id()), address::parse(&other.url)?).await?;
        let farewell = Opening::Greeting(self.ledger.read().members.card());
        opening::exchange(&mut connection.next_stream().await?, &farewell).await
    }

    fn all_heard_of(&self) -> Vec<Member> {
        let view = &self.ledger.read().members;
        view.all_heard_of().map(|record| self.describe(view, record)).collect()
    }
}
