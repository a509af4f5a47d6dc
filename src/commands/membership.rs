//! Commands on who is in the federation.

use std::io::{self, IsTerminal};

use clap::Subcommand;
use dunlin_client::Client;
use dunlin_common::api::{Block, Checkup, Join, Joined, Named, Peer, Route, Ruled};
use dunlin_common::{Error, Result, text};

use crate::home::Home;
use crate::show;

#[derive(Subcommand)]
pub enum Command {
    /// Print a ticket with which one server can join, within 24 hours
    Invite {
        /// Make it a server of this site, trusted as this one is
        #[arg(long)]
        same_site: bool,
    },
    /// Join the federation that a ticket is from
    Join {
        ticket: String,
        /// Do not ask before merging this server's group with the other
        #[arg(long)]
        yes: bool,
    },
    /// List the federation's servers
    Peers {
        #[command(subcommand)]
        command: Option<Peers>,
    },
    /// Shut a server out of this site, with all that are members only through it
    Block {
        /// Its name or its key
        server: String,
    },
    /// Lift a block
    Unblock {
        /// Its name or its key
        server: String,
    },
    /// List the servers that this site has blocked
    Blocked,
    /// Withdraw this server's pieces and take it out of its federation
    Leave,
    /// Try every peer, and say what is wrong and what to do about it
    Doctor,
}

#[derive(Subcommand)]
pub enum Peers {
    /// Learn of a member, and of all that it knows, from its URL
    Add { url: String },
}

pub fn execute(home: &Home, command: Command, json: bool) -> Result<()> {
    let client = home.client()?;
    match command {
        Command::Invite { same_site } => {
            let invitation = client.invite(same_site)?;
            show::warn(&invitation.warnings);
            show::report(json, &invitation, |invitation| invitation.ticket.clone())
        }
        Command::Join { ticket, yes } => join(&client, ticket, yes, json),
        Command::Peers { command: None } => show::report(json, &*client.peers()?, peers),
        Command::Peers { command: Some(Peers::Add { url }) } => show::report(json, &*client.add_peer(&url)?, peers),
        Command::Block { server } => show::report(json, &client.block(&Block { server, blocked: true })?, |block| {
            ruled(block, "is blocked", "out with it")
        }),
        Command::Unblock { server } => show::report(json, &client.block(&Block { server, blocked: false })?, |block| {
            ruled(block, "is no longer blocked", "back with it")
        }),
        Command::Blocked => show::report(json, &*client.blocked()?, |blocked: &[Named]| {
            show::table(["NAME", "KEY"], blocked.iter().map(|server| [server.name.clone(), server.key.clone()]))
        }),
        Command::Leave => {
            let left = client.leave()?;
            show::warn(&left.warnings);
            show::report(json, &left, |_| "this server has left, and needs a new ticket to join again".into())
        }
        Command::Doctor => doctor(&client, json),
    }
}

fn peers(peers: &[Peer]) -> String {
    let row = |peer: &Peer| {
        let roles: Vec<String> = peer.roles.iter().map(ToString::to_string).collect();
        [
            peer.label.clone(),
            peer.site_label.clone(),
            peer.url.clone(),
            roles.join(","),
            if peer.alive { "yes" } else { "no" }.into(),
        ]
    };
    show::table(["NAME", "SITE", "URL", "ROLES", "ALIVE"], peers.iter().map(row))
}

fn join(client: &Client, ticket: String, yes: bool, json: bool) -> Result<()> {
    let mut join = Join { ticket, merge: false };
    loop {
        let (ours, theirs) = match client.join(&join)? {
            Joined::Joined { peers: all } => return show::report(json, &*all, peers),
            Joined::WouldMerge { ours, theirs } => (ours.join(", "), theirs.join(", ")),
        };
        let effect =
            format!("this merges two groups: {ours} and {theirs} will each gain the other's `federation` access");
        if yes {
            eprintln!("{effect}");
        } else if !agrees(&effect)? {
            return Err(Error::invalid(effect).remedy("nothing has changed; add `--yes` to go ahead"));
        }
        join.merge = true;
    }
}

fn agrees(effect: &str) -> Result<bool> {
    let mut answer = String::new();
    if io::stdin().is_terminal() {
        eprint!("{effect}\nGo ahead? [y/N] ");
        io::stdin().read_line(&mut answer)?;
    }
    Ok(["y", "yes"].contains(&&*answer.trim().to_lowercase()))
}

fn ruled(Ruled { server, others }: &Ruled, state: &str, fate: &str) -> String {
    let others: Vec<&str> = others.iter().map(|other| &*other.name).collect();
    let others = if others.is_empty() { "nobody else".into() } else { others.join(", ") };
    format!("{} {state}; {fate}: {others}", server.name)
}

fn doctor(client: &Client, json: bool) -> Result<()> {
    let checkups = client.doctor()?;
    show::report(json, &*checkups, findings)?;
    let ailing: Vec<&str> = checkups.iter().filter(|peer| !peer.problems.is_empty()).map(|peer| &*peer.name).collect();
    if ailing.is_empty() {
        Ok(())
    } else {
        Err(Error::unreachable(format!("something is wrong with {}", text::list(&ailing))))
    }
}

fn findings(checkups: &[Checkup]) -> String {
    if checkups.is_empty() {
        return "this server has no peers; `dunlin invite` and `dunlin join` give it some".into();
    }
    let row = |peer: &Checkup| {
        let reached = match (peer.route, peer.relay.as_deref()) {
            (Route::Unreachable, _) => "no".into(),
            (Route::Direct, None) => "direct".into(),
            (Route::Direct, Some(relay)) => format!("direct (its relay is {relay})"),
            (Route::Relayed, relay) => format!("through the relay {}", relay.unwrap_or_default()),
        };
        let measured = [
            peer.round_trip_seconds.map(|seconds| format!("{:.1} ms", seconds * 1e3)),
            peer.clock_skew_seconds.map(|seconds| format!("{seconds:+.3} s")),
            peer.version.clone(),
        ];
        let [round_trip, skew, version] = measured.map(|cell| cell.unwrap_or_else(|| "-".into()));
        [peer.name.clone(), reached, round_trip, skew, version]
    };
    let problems = checkups.iter().flat_map(|peer| {
        peer.problems.iter().map(|found| format!("\n{}: {}\n  hint: {}\n", peer.name, found.problem, found.remedy))
    });
    show::table(["NAME", "REACHED", "ROUND TRIP", "CLOCK SKEW", "VERSION"], checkups.iter().map(row))
        + &problems.collect::<String>()
}
