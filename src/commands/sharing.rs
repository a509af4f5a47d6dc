//! Commands on what a server shares, and with whom.

use std::path::Path;

use clap::Subcommand;
use dunlin_common::api::{
    AccessChange, Check, Dataset, FunctionChange, FunctionEntry, Offering, Publication, Shared, Unpublication,
};
use dunlin_common::{Error, Result, text};
use jiff::SignedDuration;

use super::inspect;
use crate::cli::Reading;
use crate::home::Home;
use crate::local::Local;
use crate::{progress, show};

#[derive(Subcommand)]
pub enum Command {
    /// Offer files as a data set, or as this server's part of another's
    #[command(after_help = "Example: dunlin publish tas 'cmip/*.nc#tas' --allow federation")]
    Publish {
        /// NAME, or SITE/NAME to add to another site's data set
        name: String,
        /// Quoted, so that the shell leaves it alone
        #[arg(value_name = "GLOB#VARIABLE")]
        files: String,
        #[command(flatten)]
        reading: Reading,
        #[command(flatten)]
        rules: Rules,
        /// A program that must pass each file before it joins; it gets the path as its last argument
        #[arg(long, value_name = "COMMAND")]
        check: Option<String>,
        /// How long the check may take over one file, such as 90s or 2h
        #[arg(long, default_value = "5m", value_name = "DURATION", requires = "check")]
        check_limit: SignedDuration,
    },
    /// Take this server's part of a data set back; at its owner, the whole data set. No file is touched
    Unpublish {
        name: String,
        /// At the owner: strike off this other server's part instead
        #[arg(long, value_name = "SERVER")]
        part: Option<String>,
        /// Withdraw only the files that have vanished or become unreadable
        #[arg(long, conflicts_with = "part")]
        vanished: bool,
    },
    /// Show who may use what this server shares, or change that for one data set
    Access {
        name: Option<String>,
        #[command(flatten)]
        rules: Rules,
    },
    /// List the data sets that you may use, or describe one
    Datasets { name: Option<String> },
    /// Show what local files hold, and how they would fit together; needs no server
    #[command(after_help = "Example: dunlin inspect 'cmip/*.nc'")]
    Inspect {
        /// Paths or globs, with or without #VARIABLE
        #[arg(required = true)]
        files: Vec<String>,
        #[command(flatten)]
        reading: Reading,
    },
    /// List the functions that processors offer you
    Functions,
    /// Change what this server's processor offers
    #[command(subcommand)]
    Function(Function),
}

#[derive(clap::Args)]
pub struct Rules {
    /// Who else may compute on this server's pieces: federation, SITE, USER@SITE or none
    #[arg(long, value_delimiter = ',', value_name = "WHO", requires = "name")]
    allow: Option<Vec<String>>,
    /// Who else may add pieces, if this server owns the data set
    #[arg(long, value_delimiter = ',', value_name = "WHO", requires = "name")]
    contributors: Option<Vec<String>>,
}

#[derive(Subcommand)]
pub enum Function {
    /// Say who may call a function besides this site's users
    Access {
        name: String,
        /// federation, SITE, USER@SITE or none
        #[arg(long, value_delimiter = ',', value_name = "WHO", required = true)]
        allow: Vec<String>,
    },
    /// Take a function out of services.xml now, and refuse calls after a grace period
    Remove {
        name: String,
        /// How long runs that were planned with it may go on calling it, such as 90s or 2h
        #[arg(long, default_value = "1h", value_name = "DURATION")]
        grace: SignedDuration,
    },
    /// Offer a removed function again
    Restore { name: String },
}

