//! Commands on what a server shares, and with whom.

use clap::Subcommand;
use dunlin_common::Result;
use dunlin_common::api::{
    AccessChange, Dataset, FunctionChange, FunctionEntry, Offering, Publication, Shared, Unpublication,
};
use jiff::SignedDuration;

use crate::cli::Reading;
use crate::home::Home;
use crate::local::Local;
use crate::show;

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
    },
    /// Take this server's part of a data set back; at its owner, the whole data set. No file is touched
    Unpublish {
        name: String,
        /// At the owner: strike off this other server's part instead
        #[arg(long, value_name = "SERVER")]
        part: Option<String>,
    },
    /// Show who may use what this server shares, or change that for one data set
    Access {
        name: Option<String>,
        #[command(flatten)]
        rules: Rules,
    },
    /// List the data sets that you may use
    Datasets,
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
        Command::Publish { name, files, reading, rules } => {
            let (client, files, options) = (home.client()?, dunlin_store::absolute(&files)?, reading.options());
            let (allow, contributors) = (rules.allow.unwrap_or_default(), rules.contributors.unwrap_or_default());
            let names_contributors = !contributors.is_empty();
            let dataset = [client.publish(&Publication { name, files, options, allow, contributors })?];
            if names_contributors
                && client.access()?.iter().any(|part| part.name == dataset[0].name && part.contributors.is_none())
            {
                show::warn([format!(
                    "`--contributors` has no effect here: the server that owns {} decides that",
                    dataset[0].name
                )]);
            }
            warn_of_problems(&dataset);
            show::report(json, &dataset[0], |_| datasets(&dataset))
        }
        Command::Unpublish { name, part } => {
            let unpublication = Unpublication { name, part };
            home.client()?.unpublish(&unpublication)?;
            show::report(json, &unpublication, |_| String::new())
        }
        Command::Access { name: Some(name), rules: Rules { allow, contributors } } => {
            report(home.client()?.change_access(&AccessChange { name, allow, contributors })?)
        }
        Command::Access { name: None, .. } => show::report(json, &*home.client()?.access()?, access),
        Command::Datasets => {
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
