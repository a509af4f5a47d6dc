//! Commands on who is in the federation.

use std::io::{self, IsTerminal};

use clap::Subcommand;
use dunlin_client::Client;
use dunlin_common::api::{Join, Joined, Peer};
use dunlin_common::{Error, Result};

use crate::home::Home;
use crate::show;

#[derive(Subcommand)]
pub enum Command {
    /// Print a ticket with which one server can join, within 24 hours
    Invite,
    /// Join the federation that a ticket is from
    Join {
        ticket: String,
        /// Do not ask before merging this server's group with the other
        #[arg(long)]
        yes: bool,
    },
    /// List the federation's servers
    Peers,
}

pub fn execute(home: &Home, command: Command, json: bool) -> Result<()> {
    let client = home.client()?;
    match command {
        Command::Invite => show::report(json, &client.invite()?, |invitation| invitation.ticket.clone()),
        Command::Join { ticket, yes } => join(&client, Join { ticket, merge: yes }, json),
        Command::Peers => show::report(json, &*client.peers()?, table),
    }
}

fn table(peers: &[Peer]) -> String {
    let row = |peer: &Peer| {
        let roles: Vec<String> = peer.roles.iter().map(ToString::to_string).collect();
        [
            peer.name.clone(),
            peer.site.clone(),
            peer.url.clone(),
            roles.join(","),
            if peer.alive { "yes" } else { "no" }.into(),
        ]
    };
    show::table(["NAME", "SITE", "URL", "ROLES", "ALIVE"], peers.iter().map(row))
}

fn join(client: &Client, join: Join, json: bool) -> Result<()> {
    match client.join(&join)? {
        Joined::Joined { peers } => show::report(json, &*peers, table),
        Joined::WouldMerge { ours, theirs } => {
            let effect = format!(
                "this merges two groups: {} and {} will each gain the other's `federation` access",
                ours.join(", "),
                theirs.join(", ")
            );
            let mut answer = String::new();
            if io::stdin().is_terminal() {
                eprint!("{effect}\nGo ahead? [y/N] ");
                io::stdin().read_line(&mut answer)?;
            }
            if !["y", "yes"].contains(&&*answer.trim().to_lowercase()) {
                return Err(Error::invalid(effect).remedy("nothing has changed; add `--yes` to go ahead"));
            }
            self::join(client, Join { merge: true, ..join }, json)
        }
    }
}
