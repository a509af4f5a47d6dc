//! Takes a small sample of a workflow's data, by a run like any other.

use std::time::Duration;

use dunlin_common::api::{DataPreview, Publication, Submission};
use dunlin_common::options::{FileOptions, Holds};
use dunlin_common::program::Type;
use dunlin_common::select::Condition;
use dunlin_common::{Error, Result, RunId, Value};

use crate::cli::Reading;
use crate::commands::run::{Venue, venue};
use crate::home::Home;
use crate::local::Local;

const SAMPLE_VALUES: usize = 200_000;

/// What is kept of a dimension other than time, once there is too much.
const THINNED_ENTRIES: usize = 12;

/// Workflows work along these, or refer to their entries by number, so they are thinned last.
const LEADING: [&str; 3] = ["time", "row", "dim_0"];
const COLUMNS: [&str; 2] = ["column", "dim_1"];

pub struct Sample {
    pub argument: String,
    pub value: Value,
    pub is_distributed: bool,
    /// The dimensions along which the data itself is cut.
    cut: Vec<String>,
}

pub fn take(home: &Home, submission: &Submission, reading: &Reading) -> Result<Vec<Sample>> {
    let mut submission = submission.clone();
    let venue = venue(home, &mut submission, reading)?;
    let (submission, preview) = match &venue {
        Venue::Server(client) => (&submission, client.plan(&submission)?),
        Venue::Local(local, published) => (&**published, local.plan(published)?),
    };
    let params = dunlin_language::signature(&dunlin_coordinator::workflow_source(submission)?)?.params;
    let is_distributed =
        |data: &DataPreview| params.iter().any(|param| param.name == data.argument && param.kind.stays_distributed());
    if !preview.data.iter().any(is_distributed) {
        return Err(Error::invalid("the workflow is given no distributed data, so there is nothing to cut")
            .remedy(format!("give data to a parameter of type `{}`", Type::Distributed)));
    }
    let each =
        |form: fn(&str) -> String| preview.data.iter().map(|data| form(&data.argument)).collect::<Vec<_>>().join(", ");
    let (heading, body) = (each(|name| format!("{name}: distributed")), each(|name| format!("{name}: gather({name})")));
    let sampling = Submission {
        workflow: "sample.flow".into(),
        text: Some(format!("workflow sample({heading}) {{ return ({body}) }}")),
        arguments: preview
            .data
            .iter()
            .map(|data| (data.argument.clone(), submission.arguments[&data.argument].clone()))
            .collect(),
        select: submission.select.iter().cloned().chain(thinning(&preview.data)).collect(),
        ..Submission::default()
    };
    let values = fetch(&venue, sampling)?;
    let sample = |(data, value): (&DataPreview, Value)| Sample {
        argument: data.argument.clone(),
        value,
        is_distributed: is_distributed(data),
        cut: data.cut.clone(),
    };
    Ok(preview.data.iter().zip(values).map(sample).collect())
}

/// Space is thinned evenly, so that no mask covers the whole sample. Time is cut short, so that few files are read.
fn thinning(data: &[DataPreview]) -> Vec<Condition> {
    let size = |dims: &[(&String, usize)]| dims.iter().map(|(_, len)| *len).fold(1, usize::saturating_mul);
    let all = data.iter().map(|data| data.dims.iter().map(|(dim, &len)| (dim, len)).collect::<Vec<_>>());
    let mut dims = all.max_by_key(|dims| size(dims)).unwrap_or_default();
    let stage = |dim: &str| usize::from(LEADING.contains(&dim)) + 2 * usize::from(COLUMNS.contains(&dim));
    dims.sort_by_key(|&(dim, len)| (stage(dim), usize::MAX - len));
    let mut conditions = Vec::new();
    for at in 0..dims.len() {
        let (dim, len) = dims[at];
        let kept = (SAMPLE_VALUES / (size(&dims) / len.max(1)).max(1)).max(THINNED_ENTRIES);
        if kept < len && dim != "piece" {
            let spread =
                || (0..kept).map(|nth| ((2 * nth + 1) * len / (2 * kept)).to_string()).collect::<Vec<_>>().join(",");
            let positions = if stage(dim) == 0 && kept < 1000 { spread() } else { format!("..{}", kept - 1) };
            conditions.push(Condition { name: dim.clone(), wanted: format!("@{positions}") });
            dims[at].1 = kept;
        }
    }
    conditions
}

/// The outputs of a run, in order. A server's come as files, and are read as any file is.
fn fetch(venue: &Venue, submission: Submission) -> Result<Vec<Value>> {
    let id = RunId::new_v4();
    let mut run = match venue {
        Venue::Local(local, _) => local.run(id, submission.clone())?,
        Venue::Server(client) => client.submit(id, &submission, Duration::ZERO)?,
    };
    while let (Venue::Server(client), false) = (venue, run.state.has_ended()) {
        run = client.status(id, Duration::from_secs(10))?;
    }
    if run.outputs.is_empty() {
        return Err(Error::invalid(format!(
            "no sample could be taken: {}",
            run.error.unwrap_or(run.state.to_string())
        )));
    }
    let client = match venue {
        Venue::Local(local, _) => {
            return run.outputs.values().map(|output| local.output(&output.uri.parse()?)).collect();
        }
        Venue::Server(client) => client,
    };
    let (local, mut copy) = (Local::start()?, Submission { select: Vec::new(), ..submission });
    let folder = tempfile::tempdir()?;
    for (index, (name, output)) in run.outputs.iter().enumerate() {
        let path = folder.path().join(format!("{index}.nc"));
        client.download(&output.uri, "nc", &mut std::fs::File::create(&path)?)?;
        let holds =
            if let dunlin_common::api::Content::Set { .. } = output.content { Holds::Set } else { Holds::Array };
        let (files, options) = (format!("{}#{name}", path.display()), FileOptions { holds, ..FileOptions::default() });
        copy.arguments[name] = local.publish(Publication {
            name: format!("argument{index}"),
            files,
            options,
            ..Publication::default()
        })?;
    }
    fetch(&Venue::Local(local, copy.clone().into()), copy)
}

/// The dimensions along which the data is cut or is likely to be, and its others.
pub fn dimensions(samples: &[Sample]) -> (Vec<String>, Vec<String>) {
    let (mut likely, mut others) = (Vec::new(), Vec::new());
    for sample in samples.iter().filter(|sample| sample.is_distributed) {
        let dims = sample.value.array().map_or_else(|_| vec!["member".into()], |array| array.grid().dims.clone());
        let is_usual = |dim: &&String| LEADING.contains(&dim.as_str());
        let usual =
            dims.iter().find(is_usual).or(dims.first()).filter(|_| !sample.cut.iter().any(|dim| dims.contains(dim)));
        for dim in &dims {
            let list = if sample.cut.contains(dim) || usual == Some(dim) { &mut likely } else { &mut others };
            if !list.contains(dim) && (sample.cut.contains(dim) || !COLUMNS.contains(&dim.as_str())) {
                list.push(dim.clone());
            }
        }
    }
    others.retain(|dim| !likely.contains(dim));
    (likely, others)
}
