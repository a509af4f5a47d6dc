//! Fits a workflow to the data as it is cut today.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dunlin_common::api::Submission;
use dunlin_common::ids::{DataId, DataUri};
use dunlin_common::options::Holds;
use dunlin_common::packed::Packed;
use dunlin_common::plan::{Argument, Plan};
use dunlin_common::program::Type;
use dunlin_common::select::Condition;
use dunlin_common::services::{Function, Services};
use dunlin_common::transport::Member;
use dunlin_common::{Error, Result, RunId, ServerId, Value, naming, text};
use dunlin_language::{Param, Source};
use futures::future::try_join_all;

use crate::catalogue::Catalogue;
use crate::commute::commutative_bodies;
use crate::fit::Fitted;
use crate::placement;

pub struct Planned {
    pub plan: Arc<Plan>,
    /// As `plan.processors`.
    pub processors: Vec<Member>,
    /// As `processors`: the most that each lets one run take out of its site.
    pub export_bytes_max: Vec<u64>,
    /// As the program's functions.
    pub cellwise: Vec<bool>,
    pub user_site: ServerId,
    /// As `processors`: the shortest name that means each one's site alone.
    pub site_labels: Vec<String>,
    pub file_bytes: u64,
    pub warnings: Vec<String>,
}

impl Planned {
    pub fn pieces(&self) -> usize {
        self.plan.sources.iter().map(|source| source.pieces()).sum()
    }

    pub fn sites(&self) -> Vec<String> {
        let mut sites = self.site_labels.clone();
        sites.sort_unstable();
        sites.dedup();
        sites
    }
}

/// The text of the workflow that a submission means.
pub fn workflow_source(submission: &Submission) -> Result<Source> {
    let name = &submission.workflow;
    if let Some(text) = &submission.text {
        return Ok(Source { name: name.clone(), text: text.clone() });
    }
    dunlin_language::standard(name).ok_or_else(|| {
        let standards: Vec<String> = crate::workflows().into_iter().map(|workflow| workflow.name).collect();
        Error::not_found(format!("there is no workflow `{name}`, and no file of that name")).remedy(text::choose_from(
            name,
            "standard workflows",
            &standards,
        ))
    })
}

/// Whether an argument names data. A number can stand for an array, and a word for weights.
pub fn names_data(param: &Param, text: &str) -> bool {
    match param.kind {
        Type::Array => text.parse::<f64>().is_err(),
        Type::Weights => !dunlin_kernels::WEIGHT_WORDS.contains(&text),
        kind => kind.is_data(),
    }
}

#[derive(Default)]
struct Bindings {
    arguments: BTreeMap<String, Argument>,
    sources: Vec<Arc<Fitted>>,
    warnings: Vec<String>,
}

pub async fn plan(catalogue: &Catalogue, user: &str, run: RunId, submission: &Submission) -> Result<Planned> {
    let source = workflow_source(submission)?;
    let params = dunlin_language::signature(&source).map(|signature| signature.params).unwrap_or_default();
    let bindings = bind(catalogue, user, &params, submission).await;
    let (me, members) = (catalogue.transport.me(), catalogue.transport.members());
    // Mistakes in the workflow are shown first, whatever is wrong with its data.
    let fitted = bindings.as_ref().map_or(&[][..], |bindings| &bindings.sources);
    let placed = placement::place(fitted.iter().map(|fitted| &fitted.source), &me, &members);
    let (sources, processors) = placed.map_err(|error| bindings.as_ref().err().cloned().unwrap_or(error))?;
    let documents = try_join_all(processors.iter().map(|processor| catalogue.services(processor, user))).await;
    let documents = documents.map_err(|error| bindings.as_ref().err().cloned().unwrap_or(error))?;
    let offered: BTreeMap<String, &Function> = documents
        .iter()
        .flat_map(|services| &services.functions)
        .map(|function| (function.full_name(), function))
        .collect();
    let given: Vec<&str> = submission.arguments.keys().map(String::as_str).collect();
    let program = dunlin_language::compile(&source, &given, &offered.values().copied().cloned().collect::<Vec<_>>())?;
    let Bindings { mut arguments, sources: fitted, warnings } = bindings?;

    let used: Vec<&Function> = program.functions.iter().map(|name| offered[name]).collect();
    processors.iter().zip(&documents).try_for_each(|(processor, services)| check_offers(processor, services, &used))?;
    let plan = Plan {
        run,
        history: submission.history(format_args!("{:.3}", jiff::Timestamp::now()), run),
        processors: processors.iter().map(|processor| processor.id).collect(),
        commutative: commutative_bodies(
            &program,
            &used.iter().map(|function| function.commutative).collect::<Vec<_>>(),
        ),
        arguments: program.inputs.iter().filter_map(|(name, _)| arguments.remove(name)).collect(),
        sources,
        program,
    };
    Ok(Planned {
        plan: Arc::new(plan),
        export_bytes_max: documents.iter().map(|services| services.export_bytes_max).collect(),
        cellwise: used.iter().map(|function| function.cellwise).collect(),
        user_site: me.site,
        site_labels: processors.iter().map(|processor| naming::site_label(&members, processor.site)).collect(),
        processors,
        file_bytes: fitted.iter().flat_map(|fitted| &fitted.piece_bytes).sum(),
        warnings,
    })
}

