//! `run`, `plan` and `wait`, at a server or on local files.

use std::io::{IsTerminal, Write};
use std::path::{self, Path, PathBuf};
use std::time::{Duration, Instant};

use dunlin_client::Client;
use dunlin_common::api::{Content, Ordered, Publication, Retry, Run, State, Submission};
use dunlin_common::history::History;
use dunlin_common::ids::DataUri;
use dunlin_common::options::{FileOptions, Holds};
use dunlin_common::program::Type;
use dunlin_common::{Error, Kind, Result, RunId};
use dunlin_language::Param;

use super::{run_id, save};
use crate::cli::{Leeway, Naming, Out, Reading, Work};
use crate::home::{Home, read_text};
use crate::local::Local;
use crate::show;

/// How often a waiting command hears how the run is getting on.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

/// Where a workflow runs.
pub enum Venue {
    Server(Client),
    /// With the submission as it reads once its globs have become data sets.
    Local(Local, Box<Submission>),
}

pub fn plan(home: &Home, work: Work, json: bool) -> Result<()> {
    let mut submission = submission(&work)?;
    let preview = match venue(home, &mut submission, &work.reading)? {
        Venue::Server(client) => client.plan(&submission)?,
        Venue::Local(local, submission) => local.plan(&submission)?,
    };
    show::warn(&preview.warnings);
    show::report(json, &preview, show::preview)
}

pub fn run(home: &Home, work: Work, out: &Out, naming: &Naming, detach: bool, json: bool) -> Result<()> {
    let (id, began) = (RunId::new_v4(), Instant::now());
    let attempt = || {
        let mut submission =
            Submission { publish: naming.publish.clone(), allow: naming.allow.clone(), ..submission(&work)? };
        out.out.as_deref().map(save::check_folder).transpose()?;
        match venue(home, &mut submission, &work.reading)? {
            Venue::Server(client) if detach => client.submit(id, &submission, Duration::ZERO),
            Venue::Server(client) => {
                cancel_on_interrupt(&client, id)?;
                follow(&client, client.submit(id, &submission, PROGRESS_INTERVAL)?, out)
            }
            Venue::Local(..) if detach => {
                Err(Error::invalid("a run with no server ends with its command, so it cannot be detached")
                    .remedy("leave `--detach` out, or publish the files at a server"))
            }
            Venue::Local(..) if naming.publish.is_some() => {
                Err(Error::invalid("a run with no server keeps nothing, so it has nothing to publish")
                    .remedy("write the output with `--out`, or publish the files at a server and run on that data set"))
            }
            Venue::Local(local, published) => {
                let mut run = Run { arguments: submission.arguments.clone(), ..local.run(id, *published)? };
                // With the globs as they were typed, where the plan has the data sets made of them.
                let history = History { line: submission.history(&run.submitted, id), missing: run.missing.clone() };
                write_outputs(&mut run, out, |uri, file| {
                    let uri: DataUri = uri.parse()?;
                    Ok(file.write_all(&dunlin_store::write(
                        uri.id.name(),
                        &local.output(&uri)?,
                        out.format,
                        &history,
                    )?)?)
                });
                for output in run.outputs.values_mut() {
                    // Nothing will answer for it once this process has gone, but its file.
                    output.uri = output
                        .file
                        .as_ref()
                        .and_then(|file| path::absolute(file).ok())
                        .map_or(output.uri.clone(), |file| format!("file://{}", file.display()));
                }
                if out.out.is_none()
                    && run.outputs.values().any(|output| !matches!(output.content, Content::Scalar { .. }))
                {
                    run.warnings.push("with no server, outputs are kept only if `--out DIR` is given".into());
                }
                run.stats.seconds = began.elapsed().as_secs_f64();
                Ok(run)
            }
        }
    };
    hand_over(&or_report(attempt(), id, Some(&work), json)?, detach, json)
}

pub fn retry(home: &Home, run: &str, out: &Out, leeway: &Leeway, detach: bool, json: bool) -> Result<()> {
    let attempt = || {
        let (client, id) = (home.client()?, run_id(run)?);
        out.out.as_deref().map(save::check_folder).transpose()?;
        let run = client.retry(id, &Retry { partial: leeway.partial, timeout_seconds: leeway.timeout })?;
        if detach { Ok(run) } else { cancel_on_interrupt(&client, id).and_then(|()| follow(&client, run, out)) }
    };
    hand_over(&or_report(attempt(), run_id(run).unwrap_or_default(), None, json)?, detach, json)
}

