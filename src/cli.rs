//! The command line's grammar and help.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use dunlin_common::options::{FileOptions, Holds, Winner};
use dunlin_common::select::Condition;
use dunlin_common::transport::Role;
use dunlin_store::Format;

use crate::commands::sharing;
use crate::commands::{membership, people};

/// Runs workflows where scientific data lies.
#[derive(Parser)]
#[command(name = "dunlin", version)]
pub struct Cli {
    /// The folder of a server, or of a login [default: ~/.dunlin]
    #[arg(long, global = true, env = "DUNLIN_HOME", value_name = "DIR")]
    pub home: Option<PathBuf>,
    /// After `login`: which of the site's coordinators to use, or the new URL of one that has moved
    #[arg(long = "server", global = true, env = "DUNLIN_SERVER", value_name = "NAME")]
    pub coordinator: Option<String>,
    /// Report as JSON
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Start three sites on this machine, run an analysis across them, and clean up
    Demo,
    /// Make a server's home: its key, token and configuration
    Init(Init),
    /// Run the server; prints "ready URL" once it answers
    Serve {
        /// Stop when standard input closes, so that the server cannot outlive whoever started it
        #[arg(long)]
        until_stdin_closes: bool,
    },
    #[command(flatten)]
    Membership(membership::Command),
    #[command(flatten)]
    People(people::Command),
    #[command(flatten)]
    Sharing(sharing::Command),
    /// List the standard workflows, or print one's text
    Workflows { name: Option<String> },
    /// Show where a workflow's steps would run and what would move
    Plan(Work),
    /// Run a workflow on several cuts of a sample of its data, and say where the answers part
    #[command(after_help = "Example: dunlin check average.flow data=oxford/tas")]
    Check(Work),
    /// Run a workflow on data sets, or on local files with no server
    #[command(
        after_help = "Examples:\n  dunlin run mean 'data=runs/*.nc#tas' --out out/\n  dunlin run average.flow data=oxford/tas dim=time --out out/"
    )]
    Run {
        #[command(flatten)]
        work: Work,
        #[command(flatten)]
        out: Out,
        /// Print the run's id as soon as it has started, and leave it running
        #[arg(long, conflicts_with = "out")]
        detach: bool,
        #[command(flatten)]
        naming: Naming,
    },
    /// Wait for a run to end
    Wait {
        run: String,
        #[command(flatten)]
        out: Out,
    },
    /// Start a failed or cancelled run again, going on from the work that was done
    Retry {
        run: String,
        #[command(flatten)]
        out: Out,
        /// Leave it running
        #[arg(long, conflicts_with = "out")]
        detach: bool,
        #[command(flatten)]
        leeway: Leeway,
    },
    /// List your runs, newest first
    Runs,
    /// Show how a run stands
    Status { run: String },
    /// Stop a run at every site
    Cancel { run: String },
    /// Fetch one output into a file
    Get {
        uri: String,
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        /// nc, npy or csv [default: as the file's name ends, else nc]
        #[arg(long)]
        format: Option<Format>,
    },
}

#[derive(Args)]
pub struct Init {
    /// What the federation will call this server and its site
    #[arg(long)]
    pub name: String,
    /// The one port, for peers and HTTP alike; with port 0 a free one is picked and kept
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:0")]
    pub listen: String,
    /// The name or address by which peers reach it [default: the one it listens on]
    #[arg(long, value_name = "HOST")]
    pub address: Option<String>,
    #[arg(long, value_delimiter = ',', default_value = "coordinator,store,processor")]
    pub roles: Vec<Role>,
    /// The institution's certificate chain, as PEM [default: the server makes its own, which is pinned]
    #[arg(long, value_name = "FILE", requires = "key")]
    pub certificate: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, value_name = "FILE", requires = "certificate")]
    pub key: Option<PathBuf>,
}

/// How files become pieces.
#[derive(Args, Default)]
pub struct Reading {
    /// Join the files along this dimension; one that they lack is made, with an entry for each
    #[arg(long, value_delimiter = ',', value_name = "DIM")]
    along: Vec<String>,
    /// Make each file the set of its values, or leave it unread as a file
    #[arg(long = "as", value_parser = ["set", "file"], value_name = "KIND")]
    kind: Option<String>,
    /// Keep the GRIB messages or table rows that match, as in typeOfLevel=isobaricInhPa
    #[arg(long = "where", value_name = "KEY=VALUE")]
    conditions: Vec<Condition>,
    /// Where files overlap, take the values of the one that starts earlier, or later
    #[arg(long, value_parser = ["earlier", "later"], value_name = "WINNER")]
    overlap: Option<String>,
    /// Settle what a CSV file leaves ambiguous; the error about it names the setting
    #[arg(long, value_name = "KEY=VALUE")]
    csv: Vec<String>,
}

impl Reading {
    pub fn options(&self) -> FileOptions {
        FileOptions {
            along: self.along.clone(),
            holds: self
                .kind
                .as_deref()
                .map_or(Holds::Array, |kind| if kind == "set" { Holds::Set } else { Holds::File }),
            conditions: self.conditions.clone(),
            overlap: self
                .overlap
                .as_deref()
                .map(|file| if file == "earlier" { Winner::Earlier } else { Winner::Later }),
            csv: self.csv.clone(),
            wanted_keys: Vec::new(),
        }
    }
}

#[derive(Args)]
pub struct Work {
    /// A .flow file, or a standard workflow's name
    pub workflow: String,
    /// A literal, a data set's name, a URI, or GLOB#VARIABLE for local files
    #[arg(value_name = "NAME=VALUE", value_parser = argument)]
    pub arguments: Vec<(String, String)>,
    /// Narrow the data, as in time=1981..2010 (ends included), lon=-20..40 or member=r1,r2
    #[arg(long, value_name = "NAME=RANGE")]
    pub select: Vec<Condition>,
    /// Use only these sites' pieces; the result and its files list the others as missing
    #[arg(long, value_delimiter = ',', value_name = "SITE")]
    pub sites: Vec<String>,
    #[command(flatten)]
    pub leeway: Leeway,
    #[command(flatten)]
    pub reading: Reading,
}

#[derive(Args)]
pub struct Leeway {
    /// Do without the pieces that cannot be had; the result and its files list them
    #[arg(long)]
    pub partial: bool,
    /// Stop the run after this long, as in 90s or 2h [default: each site's limit]
    #[arg(long, value_name = "DURATION", value_parser = whole_seconds)]
    pub timeout: Option<u64>,
}

fn whole_seconds(text: &str) -> Result<u64, &'static str> {
    let seconds = text.parse().ok().or_else(|| text.parse::<jiff::SignedDuration>().ok()?.as_secs().try_into().ok());
    seconds.filter(|seconds| *seconds > 0).ok_or("write a second or more, as in 90s, 10m or 2h")
}

#[derive(Args)]
pub struct Naming {
    /// Make the output a data set of this name, which stays at the sites; several become NAME.OUTPUT
    #[arg(long, value_name = "NAME")]
    pub publish: Option<String>,
    /// Who may compute on it besides this site's users: federation, SITE or USER@SITE
    #[arg(long, value_delimiter = ',', value_name = "WHO", requires = "publish")]
    pub allow: Vec<String>,
}

#[derive(Args)]
pub struct Out {
    /// Write each output that is not a scalar into this folder
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// nc, npy or csv
    #[arg(long, default_value = "nc")]
    pub format: Format,
}

fn argument(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        text.split_once('=').ok_or("write NAME=VALUE, as in data=oxford/tas, and put quotes round a glob")?;
    Ok((name.into(), value.into()))
}
