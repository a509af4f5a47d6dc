//! Commands on users, logins and the audit log.

use clap::{Args, Subcommand};
use dunlin_client::Client;
use dunlin_common::access::Rank;
use dunlin_common::api::{Account, AuditEntry, NewLink, NewRole, NewUser, Session, Spread};
use dunlin_common::{Result, text};
use jiff::SignedDuration;

use crate::home::Home;
use crate::show;

#[derive(Subcommand)]
pub enum Command {
    /// Add, list, change or remove this site's users
    #[command(subcommand)]
    User(UserCommand),
    /// Use a site from a machine that runs no server
    Login {
        /// What `dunlin user add` printed
        link: String,
    },
    /// Revoke this machine's token, and forget it
    Logout,
    /// Show who you are, and the coordinators that you can use
    Whoami,
    /// Show who used what at this server, newest last
    Audit {
        /// USER@SITE, or USER at any site
        #[arg(long)]
        user: Option<String>,
        /// How many entries to show
        #[arg(long, value_name = "N", default_value_t = 1000)]
        last: usize,
    },
}

#[derive(Subcommand)]
pub enum UserCommand {
    /// Add a user, and print a login link that works once
    Add {
        #[command(flatten)]
        link: Link,
        /// viewer, researcher, operator or admin
        #[arg(long, default_value = "researcher")]
        role: Rank,
    },
    /// Print a fresh login link for a user
    Link(Link),
    /// List the users
    List,
    /// Make a user a viewer, researcher, operator or admin
    Role { name: String, role: Rank },
    /// End all of a user's tokens, as after the loss of a laptop
    Logout { name: String },
    /// End a user's tokens and runs for good; the name cannot be used again
    Remove { name: String },
}

#[derive(Args)]
pub struct Link {
    name: String,
    /// For how long the link can be used, such as 30m or 72h
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = seconds)]
    expires: u32,
}

fn seconds(text: &str) -> Result<u32, &'static str> {
    let seconds = text.parse().ok().and_then(|time: SignedDuration| time.as_secs().try_into().ok());
    seconds.filter(|seconds| *seconds > 0).ok_or("write a time in s, m or h, such as 30m or 72h")
}

pub fn execute(home: &Home, command: Command, json: bool) -> Result<()> {
    match command {
        Command::User(command) => user(&home.client()?, command, json),
        Command::Login { link } => show::report(json, &home.login(&link)?, session),
        Command::Logout => changed(json, &home.logout()?, "logged out".into()),
        Command::Whoami => show::report(json, &home.client()?.session()?, session),
        Command::Audit { user, last } => show::report(json, &*home.client()?.audit(user.as_deref(), last)?, audit),
    }
}

fn user(client: &Client, command: UserCommand, json: bool) -> Result<()> {
    match command {
        UserCommand::Add { link, role } => {
            warn_of(&client.add_user(&NewUser { name: link.name.clone(), role })?);
            user(client, UserCommand::Link(link), json)
        }
        UserCommand::Link(Link { name, expires }) => {
            show::report(json, &client.login_link(&name, &NewLink { seconds: expires })?, |made| made.link.clone())
        }
        UserCommand::List => show::report(json, &*client.users()?, accounts),
        UserCommand::Role { name, role } => {
            changed(json, &client.set_role(&name, &NewRole { role })?, format!("{name} now has the role {role}"))
        }
        UserCommand::Logout { name } => changed(json, &client.end_logins(&name)?, format!("{name} is logged out")),
        UserCommand::Remove { name } => changed(json, &client.remove_user(&name)?, format!("{name} is removed")),
    }
}

fn warn_of(Spread { untold }: &Spread) {
    if !untold.is_empty() {
        show::warn([format!("{} could not be told, and will catch up once in touch again", text::list(untold))]);
    }
}

fn changed(json: bool, spread: &Spread, outcome: String) -> Result<()> {
    warn_of(spread);
    show::report(json, spread, |_| outcome)
}

fn session(Session { user, role, site, servers }: &Session) -> String {
    let servers = servers.iter().map(|server| [server.name.clone(), server.url.clone()]);
    format!("You are {user}@{site}, with the role {role}.\n{}", show::table(["SERVER", "URL"], servers))
}

fn accounts(accounts: &[Account]) -> String {
    let row = |account: &Account| [account.name.clone(), account.role.to_string(), account.logins.to_string()];
    show::table(["NAME", "ROLE", "LOGINS"], accounts.iter().map(row))
}

fn audit(entries: &[AuditEntry]) -> String {
    let row = |AuditEntry { time, event }: &AuditEntry| {
        let run = event.run.map(|run| format!(" (run {run})")).unwrap_or_default();
        let outcome = if event.refused.is_some() { "refused" } else { "ok" };
        let why = event.refused.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
        [time.clone(), event.user.clone(), event.action.clone(), outcome.into(), format!("{}{run}{why}", event.object)]
    };
    show::table(["TIME", "USER", "ACTION", "OUTCOME", "OBJECT"], entries.iter().map(row))
}
