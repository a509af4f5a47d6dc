//! What each command does.

pub mod membership;
pub mod run;
mod save;

use std::time::Duration;

use dunlin_common::api::{Publication, Submission};
use dunlin_common::{Error, Result, RunId};
use dunlin_store::Format;

use crate::cli::{Cli, Command, Publish};
use crate::home::Home;
use crate::local::Local;
use crate::{demo, server, show};

pub fn execute(Cli { home, json, command }: Cli) -> Result<()> {
    let home = Home::new(home);
    match command {
        Command::Demo => demo::demo(json),
        Command::Init(init) => show::report(json, &home.init(init)?, |config| {
            format!(
                "{} has its home in {}, and will answer at {} once `dunlin serve` runs",
                config.name,
                home.0.display(),
                config.url
            )
        }),
        Command::Serve { until_stdin_closes } => server::serve(&home, until_stdin_closes),
        Command::Membership(command) => membership::execute(&home, command, json),
        Command::Publish(Publish { name, files, reading, allow, contributors }) => {
            let (files, as_set) = (dunlin_store::absolute(&files)?, reading.kind.is_some());
            let dataset = [home.client()?.publish(&Publication {
                name,
                files,
                along: reading.along,
                as_set,
                allow,
                contributors,
            })?];
            show::problems(&dataset);
            show::report(json, &dataset[0], |_| show::datasets(&dataset))
        }
        Command::Datasets => {
            let datasets = home.client()?.datasets()?;
            show::problems(&datasets);
            show::report(json, &*datasets, show::datasets)
        }
        Command::Functions => {
            let functions = if home.exists() { home.client()?.functions()? } else { Local::start()?.functions() };
            show::report(json, &*functions, show::functions)
        }
        Command::Workflows { name: None } => show::report(json, &*dunlin_coordinator::workflows(), show::workflows),
        Command::Workflows { name: Some(workflow) } => {
            let source = dunlin_coordinator::workflow_source(&Submission {
                workflow,
                text: None,
                arguments: Default::default(),
            })?;
            show::report(
                json,
                &dunlin_coordinator::workflows().into_iter().find(|workflow| workflow.text == source.text),
                |_| source.text.clone(),
            )
        }
        Command::Plan(work) => run::plan(&home, work, json),
        Command::Run { work, out, detach } => run::run(&home, work, &out, detach, json),
        Command::Wait { run, out } => run::wait(&home, &run, &out, json),
        Command::Runs => show::report(json, &*home.client()?.runs()?, show::runs),
        Command::Status { run } => {
            let status = run_id(&run).and_then(|id| home.client()?.status(id, Duration::ZERO));
            show::report(json, &run::or_report(status, run_id(&run).unwrap_or_default(), None, json)?, show::status)
        }
        Command::Cancel { run } => show::report(json, &home.client()?.cancel(run_id(&run)?)?, show::summary),
        Command::Get { uri, out, format } => {
            let format = format.or_else(|| out.extension()?.to_str()?.parse().ok()).unwrap_or(Format::NetCdf);
            let client = home.client()?;
            save::all_or_none(&[(&uri, out.clone())], |uri, file| client.download(uri, format.extension(), file))?;
            show::report(json, &serde_json::json!({"uri": uri, "file": out.to_string_lossy()}), |_| String::new())
        }
    }
}

fn run_id(text: &str) -> Result<RunId> {
    text.trim()
        .parse()
        .map_err(|_| Error::invalid(format!("`{text}` is not the id of a run")).remedy("`dunlin runs` lists them"))
}
