//! `dunlin check`: runs a workflow on several cuts of a sample, and finds where the answers part.

mod compare;
mod cuts;
mod sample;

use std::path::Path;

use dunlin_common::api::{Ordered, Publication, Submission};
use dunlin_common::options::{FileOptions, Holds};
use dunlin_common::{Error, Result, RunId, Value, text};
use dunlin_processor::Trace;
use serde::Serialize;

use self::compare::{Difference, difference};
use self::cuts::Cutting;
use self::sample::Sample;
use crate::cli::Work;
use crate::home::Home;
use crate::local::Local;
use crate::show;

/// Two pieces show a mean of means, three a body that is not associative.
const PIECES: [usize; 3] = [2, 3, 7];

#[derive(Serialize)]
struct Report {
    /// Whether the answer is the same for every cut along the dimensions that the data is cut along.
    independent: bool,
    sample: Ordered<String>,
    cuts: Vec<String>,
    /// The construct at fault.
    place: Option<String>,
    error: Option<String>,
    warnings: Vec<String>,
}

struct Trial {
    /// `in 3 pieces along time`
    cut: String,
    outputs: Result<Value>,
    traces: Vec<Trace>,
}

pub fn check(home: &Home, work: &Work, json: bool) -> Result<()> {
    let submission = super::run::submission(work)?;
    let (samples, folder) = (sample::take(home, &submission, &work.reading)?, tempfile::tempdir()?);
    let mut trials = 0..;
    let mut trial = |cutting: &Cutting| {
        attempt(&submission, &samples, cutting, &folder.path().join(trials.next().unwrap_or(0).to_string()))
    };
    let whole = trial(&Cutting::WHOLE)?;
    whole.outputs.as_ref().map_err(|error| Error::invalid(format!("on a sample in one piece: {error}")))?;

    let (likely, others) = sample::dimensions(&samples);
    let mut ways: Vec<Vec<String>> = likely.iter().map(|dim| vec![dim.clone()]).collect();
    ways.extend((likely.len() > 1).then(|| likely[..2].to_vec()));
    let (mut cuts, mut fault, mut warnings) = (vec![whole.cut.clone()], None, Vec::new());
    for cutting in ways.iter().flat_map(|dims| PIECES.map(|pieces| Cutting { dims: dims.clone(), pieces })) {
        let cut = trial(&cutting)?;
        cuts.push(cut.cut.clone());
        // A later trial has more pieces, so it explains better.
        fault = diagnose(&whole, &cut).or(fault);
    }
    for dim in others.into_iter().filter(|_| fault.is_none()) {
        let found = diagnose(&whole, &trial(&Cutting { dims: vec![dim.clone()], pieces: 3 })?);
        warnings.extend(found.map(|(_, error)| format!("were the data ever cut along `{dim}`: {error}")));
    }
    cuts.dedup();
    let sample = samples.iter().map(|sample| (sample.argument.clone(), sample.value.describe())).collect();
    let (place, error) = fault.unzip();
    let report = Report {
        independent: error.is_none(),
        sample,
        cuts,
        place: place.flatten(),
        error: error.as_ref().map(Error::to_string),
        warnings,
    };
    show::warn(&report.warnings);
    show::report(json, &report, |report| match report.independent {
        true => format!(
            "the answer is the same for {} of a sample: {}",
            text::count(report.cuts.len(), "cut"),
            report.cuts.join("; ")
        ),
        false => String::new(),
    })?;
    error.map_or(Ok(()), Err)
}

fn attempt(submission: &Submission, samples: &[Sample], cutting: &Cutting, folder: &Path) -> Result<Trial> {
    let ((local, traces), mut pieces) = (Local::tracing()?, 1);
    let mut submission = Submission { select: Vec::new(), ..submission.clone() };
    std::fs::create_dir(folder)?;
    for (index, sample) in samples.iter().enumerate() {
        let (name, own) = (format!("argument{index}"), folder.join(index.to_string()));
        let cutting = if sample.is_distributed { cutting.clone() } else { Cutting::WHOLE };
        pieces = pieces.max(cutting.write(&sample.value, &own)?);
        let holds = if let Value::Set(_) = sample.value { Holds::Set } else { Holds::Array };
        let (files, options) =
            (format!("{}/*.nc#sample", own.display()), FileOptions { holds, ..FileOptions::default() });
        submission.arguments[&sample.argument] =
            local.publish(Publication { name, files, options, ..Publication::default() })?;
    }
    let run = local.run(RunId::new_v4(), submission)?;
    let output = |(name, output): (String, dunlin_common::api::Output)| Ok((name, local.output(&output.uri.parse()?)?));
    let outputs = match run.error {
        Some(error) => Err(Error::invalid(error)),
        None => run.outputs.into_iter().map(output).collect::<Result<_>>().map(Value::Record),
    };
    let cut = if pieces == 1 {
        "in one piece".into()
    } else {
        format!("in {pieces} pieces along {}", cutting.dims.join(" and "))
    };
    let traces = std::mem::take(&mut *traces.lock());
    Ok(Trial { cut, outputs, traces })
}

/// The construct at fault, if one can be found, and what is wrong.
fn diagnose(whole: &Trial, cut: &Trial) -> Option<(Option<String>, Error)> {
    let Difference { field, values: [one, many], .. } = match (&whole.outputs, &cut.outputs) {
        (Ok(ours), Ok(theirs)) => difference(ours, theirs)?,
        (_, failed) => {
            let message = format!("the answer depends on the cut: {} it fails: {}", cut.cut, failed.as_ref().err()?);
            return Some((None, Error::invalid(message)));
        }
    };
    let message = format!("the answer depends on the cut: `{field}` is {one} {}, but {many} {}", whole.cut, cut.cut);
    let parts = |trace: &&Trace| {
        let before = whole.traces.iter().find(|other| other.stage == trace.stage);
        // A map that reduces its pieces has as many values as there are pieces, as it should.
        let found = before.and_then(|before| difference(&before.value, &trace.value));
        found.is_some_and(|found| trace.construct != "map" || !found.is_of_shape)
    };
    // A standard workflow's partial results may differ, though its answer does not.
    let first = cut.traces.iter().filter(parts).min_by_key(|trace| (trace.place.starts_with("std/"), &trace.stage));
    let Some(trace) = first else {
        let remedy = "combine the pieces' values with `tree` or a fold before they are returned or gathered";
        return Some((None, Error::invalid(message).remedy(remedy)));
    };
    let remedy = match (&trace.regrouped, trace.construct) {
        (Some([left, right]), _) if difference(left, right).is_some() => {
            "this `tree`'s body is not associative: grouping the same pieces otherwise changes its result. For a mean, carry a sum and a count, and divide at the end".into()
        }
        (_, "map") => "this `map` takes from each piece something that should come from all the data, such as its mean: reduce that with `tree` first, and pair it with the data".into(),
        (_, construct) => format!("this `{construct}` is the first to differ: what it makes of two pieces' values is not the value of both as one piece, as with a mean of means. Carry a sum and a count, and divide at the end"),
    };
    Some((Some(trace.place.clone()), Error::invalid(message).at_place(&trace.place).remedy(remedy)))
}
