//! Checks workflows and lowers them to operations, in one walk of the syntax tree.
//!
//! A mistake is noted and the walk goes on with `Val::ERROR`. Only a limit stops it.

mod arguments;
mod call;
mod control;
mod expression;
mod pieces;
mod rework;
mod statement;

use std::collections::BTreeMap;
use std::ops::Range;

use dunlin_common::program::{NESTING_MAX, OpKind, Program, Type};
use dunlin_common::services::Function;
use dunlin_common::text;

use crate::builder::{Builder, Id};
use crate::mistake::Mistake;
use crate::scope::{Binding, Scope, Val, Wall};
use crate::syntax::{File, Param, Span, Workflow};
use crate::types::Ty;
use statement::Ending;

/// In one workflow with all its calls inlined. The program goes to each processor in one message.
const OPERATIONS_MAX: usize = 50_000;
/// Expressions, blocks and calls inside one another, through all workflows. It bounds the recursion.
const DEPTH_MAX: usize = 200;
/// Bounds the time spent on a file, since calls and loops are walked more than once. A step is
/// about one expression.
const STEPS_MAX: usize = 500_000;

/// The error is a limit that was passed.
type Checked<T> = Result<T, Box<Mistake>>;

/// Checks each workflow of `file`, whose syntax has `mistakes`, then lowers the first.
pub fn program(
    file: &File,
    mistakes: Vec<Mistake>,
    given: &[&str],
    functions: &[Function],
) -> Result<Program, Vec<Mistake>> {
    let Some(first) = file.workflows.first() else { return Err(mistakes) };
    let mut checker = Checker {
        // Reversed, so that the first of two with one name is the one kept.
        functions: functions.iter().rev().map(|function| ((&*function.namespace, &*function.name), function)).collect(),
        workflows: file.workflows.iter().rev().map(|workflow| (&*workflow.name.text, workflow)).collect(),
        stack: vec![Visit { file, workflow: first, call: None }],
        recursive: Vec::new(),
        scope: Scope::default(),
        builder: Builder::default(),
        mistakes,
        depth: 0,
        steps: 0,
    };
    match checker.file(file, given) {
        Ok(Some(program)) => return Ok(program),
        Ok(None) => {}
        // Explaining mistakes takes steps too, so running out of them may be only an echo.
        Err(_) if checker.steps > STEPS_MAX && !checker.mistakes.is_empty() => {}
        Err(limit) => checker.mistakes.push(*limit),
    }
    Err(checker.mistakes)
}

/// A workflow that is being walked.
#[derive(Clone, Copy)]
struct Visit<'a> {
    file: &'a File,
    workflow: &'a Workflow,
    /// Where the one before it on the stack calls it.
    call: Option<Span>,
}

struct Checker<'a> {
    /// By namespace and name.
    functions: BTreeMap<(&'a str, &'a str), &'a Function>,
    /// Those of the user's file.
    workflows: BTreeMap<&'a str, &'a Workflow>,
    /// Never empty. The first is in the user's file.
    stack: Vec<Visit<'a>>,
    /// The workflows in the cycles of calls that were reported.
    recursive: Vec<&'a Workflow>,
    scope: Scope,
    builder: Builder,
    mistakes: Vec<Mistake>,
    depth: usize,
    steps: usize,
}

impl<'a> Checker<'a> {
    fn file(&mut self, file: &'a File, given: &[&str]) -> Checked<Option<Program>> {
        let first = &file.workflows[0];
        // With the syntax wrong, the caller had no signature to go by.
        if self.mistakes.is_empty() {
            self.given(first, given);
        }
        for workflow in file.workflows.iter().filter(|workflow| workflow.body.is_some()) {
            self.alone(workflow)?;
        }
        if !self.mistakes.is_empty() {
            return Ok(None);
        }

        let is_given = |param: &&Param| given.contains(&&*param.name.text);
        let inputs: Vec<(String, Type)> = first
            .params
            .iter()
            .filter(is_given)
            .filter_map(|param| Some((param.name.text.to_string(), param.kind?)))
            .collect();
        let mut ids = self.start(first, inputs.len());
        let args = first.params.iter().map(|param| {
            let input = if is_given(&param) { ids.next() } else { None };
            input.map(|id| Val::new(id, declared(param)))
        });
        let result = self.workflow(first, args.collect())?;
        let builder = std::mem::take(&mut self.builder);
        Ok(self.mistakes.is_empty().then(|| builder.finish(&first.name.text, inputs, result.id)))
    }

    /// Compares the names of a run's arguments with the parameters.
    fn given(&mut self, workflow: &Workflow, given: &[&str]) {
        let title = &workflow.name.text;
        let names: Vec<&str> = workflow.params.iter().map(|param| &*param.name.text).collect();
        let mut meant = Vec::new();
        for unknown in given.iter().filter(|name| !names.contains(name)) {
            let help = text::choose_from(unknown, "parameters", &names);
            self.report(workflow.name.span, format!("`{title}` has no parameter `{unknown}`"), help);
            meant.extend(text::closest(unknown, names.iter().copied()));
        }
        for (param, name) in workflow.params.iter().zip(names) {
            if param.default.is_none() && !given.contains(&name) && !meant.contains(&name) {
                let value = if param.kind.is_some_and(Type::is_data) { "DATA" } else { "VALUE" };
                let help = format!("add `{name}={value}` to the run's arguments");
                self.report(param.name.span, format!("`{title}` needs the argument `{name}`"), help);
            }
        }
    }