fn cancel_on_interrupt(client: &Client, id: RunId) -> Result<()> {
    let client = client.clone();
    on_interrupt(move || {
        // The interrupt may have overtaken the submission.
        let cancelled = client.cancel(id).or_else(|_| {
            std::thread::sleep(PROGRESS_INTERVAL);
            client.cancel(id)
        });
        if let Err(error) = cancelled {
            eprintln!("error: run {id} may still be going: {error}");
            std::process::exit(1);
        }
    })
}

fn hand_over(run: &Run, detach: bool, json: bool) -> Result<()> {
    if detach && !matches!(run.state, State::Failed | State::Cancelled) {
        show::warn(run.warnings.iter().chain(&run.waiting));
        return show::report(json, run, |run| run.run.to_string());
    }
    conclude(run, json)
}

pub fn wait(home: &Home, run: &str, out: &Out, json: bool) -> Result<()> {
    let attempt = || {
        let client = home.client()?;
        follow(&client, client.status(run_id(run)?, PROGRESS_INTERVAL)?, out)
    };
    conclude(&or_report(attempt(), run_id(run).unwrap_or_default(), None, json)?, json)
}

/// With `--json` there is one object to print even when there is no run to describe.
pub fn or_report(result: Result<Run>, id: RunId, work: Option<&Work>, json: bool) -> Result<Run> {
    if let (Err(error), true) = (&result, json) {
        let (workflow, arguments) =
            work.map(|work| (work.workflow.clone(), work.arguments.iter().cloned().collect())).unwrap_or_default();
        let run = Run::new(
            id,
            "",
            &Submission { workflow, arguments, ..Submission::default() },
            format!("{:.3}", jiff::Timestamp::now()),
        );
        show::report(true, &Run { state: State::Failed, error: Some(error.to_string()), ..run }, show::status)?;
    }
    result
}

fn conclude(run: &Run, json: bool) -> Result<()> {
    show::warn(&run.warnings);
    show::report(json, run, |run| if run.error.is_none() { show::outputs(run) } else { String::new() })?;
    match (&run.error, run.state) {
        (Some(error), _) => Err(Error::invalid(error)),
        (None, State::Cancelled) => Err(Error::cancelled()),
        (None, _) => {
            eprintln!("{}", show::summary(run));
            Ok(())
        }
    }
}

pub fn submission(work: &Work) -> Result<Submission> {
    let path = Path::new(&work.workflow);
    // `mean` is the standard workflow even beside a stray file of that name; `./mean` is the file.
    let is_file =
        dunlin_language::standard(&work.workflow).is_none() && (path.exists() || work.workflow.contains(['/', '.']));
    let mut arguments = Ordered::new();
    for (name, value) in &work.arguments {
        if arguments.insert(name.clone(), value.clone()).is_some() {
            return Err(Error::invalid(format!("the argument `{name}` is given twice"))
                .remedy("give it once, and put quotes round a glob"));
        }
    }
    let text = is_file.then(|| read_text(path)).transpose()?;
    Ok(Submission {
        workflow: work.workflow.clone(),
        text,
        arguments,
        select: work.select.clone(),
        sites: work.sites.clone(),
        partial: work.leeway.partial,
        timeout_seconds: work.leeway.timeout,
        ..Submission::default()
    })
}