async fn bind(catalogue: &Catalogue, user: &str, params: &[Param], submission: &Submission) -> Result<Bindings> {
    let mut bindings = Bindings::default();
    for param in params {
        let Some(text) = submission.arguments.get(&param.name) else { continue };
        let is_whole_output =
            |uri: &DataUri| matches!(uri.id, DataId::Output { .. }) && !param.kind.stays_distributed();
        let output = text.parse().ok().filter(is_whole_output);
        let argument = if !names_data(param, text) {
            let kind = if param.kind == Type::Array { Type::Number } else { param.kind };
            let literal =
                dunlin_language::parse_literal(text, &Param { name: param.name.clone(), kind, default: None })?;
            Argument::Value(Packed::new(&Value::from(&literal), &[])?)
        } else if let Some(uri) = output {
            Argument::Value(Packed::new(&catalogue.output(user, &uri).await?.0, &[])?)
        } else {
            let fitted = catalogue.resolve(text, user, &mut bindings.warnings).await?;
            if param.kind != Type::Distributed
                && fitted.source.holds != if param.kind == Type::Set { Holds::Set } else { Holds::Array }
            {
                return Err(Error::invalid(format!(
                    "`{}` must be of type {}, which `{text}` is not",
                    param.name, param.kind
                ))
                .remedy("`--as set` makes sets of files, and otherwise they are arrays"));
            }
            let known = bindings.sources.iter().position(|other| Arc::ptr_eq(other, &fitted));
            Argument::Source(known.unwrap_or_else(|| {
                bindings.sources.push(fitted);
                bindings.sources.len() - 1
            }))
        };
        bindings.arguments.insert(param.name.clone(), argument);
    }
    submission.select.iter().try_for_each(|condition| select(&mut bindings.sources, condition))?;
    bindings.warnings.dedup();
    Ok(bindings)
}

fn select(sources: &mut [Arc<Fitted>], condition: &Condition) -> Result<()> {
    let mut applies = false;
    for source in &mut *sources {
        if let Some(narrowed) = source.select(condition)? {
            (*source, applies) = (Arc::new(narrowed), true);
        }
    }
    if applies {
        return Ok(());
    }
    let names: BTreeSet<&str> = sources.iter().flat_map(|source| source.selectable()).collect();
    Err(Error::invalid(format!("the data has no `{}` to select by", condition.name)).remedy(text::choose_from(
        &condition.name,
        "coordinates and columns",
        &Vec::from_iter(names),
    )))
}

/// Any step may fall to any of the run's processors, so all must mean the same by a function.
fn check_offers(processor: &Member, services: &Services, used: &[&Function]) -> Result<()> {
    let is_same = |a: &Function, b: &Function| {
        (&a.name, &a.namespace, a.commutative, &a.arguments) == (&b.name, &b.namespace, b.commutative, &b.arguments)
    };
    match used.iter().find(|wanted| !services.functions.iter().any(|function| is_same(function, wanted))) {
        Some(lacking) => Err(Error::not_found(format!("its processor does not offer you `{}`", lacking.signature()))
            .at_site(&processor.site_name)
            .remedy("`dunlin functions` says where each function is offered")),
        None => Ok(()),
    }
}
