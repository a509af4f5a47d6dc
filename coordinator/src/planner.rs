//! Fits a workflow to the data as it is cut today.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use dunlin_common::api::Submission;
use dunlin_common::history::{FILES_NAMED_MAX, History, pieces_of};
use dunlin_common::ids::{DataId, DataUri};
use dunlin_common::options::Holds;
use dunlin_common::outcome::Edition;
use dunlin_common::packed::Packed;
use dunlin_common::plan::{self, Argument, PartRef, Plan};
use dunlin_common::program::Type;
use dunlin_common::select::Condition;
use dunlin_common::services::{Function, Services};
use dunlin_common::task::with_head_start;
use dunlin_common::transport::Member;
use dunlin_common::{Error, Result, RunId, ServerId, Value, naming, text};
use dunlin_language::{Param, Source};
use futures::FutureExt;
use futures::future::join_all;

use crate::catalogue::{Catalogue, Coverage};
use crate::commute::commutative_bodies;
use crate::fit::Fitted;
use crate::placement::{self, Placement};

pub struct Planned {
    pub plan: Arc<Plan>,
    /// For each holder, its usual processor.
    pub usual: Vec<Member>,
    /// For each holder: its pieces in words, and the most that its usual processor lets one run take out of its site.
    pub holdings: Vec<String>,
    pub export_bytes_max: Vec<u64>,
    /// For each holder: the shortest name that means its usual site alone.
    pub site_labels: Vec<String>,
    /// As the program's functions.
    pub cellwise: Vec<bool>,
    pub user_site: ServerId,
    pub file_bytes: u64,
    pub warnings: Vec<String>,
}

/// What is to be planned, and the parts of the plan that do not depend on the data.
pub struct Order<'a> {
    pub user: &'a str,
    pub run: RunId,
    pub submission: &'a Submission,
    pub edition: Edition,
    pub coordinators: Vec<ServerId>,
    pub patience: Duration,
    pub time_limit: Duration,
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

struct Bindings {
    arguments: BTreeMap<String, Argument>,
    sources: Vec<Arc<Fitted>>,
    coverage: Coverage,
}