pub fn venue(home: &Home, submission: &mut Submission, reading: &Reading) -> Result<Venue> {
    // A workflow that does not parse gets its full diagnosis from the planner, which needs no server.
    let Ok(signature) = dunlin_language::signature(&dunlin_coordinator::workflow_source(submission)?) else {
        return Ok(Venue::Local(Local::start()?, submission.clone().into()));
    };
    let given = signature.params.iter().filter_map(|param| Some((param, submission.arguments.get(&param.name)?)));
    let data = given.filter(|(param, text)| dunlin_coordinator::names_data(param, text));
    let (files, names): (Vec<(&Param, &String)>, Vec<_>) = data.partition(|(_, text)| dunlin_store::names_files(text));
    if let (Some((_, files)), Some((_, name))) = (files.first(), names.first()) {
        return Err(Error::invalid(format!(
            "`{files}` names local files and `{name}` a data set, and one run cannot take both"
        ))
        .remedy("publish the files with `dunlin publish`, and give their data set's name"));
    }
    if !names.is_empty() || (files.is_empty() && home.exists()) {
        let FileOptions { conditions, .. } = reading.options();
        if reading.options() != (FileOptions { conditions: conditions.clone(), ..FileOptions::default() }) {
            return Err(Error::invalid("a data set is read as it was published, and those options apply to files")
                .remedy("give `--along`, `--as`, `--overlap` and `--csv` to `dunlin publish`"));
        }
        // The rows and levels that it would have kept are still there to be selected.
        submission.select.extend(conditions);
        return home.client().map(Venue::Server);
    }
    let (local, mut published) = (Local::start()?, submission.clone());
    let texts = submission.text.iter().flat_map(|text| text.split('"').skip(1).step_by(2));
    let words = submission.arguments.values().chain(submission.select.iter().map(|condition| &condition.name));
    let wanted_keys: Vec<String> = words.cloned().chain(texts.map(str::to_owned)).collect();
    for (index, (param, files)) in files.into_iter().enumerate() {
        let mut options = FileOptions { wanted_keys: wanted_keys.clone(), ..reading.options() };
        if param.kind != Type::Distributed {
            options.along.clear();
            options.holds = if param.kind == Type::Set { Holds::Set } else { Holds::Array };
        }
        let publication =
            Publication { name: format!("argument{index}"), files: files.clone(), options, ..Publication::default() };
        published.arguments[&param.name] = local.publish(publication)?;
    }
    Ok(Venue::Local(local, published.into()))
}

/// Waits for the end of a run, and fetches its outputs.
fn follow(client: &Client, mut run: Run, out: &Out) -> Result<Run> {
    let (id, shows_progress) = (run.run, std::io::stderr().is_terminal());
    let mut has_said_why = false;
    while !run.state.has_ended() {
        if let Some(why) = run.waiting.as_ref().filter(|_| !std::mem::replace(&mut has_said_why, true)) {
            eprintln!("waiting: {}", why.lines().next().unwrap_or_default());
        }
        if shows_progress {
            eprint!("{} for {:.0} s\r", run.state, run.stats.seconds);
        }
        run = client.status(id, PROGRESS_INTERVAL).map_err(|error| match error.kind() {
            Kind::Unreachable => Error::unreachable(error.message())
                .remedy(format!("the run goes on at the sites; start the server again, then `dunlin wait {id}`")),
            _ => error,
        })?;
    }
    write_outputs(&mut run, out, |uri, file| client.download(uri, out.format.extension(), file));
    Ok(run)
}

/// A failure becomes the run's `error`, so that the report still says where the outputs are.
fn write_outputs(run: &mut Run, out: &Out, fetch: impl Fn(&str, &mut std::fs::File) -> Result<()>) {
    let Some(folder) = &out.out else { return };
    let path = |name: &str, content: &Content| match (name.replace('/', "_"), content) {
        (name, Content::File { .. }) => folder.join(name),
        (name, _) => folder.join(format!("{name}.{}", out.format.extension())),
    };
    let is_file = |content: &Content| !matches!(content, Content::Scalar { .. });
    let targets: Vec<(&str, PathBuf)> = run
        .outputs
        .iter()
        .filter(|(_, output)| is_file(&output.content))
        .map(|(name, output)| (&*output.uri, path(name, &output.content)))
        .collect();
    if let Err(error) = save::all_or_none(&targets, fetch) {
        run.error = Some(error.to_string());
        return;
    }
    for (name, output) in run.outputs.iter_mut().filter(|(_, output)| is_file(&output.content)) {
        output.file = Some(path(name, &output.content).display().to_string());
    }
}

/// Does this at the first Ctrl-C instead of ending the process, which a second one does.
pub fn on_interrupt(action: impl FnOnce() + Send + 'static) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let mut interrupts =
        runtime.block_on(async { tokio::signal::unix::signal(tokio::signal::unix::SignalKind::interrupt()) })?;
    std::thread::spawn(move || {
        runtime.block_on(interrupts.recv());
        std::thread::spawn(action);
        runtime.block_on(interrupts.recv());
        std::process::exit(1);
    });
    Ok(())
}
