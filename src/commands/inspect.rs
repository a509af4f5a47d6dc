//! `inspect`, and how it and `datasets NAME` put a description into words.

use dunlin_common::api::{DatasetDescription, Description, Holder, Inspected, Inspection};
use dunlin_common::options::FileOptions;
use dunlin_common::{Result, text};
use dunlin_store::{Progress, Subject};

use crate::local::Local;
use crate::{progress, show};

/// Of each kind of trouble, so many files are shown. `--json` has them all.
const FILES_SHOWN_MAX: usize = 20;

/// Files that do not fit together are described all the same. It fails if nothing can be read.
pub fn files(globs: &[String], options: &FileOptions, json: bool) -> Result<()> {
    let (local, progress) = (Local::start()?, Progress::default());
    let inspect = || {
        let survey = dunlin_store::survey(globs, options, &progress)?;
        let described: Vec<_> =
            survey.subjects.iter().map(|subject| local.describe(subject.index(&progress)?)).collect();
        let first_error = described.iter().filter_map(|one| one.as_ref().err()).chain(&survey.unreadable).next();
        if let Some(error) = first_error.filter(|_| described.iter().all(Result::is_err)) {
            return Err(error.clone());
        }
        Ok(Inspection {
            files: survey.files,
            bytes: survey.bytes,
            variables: survey.subjects.iter().zip(described).map(|(subject, one)| inspected(subject, one)).collect(),
            unreadable: survey.unreadable.iter().map(ToString::to_string).collect(),
        })
    };
    show::report(json, &progress::while_indexing(|| Some(progress.report()), inspect)?, inspection)
}

fn inspected(subject: &Subject, described: Result<Description>) -> Inspected {
    let mut description =
        described.unwrap_or_else(|error| Description { problem: Some(error.to_string()), ..Description::default() });
    description.format = subject.formats.join(", ");
    description.variable = subject.variable.clone().or(description.variable);
    if subject.lacking > 0 {
        let (have, all) = (subject.files(), subject.files() + subject.lacking);
        description.warnings.push(format!("it is in only {have} of the {all} files, so a run needs a narrower glob"));
    }
    let conditions = subject.conditions.iter().map(ToString::to_string).collect();
    Inspected { conditions, files: subject.files(), description }
}

fn inspection(inspection: &Inspection) -> String {
    let mut text = format!("{}, {}\n", text::count(inspection.files, "file"), text::bytes(inspection.bytes));
    text += &fields(some("unreadable", inspection.unreadable.iter().cloned()));
    for Inspected { conditions, description, .. } in &inspection.variables {
        let name = description.variable.as_ref().map_or(description.kind.clone(), |name| format!("#{name}"));
        let conditions: String = conditions.iter().map(|condition| format!(" --where {condition}")).collect();
        text += &format!("\n{name}{conditions}\n{}", fields(facts(description)));
    }
    text
}

pub fn dataset(DatasetDescription { name, uri, description, holders, .. }: &DatasetDescription) -> String {
    let variable = description.variable.iter().map(|name| ("variable", name.clone()));
    let row = |holder: &Holder| {
        let range = holder.range.iter().map(|(dim, [first, last])| format!("{dim} {}", span(first, last)));
        let known = |text: String| if holder.problem.is_some() { "-".into() } else { text };
        [
            holder.site.clone(),
            holder.server.clone(),
            known(holder.pieces.to_string()),
            known(holder.replicas.to_string()),
            known(text::bytes(holder.bytes)),
            known(range.collect::<Vec<_>>().join(", ")),
        ]
    };
    let mut text = format!("{name}  {uri}\n{}\n", fields(variable.chain(facts(description))));
    text += &show::table(["SITE", "SERVER", "PIECES", "REPLICAS", "SIZE", "RANGE"], holders.iter().map(row));
    for Holder { server, held_back, changed, vanished, problem, .. } in holders {
        let [held_back, changed] =
            [held_back, changed].map(|files| files.iter().map(|held| format!("{}: {}", held.file, held.reason)));
        let troubles = some("held back", held_back)
            .chain(some("changed", changed))
            .chain(some("vanished", vanished.iter().cloned()))
            .chain(some("problem", problem.iter().cloned()));
        let troubles = fields(troubles);
        if !troubles.is_empty() {
            text += &format!("\nat {server}\n{troubles}");
        }
    }
    text
}

fn facts(description: &Description) -> impl Iterator<Item = (&'static str, String)> {
    let Description { format, kind, units, dims, time, columns, cut, pieces, bytes, replicas, .. } = description;
    let dims: Vec<String> = dims.iter().map(|(dim, len)| format!("{dim}: {len}")).collect();
    let columns: Vec<String> = columns.iter().map(|(name, cells)| format!("{name} ({cells})")).collect();
    let time = time.as_ref().map(|time| format!("{}, {} calendar", span(&time.first, &time.last), time.calendar));
    let is_unfitted = description.problem.is_some() && cut.is_empty() && *pieces > 1 && !dims.is_empty();
    let along = if cut.is_empty() { String::new() } else { format!(" along {}", cut.join(" and ")) };
    let copies = if *replicas == 0 { String::new() } else { format!(", and {}", text::count(*replicas, "replica")) };
    let facts = [
        ("format", format.clone()),
        ("kind", kind.clone()),
        ("units", units.clone().unwrap_or_default()),
        ("dimensions", dims.join(", ") + if is_unfitted { " in the first file" } else { "" }),
        ("time", time.unwrap_or_default()),
        ("columns", columns.join(", ")),
        ("cut", if *pieces == 0 { String::new() } else { text::count(*pieces, "piece") + &along + &copies }),
        ("size", if *pieces == 0 { String::new() } else { text::bytes(*bytes) }),
    ];
    let warnings = description.warnings.iter().map(|warning| ("warning", warning.clone()));
    let problem = description.problem.iter().map(|problem| ("problem", problem.clone()));
    facts.into_iter().filter(|(_, fact)| !fact.is_empty()).chain(warnings).chain(problem)
}

fn span(first: &str, last: &str) -> String {
    if first == last { first.into() } else { format!("{first} to {last}") }
}

fn some(label: &str, lines: impl ExactSizeIterator<Item = String>) -> impl Iterator<Item = (&str, String)> {
    let more = lines.len().checked_sub(FILES_SHOWN_MAX).filter(|&more| more > 0).map(|more| format!("and {more} more"));
    lines.take(FILES_SHOWN_MAX).chain(more).map(move |line| (label, line))
}

fn fields<'a>(fields: impl Iterator<Item = (&'a str, String)>) -> String {
    fields.map(|(label, text)| format!("  {label:12}{}\n", text.replace('\n', "\n            "))).collect()
}