pub async fn plan(catalogue: &Catalogue, order: Order<'_>) -> Result<Planned> {
    let Order { user, run, submission, edition, coordinators, patience, time_limit } = order;
    let source = workflow_source(submission)?;
    let params = dunlin_language::signature(&source).map(|signature| signature.params).unwrap_or_default();
    let describe = |processor: Member| async move { catalogue.services(&processor, user).await }.boxed().shared();
    let likely = catalogue.likely_processors(user, submission.arguments.values());
    let mut asked: BTreeMap<_, _> = likely.into_iter().map(|one| (one.id, describe(one))).collect();
    let early: Vec<_> = asked.values().cloned().collect();
    let bindings = with_head_start(bind(catalogue, user, &params, submission), join_all(early)).await;
    let (me, members) = (catalogue.transport.me(), catalogue.transport.members());
    // Mistakes in the workflow are shown first, whatever is wrong with its data.
    let fitted = bindings.as_ref().map_or(&[][..], |bindings| &bindings.sources);
    let given: Vec<&str> = submission.arguments.keys().map(String::as_str).collect();
    let (mut unfit, mut gathers) = (BTreeMap::new(), false);
    // A processor that cannot take part matters only where no other has its pieces.
    let (Placement { sources, holders, processors }, documents, program, used) = loop {
        let placed = placement::place(fitted.iter().map(|fitted| &fitted.source), &me, &members, &unfit, gathers);
        let placed = placed.map_err(|error| bindings.as_ref().err().cloned().unwrap_or(error))?;
        let (known, mut documents) = (unfit.len(), BTreeMap::new());
        let ask = |one: &Member| asked.entry(one.id).or_insert_with(|| describe(one.clone())).clone();
        let answers = join_all(placed.processors.iter().map(ask).collect::<Vec<_>>()).await;
        for (Member { id, .. }, answer) in placed.processors.iter().zip(answers) {
            answer.map_or_else(|error| _ = unfit.insert(*id, error), |services| _ = documents.insert(*id, services));
        }
        if unfit.len() > known {
            continue;
        }
        let all = documents.values().flat_map(|services| &services.functions);
        let offered: BTreeMap<String, &Function> = all.map(|function| (function.full_name(), function)).collect();
        let program =
            dunlin_language::compile(&source, &given, &offered.values().copied().cloned().collect::<Vec<_>>())?;
        if !gathers && program.gathers() {
            gathers = true;
            continue;
        }
        let used: Vec<Function> = program.functions.iter().map(|name| offered[name].clone()).collect();
        let lacks = |one: &Member| check_offers(one, &documents[&one.id], &used).err().map(|error| (one.id, error));
        unfit.extend(placed.processors.iter().filter_map(lacks));
        if unfit.len() == known {
            break (placed, documents, program, used);
        }
    };
    let Bindings { mut arguments, sources: fitted, mut coverage } = bindings?;
    let holdings = describe_holdings(&sources, holders.len(), &coverage, &members);
    coverage.missing.dedup();

    let usual: Vec<Member> = holders
        .iter()
        .filter_map(|servers| processors.iter().find(|member| member.id == servers[0]))
        .cloned()
        .collect();
    let line = submission.history(format_args!("{:.3}", jiff::Timestamp::now()), run);
    let plan = Plan {
        run,
        edition,
        history: History { line, missing: coverage.missing },
        processors: processors.iter().map(|processor| processor.id).collect(),
        holders,
        coordinators,
        patience,
        time_limit,
        is_published: submission.publish.is_some(),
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
        holdings,
        export_bytes_max: usual.iter().map(|processor| documents[&processor.id].export_bytes_max).collect(),
        site_labels: usual.iter().map(|processor| naming::site_label(&members, processor.site)).collect(),
        usual,
        cellwise: used.iter().map(|function| function.cellwise).collect(),
        user_site: me.site,
        file_bytes: fitted.iter().flat_map(|fitted| &fitted.piece_bytes).sum(),
        warnings: coverage.warnings,
    })
}

/// Each holder's pieces, for saying what is lacking if it cannot be reached.
fn describe_holdings(
    sources: &[Arc<plan::Source>],
    holders: usize,
    coverage: &Coverage,
    members: &[Member],
) -> Vec<String> {
    let mut words = vec![Vec::new(); holders];
    for source in sources {
        let listing = |part: &PartRef| coverage.listings.get(&(source.dataset.clone(), part.server));
        let listings: Vec<_> = source.parts.iter().map(listing).collect();
        let mut shares = vec![(0, Vec::new()); holders];
        for range in &source.ranges {
            let (pieces, files) = &mut shares[range.holder];
            let all = listings[range.part].map_or(&[][..], |listing| &listing.pieces[range.pieces.clone()]);
            files.extend(all.iter().take(FILES_NAMED_MAX - files.len()).map(|piece| piece.file.clone()));
            *pieces += range.pieces.len();
        }
        let data = naming::dataset_label(members, &source.dataset);
        for (words, (pieces, files)) in words.iter_mut().zip(shares).filter(|(_, (pieces, _))| *pieces > 0) {
            words.push(pieces_of(&data, pieces, &files));
        }
    }
    words.into_iter().map(|words| words.join("; ")).collect()
}

async fn bind(catalogue: &Catalogue, user: &str, params: &[Param], submission: &Submission) -> Result<Bindings> {
    let mut bindings =
        Bindings { arguments: BTreeMap::new(), sources: Vec::new(), coverage: catalogue.coverage(submission)? };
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
            let (value, history) = catalogue.output(user, &uri).await?;
            bindings.coverage.missing.extend(history.missing);
            Argument::Value(Packed::new(&value, &[])?)
        } else {
            let fitted = catalogue.resolve(text, user, &mut bindings.coverage).await?;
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
    bindings.coverage.warnings.dedup();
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
fn check_offers(processor: &Member, services: &Services, used: &[Function]) -> Result<()> {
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
