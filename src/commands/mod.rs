//! What each command does.

mod check;
mod inspect;
pub mod membership;
pub mod people;
pub mod run;
mod save;
pub mod sharing;

use std::time::Duration;

use dunlin_common::api::Submission;
use dunlin_common::{Error, Result, RunId};
use dunlin_store::Format;

use crate::cli::{Cli, Command};
use crate::home::Home;
use crate::{demo, server, show};

pub fn execute(Cli { home, coordinator, json, command }: Cli) -> Result<()> {
    let home = Home { coordinator, ..Home::new(home) };
    match command {
        Command::Demo => demo::demo(json),
        Command::Init(init) => show::report(json, &home.init(init)?, |config| {
            format!(
                "{} has its home in {}, and will answer at {} once `dunlin serve` runs",
                config.name,
                home.folder.display(),
                config.url
            )
        }),
        Command::Serve { until_stdin_closes } => server::serve(&home, until_stdin_closes),
        Command::People(command) => people::execute(&home, command, json),
        Command::Membership(command) => membership::execute(&home, command, json),
        Command::Sharing(command) => sharing::execute(&home, command, json),
        Command::Workflows { name: None } => show::report(json, &*dunlin_coordinator::workflows(), show::workflows),
        Command::Workflows { name: Some(workflow) } => {
            let source = dunlin_coordinator::workflow_source(&Submission { workflow, ..Submission::default() })?;
            show::report(
                json,
                &dunlin_coordinator::workflows().into_iter().find(|workflow| workflow.text == source.text),
                |_| source.text.clone(),
            )
        }
        Command::Check(work) => check::check(&home, &work, json),
        Command::Plan(work) => run::plan(&home, work, json),
        Command::Run { work, out, detach, naming } => run::run(&home, work, &out, &naming, detach, json),
        Command::Wait { run, out } => run::wait(&home, &run, &out, json),
        Command::Retry { run, out, detach, leeway } => run::retry(&home, &run, &out, &leeway, detach, json),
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