    /// Begins a new program, and gives its inputs.
    fn start(&mut self, workflow: &'a Workflow, inputs: usize) -> Range<Id> {
        self.stack[0].workflow = workflow;
        self.builder = Builder::default();
        self.builder.open(inputs)
    }

    /// Checks a workflow and all its defaults, knowing nothing of any caller.
    fn alone(&mut self, workflow: &'a Workflow) -> Checked<()> {
        let ids = self.start(workflow, workflow.params.len());
        self.scope.push(Wall::None);
        let mut args = Vec::new();
        for (param, id) in workflow.params.iter().zip(ids) {
            self.default(param)?;
            let value = Val::new(id, declared(param));
            self.scope.set(&param.name.text, Binding::Value(value.clone(), param.name.span));
            args.push(Some(value));
        }
        self.scope.pop();
        self.workflow(workflow, args).map(drop)
    }

    /// Lowers a workflow into the open block. Absent arguments take their defaults.
    fn workflow(&mut self, workflow: &'a Workflow, args: Vec<Option<Val>>) -> Checked<Val> {
        let Some(body) = &workflow.body else { return Ok(Val::ERROR) };
        let callers = std::mem::take(&mut self.scope);
        self.scope.push(Wall::None);
        for (param, arg) in workflow.params.iter().zip(args) {
            let value = arg.map_or_else(|| self.default(param), Ok)?;
            self.scope.set(&param.name.text, Binding::Value(value, param.name.span));
        }
        let result = self.block(body, Ending::Return)?;
        self.scope = callers;
        Ok(result.0)
    }

    fn default(&mut self, param: &'a Param) -> Checked<Val> {
        let Some(default) = &param.default else { return Ok(Val::ERROR) };
        let value = self.expression(default)?;
        Ok(self.pass(value, default.span, param, "the parameter"))
    }

    fn here(&self) -> Visit<'a> {
        self.stack[self.stack.len() - 1]
    }

    fn text(&self, span: Span) -> &'a str {
        &self.here().file.text[span.range()]
    }

    /// The source at `span` if it is short enough to be repeated in a hint, else `fallback`.
    fn quote(&self, span: Span, fallback: &'a str) -> &'a str {
        let text = self.text(span);
        if text.len() <= 40 && !text.contains(['\n', '{']) { text } else { fallback }
    }

    /// Places a mistake in the user's file: one inside a standard workflow is the fault of its call.
    fn mistake(&self, span: Span, message: String, help: String) -> Mistake {
        let own = self.stack.iter().take_while(|visit| std::ptr::eq(visit.file, self.stack[0].file)).count();
        let call = self.stack[own - 1].call;
        match self.stack.get(own) {
            Some(&Visit { workflow, call: Some(span), .. }) => {
                Mistake { span, message: format!("in `std.{}`, {message}", workflow.name.text), help, call }
            }
            _ => Mistake { span, message, help, call },
        }
    }

    fn report(&mut self, span: Span, message: impl Into<String>, help: impl Into<String>) -> Val {
        let mistake = self.mistake(span, message.into(), help.into());
        self.steps += (mistake.message.len() + mistake.help.len()) / 16;
        self.mistakes.push(mistake);
        Val::ERROR
    }

    /// The remedy for a name that is not among `candidates`. Each of them is compared with it.
    fn choose(&mut self, wanted: &str, things: &str, candidates: &[impl AsRef<str>]) -> String {
        self.steps += candidates.iter().map(|name| name.as_ref().len()).sum::<usize>();
        text::choose_from(wanted, things, candidates)
    }

    /// Takes one step deeper, within the limits.
    fn nested<T>(&mut self, span: Span, walk: impl FnOnce(&mut Self) -> Checked<T>) -> Checked<T> {
        self.steps += 1;
        self.depth += 1;
        self.within_limits(span)?;
        let walked = walk(self)?;
        self.depth -= 1;
        self.within_limits(span)?;
        Ok(walked)
    }

    fn within_limits(&self, span: Span) -> Checked<()> {
        const FLATTEN: &str = "move the inner parts out, and assign them to variables";
        const SHRINK: &str = "each call of a workflow is a copy of it; repeat with `while` instead";
        let whole = self.stack[0].workflow.name.span;
        let mistake = if self.depth > DEPTH_MAX {
            let message = format!("expressions, blocks and calls of workflows are nested more than {DEPTH_MAX} deep");
            self.mistake(span, message, FLATTEN.into())
        } else if self.builder.nesting() > NESTING_MAX + 1 {
            let message = format!("blocks are nested more than {NESTING_MAX} deep, counting each `else if`");
            self.mistake(span, message, FLATTEN.into())
        } else if self.builder.operations() > OPERATIONS_MAX {
            Mistake::new(whole, format!("this workflow has more than {OPERATIONS_MAX} operations"), SHRINK)
        } else if self.steps > STEPS_MAX {
            Mistake::new(whole, format!("checking this file takes more than {STEPS_MAX} steps"), SHRINK)
        } else {
            return Ok(());
        };
        Err(Box::new(mistake))
    }

    fn emit_many(&mut self, kind: OpKind, width: usize, span: Span) -> Range<Id> {
        self.steps += width;
        self.builder.emit(kind, width, &self.here().file.name, span)
    }

    fn emit(&mut self, kind: OpKind, ty: Ty, span: Span) -> Val {
        Val::new(self.emit_many(kind, 1, span).start, ty)
    }
}

fn declared(param: &Param) -> Ty {
    param.kind.map_or(Ty::Error, Ty::from)
}
