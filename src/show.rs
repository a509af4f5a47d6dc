//! Reports, as people read them or as JSON.

use std::fmt::{Display, Write as _};
use std::io::{self, Write};

use dunlin_common::api::{Content, Ordered, Output, Preview, Run, State, Workflow};
use dunlin_common::{Error, Result, text};
use serde::Serialize;

/// Writes to standard output. A reader that has seen enough, as `head` has, is no failure.
pub fn line(text: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub fn report<T: Serialize + ?Sized>(json: bool, value: &T, for_people: impl FnOnce(&T) -> String) -> Result<()> {
    let text = if json {
        serde_json::to_string(value).map_err(|error| Error::internal(error.to_string()))?
    } else {
        for_people(value)
    };
    if text.is_empty() { Ok(()) } else { line(text.trim_end()) }
}

pub fn warn(warnings: impl IntoIterator<Item = impl Display>) {
    warnings.into_iter().for_each(|warning| eprintln!("warning: {warning}"));
}

pub fn table<const N: usize>(heading: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<[String; N]> = [heading.map(String::from)].into_iter().chain(rows).collect();
    let widths: Vec<usize> =
        (0..N).map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)).collect();
    let line = |row: &[String; N]| {
        row.iter()
            .zip(&widths)
            .map(|(cell, &width)| format!("{cell:width$}  "))
            .collect::<String>()
            .trim_end()
            .to_owned()
            + "\n"
    };
    rows.iter().map(line).collect()
}

pub fn workflows(workflows: &[Workflow]) -> String {
    let row = |workflow: &Workflow| {
        let parameters = workflow.parameters.iter().map(|parameter| {
            if parameter.default.is_some() { format!("[{}]", parameter.name) } else { parameter.name.clone() }
        });
        [workflow.name.clone(), parameters.collect::<Vec<_>>().join(" "), workflow.summary.replace('\n', " ")]
    };
    table(["NAME", "ARGUMENTS", "SUMMARY"], workflows.iter().map(row))
}

pub fn runs(runs: &[Run]) -> String {
    let row = |run: &Run| {
        [
            run.run.to_string(),
            run.state.to_string(),
            run.submitted.clone(),
            format!("{:.2}", run.stats.seconds),
            run.user.clone(),
            run.workflow.clone(),
        ]
    };
    table(["RUN", "STATE", "SUBMITTED", "SECONDS", "USER", "WORKFLOW"], runs.iter().map(row))
}

fn counts(counts: &Ordered<usize>, between: &str) -> String {
    counts.iter().map(|(name, count)| format!("{name}{between}{count}")).collect::<Vec<_>>().join(", ")
}

pub fn preview(preview: &Preview) -> String {
    let mut text = format!(
        "{} on {} at {}, led by {}\n",
        preview.workflow,
        text::count(preview.pieces, "piece"),
        preview.sites.join(", "),
        preview.lead
    );
    for data in &preview.data {
        let cut =
            if data.cut.is_empty() { "in one piece".into() } else { format!("cut along {}", data.cut.join(" and ")) };
        _ = writeln!(text, "{} ({}) is {cut}: {}", data.argument, counts(&data.dims, ": "), counts(&data.pieces, " "));
    }
    let rows = preview.stages.iter().map(|stage| {
        let construct = format!("{}{}", stage.construct, if stage.repeats { ", each round" } else { "" });
        [stage.place.clone(), construct, counts(&stage.pieces, " "), stage.moves.clone()]
    });
    for (site, export) in preview.exports.iter().filter(|(_, export)| export.bytes_at_least > 0) {
        let (bytes, cap) = (text::bytes(export.bytes_at_least), text::bytes(export.bytes_max));
        _ = writeln!(text, "at least {bytes} leaves {site}, whose cap for one run is {cap}");
    }
    if preview.stages.is_empty() { text } else { text + "\n" + &table(["AT", "STAGE", "PIECES", "WHAT MOVES"], rows) }
}

/// One line for each output.
pub fn outputs(run: &Run) -> String {
    let line = |(name, output): (&String, &Output)| {
        let content = match &output.content {
            Content::Scalar { value } if value.is_null() => "missing".into(),
            Content::Scalar { value } => value.as_str().map_or_else(|| value.to_string(), str::to_owned),
            Content::Array { dims, shape, .. } => {
                format!("array ({})", counts(&dims.iter().cloned().zip(shape.iter().copied()).collect(), ": "))
            }
            Content::Set { size } => size.map_or("set".into(), |size| format!("set of {size}")),
            Content::File { bytes } => format!("file of {}", text::bytes(*bytes)),
            Content::List { size } => format!("list of {size}"),
        };
        let units = output.units.as_ref().map(|units| format!(" {units}")).unwrap_or_default();
        let place = output.file.as_ref().or(output.published.as_ref()).or(Some(&output.uri)
            .filter(|uri| uri.starts_with("http") && !matches!(output.content, Content::Scalar { .. })));
        format!("{name} = {content}{units}{}\n", place.map(|place| format!("  {place}")).unwrap_or_default())
    };
    run.outputs.iter().map(line).collect()
}

/// One line on how the run stands.
pub fn summary(run: &Run) -> String {
    let stats = &run.stats;
    let mut text = format!(
        "run {} {} {:.3} s",
        run.run,
        if run.state == State::Complete { "complete in".into() } else { format!("{} after", run.state) },
        stats.seconds
    );
    if !stats.sites.is_empty() {
        let (pieces, steps) = (text::count(stats.pieces, "piece"), text::count(stats.steps as usize, "step"));
        _ = write!(
            text,
            ": {pieces} at {}, {steps}, {} between sites",
            stats.sites.join(", "),
            text::bytes(stats.bytes_between_sites)
        );
    }
    text
}

pub fn status(run: &Run) -> String {
    let notes = run
        .warnings
        .iter()
        .map(|warning| format!("warning: {warning}\n"))
        .chain(run.waiting.iter().map(|why| format!("waiting: {why}\n")))
        .chain(run.error.iter().map(|error| format!("error: {error}\n")));
    format!("{}\n{}{}", summary(run), outputs(run), notes.collect::<String>())
}