pub fn execute(home: &Home, command: Command, json: bool) -> Result<()> {
    let report = |shared: Shared| show::report(json, &shared, |shared| access(std::slice::from_ref(shared)));
    match command {
        Command::Publish { name, files, reading, rules, check, check_limit } => {
            let (client, files, options) = (home.client()?, dunlin_store::absolute(&files)?, reading.options());
            let (allow, contributors) = (rules.allow.unwrap_or_default(), rules.contributors.unwrap_or_default());
            let names_contributors = !contributors.is_empty();
            let check = check.map(|command| parse_check(&command, check_limit)).transpose()?;
            let publication = Publication { name, files, options, allow, contributors, check };
            let published = progress::while_indexing(
                || client.indexing(&publication.name).ok().flatten(),
                || client.publish(&publication),
            )?;
            let dataset = [Dataset::from(&published)];
            if names_contributors
                && client.access()?.iter().any(|part| part.name == published.name && part.contributors.is_none())
            {
                show::warn([format!(
                    "`--contributors` has no effect here: the server that owns {} decides that",
                    published.name
                )]);
            }
            show::warn(&published.description.warnings);
            warn_of_problems(&dataset);
            show::report(json, &dataset[0], |_| datasets(&dataset))
        }
        Command::Unpublish { name, part, vanished } => {
            let unpublication = Unpublication { name, part, vanished };
            let (withdrawn, Unpublication { name, part, .. }) =
                (home.client()?.unpublish(&unpublication)?, unpublication);
            show::report(json, &serde_json::json!({"name": name, "part": part, "withdrawn": withdrawn}), |_| {
                match (vanished, withdrawn.len()) {
                    (false, _) => String::new(),
                    (true, 0) => "no file has vanished".into(),
                    (true, count) => format!("withdrew {}: {}", text::count(count, "file"), text::list(&withdrawn)),
                }
            })
        }
        Command::Access { name: Some(name), rules: Rules { allow, contributors } } => {
            report(home.client()?.change_access(&AccessChange { name, allow, contributors })?)
        }
        Command::Access { name: None, .. } => show::report(json, &*home.client()?.access()?, access),
        Command::Inspect { files, reading } => inspect::files(&files, &reading.options(), json),
        Command::Datasets { name: Some(name) } => show::report(json, &home.client()?.dataset(&name)?, inspect::dataset),
        Command::Datasets { name: None } => {
            let visible = home.client()?.datasets()?;
            warn_of_problems(&visible);
            show::report(json, &*visible, datasets)
        }
        Command::Functions => {
            let offered = if home.exists() { home.client()?.functions()? } else { Local::start()?.functions() };
            show::report(json, &*offered, functions)
        }
        Command::Function(command) => {
            let (name, change) = match command {
                Function::Access { name, allow } => (name, Offering::Allow(allow)),
                Function::Remove { name, grace } => {
                    (name, Offering::Remove { grace_seconds: grace.as_secs().try_into().unwrap_or(0) })
                }
                Function::Restore { name } => (name, Offering::Restore),
            };
            report(home.client()?.change_function(&FunctionChange { name, change })?)
        }
    }
}

/// Words are split and quoted as a shell would, but nothing is expanded.
fn parse_check(command: &str, limit: SignedDuration) -> Result<Check> {
    let is_one_path = command.contains('/') && Path::new(command).is_file();
    let words = if is_one_path { Some(vec![command.to_owned()]) } else { shlex::split(command) };
    let command = words.filter(|words| !words.is_empty()).ok_or_else(|| {
        Error::invalid("the command after `--check` is empty, or has a quote that is not closed")
            .remedy("write it as in --check './check.sh --strict'")
    })?;
    let seconds_max = u64::try_from(limit.as_secs()).ok().filter(|&seconds| seconds > 0);
    let seconds_max = seconds_max.ok_or_else(|| Error::invalid("`--check-limit` must be at least a second"))?;
    Ok(Check { command, folder: std::env::current_dir()?.to_string_lossy().into(), seconds_max })
}

fn warn_of_problems(datasets: &[Dataset]) {
    show::warn(datasets.iter().filter_map(|dataset| {
        Some(format!("{} cannot be run on as it stands: {}", dataset.name, dataset.problem.as_ref()?))
    }));
}

fn datasets(datasets: &[Dataset]) -> String {
    let row = |dataset: &Dataset| {
        [dataset.name.clone(), dataset.pieces.to_string(), dataset.sites.join(","), dataset.uri.clone()]
    };
    show::table(["NAME", "PIECES", "SITES", "URI"], datasets.iter().map(row))
}

fn functions(functions: &[FunctionEntry]) -> String {
    let row =
        |function: &FunctionEntry| [function.signature.clone(), function.sites.join(","), function.summary.clone()];
    show::table(["FUNCTION", "SITES", "SUMMARY"], functions.iter().map(row))
}

fn access(shared: &[Shared]) -> String {
    let rule = |words: &Vec<String>| if words.is_empty() { "none".into() } else { words.join(",") };
    let row = |shared: &Shared| {
        let state = shared.grace_seconds.map(|left| format!("removed, callable for {left} s")).unwrap_or_default();
        [shared.name.clone(), rule(&shared.allow), shared.contributors.as_ref().map_or("-".into(), rule), state]
    };
    show::table(["NAME", "ALLOW", "CONTRIBUTORS", ""], shared.iter().map(row))
}
