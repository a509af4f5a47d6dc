//! Calls of functions and workflows, and the operators that stand for functions.

use std::ptr;
use std::rc::Rc;

use dunlin_common::program::{OpKind, Type};
use dunlin_common::services::{CORE, Function};
use dunlin_common::text;

use super::arguments::{Argument, Wanted};
use super::{Checked, Checker, Visit};
use crate::builder::Id;
use crate::scope::Val;
use crate::standard;
use crate::syntax::{Call, Expr, File, Operator, Span, Workflow};
use crate::types::{Fit, Ty};

/// These are always the functions on one piece, whatever workflows a file has.
const REDUCTIONS: [&str; 6] = ["sum", "mean", "std", "min", "max", "count"];

/// Called like a function, but on a distributed value.
struct Form {
    name: &'static str,
    operation: fn(Id) -> OpKind,
    takes: Type,
    gives: Type,
}

static FORMS: [Form; 3] = [
    Form { name: "gather", operation: OpKind::Gather, takes: Type::Distributed, gives: Type::Any },
    Form { name: "default_dim", operation: OpKind::DefaultDim, takes: Type::Distributed, gives: Type::Text },
    Form { name: "layout", operation: OpKind::Layout, takes: Type::Weights, gives: Type::Any },
];

enum Callee<'a> {
    Function(&'a Function),
    Form(&'static Form),
    Neighbours,
    Workflow(&'a File, &'a Workflow),
}

impl<'a> Checker<'a> {
    pub(super) fn call(&mut self, call: &'a Call) -> Checked<Val> {
        let mut args = Vec::new();
        for (name, expr) in &call.args {
            args.push(Argument { name: name.as_ref(), value: self.expression(expr)?, span: expr.span });
        }
        let after = call.after.as_ref().map(|expr| self.expression(expr)).transpose()?;
        let mark = self.builder.mark();
        let value = match self.resolve(call.namespace.as_ref().map(|name| &*name.text), &call.name.text) {
            Some(Callee::Function(function)) if super::rework::is_distributed_select(function, &args) => {
                self.select(args, call.span())
            }
            Some(Callee::Neighbours) => self.neighbours(args, call.span()),
            Some(Callee::Function(function)) => self.apply(function, args, call.span()),
            Some(Callee::Form(form)) => self.form(form, args, call.span()),
            Some(Callee::Workflow(file, workflow)) => self.inline(file, workflow, args, call.span())?,
            None => self.unknown(call),
        };
        if let Some(after) = after {
            self.builder.delay(mark, after.id);
        }
        Ok(value)
    }

    pub(super) fn prefix(&mut self, operator: Operator, operand: &'a Expr) -> Checked<Val> {
        let value = self.expression(operand)?;
        Ok(self.operate(operator, vec![Argument { name: None, value, span: operand.span }]))
    }

    pub(super) fn chain(&mut self, first: &'a Expr, rest: &'a [(Operator, Expr)]) -> Checked<Val> {
        let mut left = Argument { name: None, value: self.expression(first)?, span: first.span };
        for (operator, expr) in rest {
            let right = Argument { name: None, value: self.expression(expr)?, span: expr.span };
            left = Argument {
                name: None,
                span: left.span.to(right.span),
                value: self.operate(*operator, vec![left, right]),
            };
        }
        Ok(left.value)
    }

    fn operate(&mut self, operator: Operator, args: Vec<Argument>) -> Val {
        if let [left, right] = &args[..]
            && args.iter().all(|arg| matches!(arg.value.ty, Ty::Distributed(_)))
        {
            let (us, vs, symbol) =
                (self.quote(left.span, "us"), self.quote(right.span, "vs"), self.text(operator.span));
            let help = format!("pair their pieces: `map u, v in {us}, {vs} {{ u {symbol} v }}`");
            return self.report(operator.span, format!("`{symbol}` cannot work on two distributed values"), help);
        }
        match self.functions.get(&(CORE, operator.function)) {
            Some(function) => self.apply(function, args, operator.span),
            None => {
                let message =
                    format!("this operator needs the function `{}`, which no processor offers", operator.function);
                self.report(operator.span, message, "see `dunlin functions` for what is on offer")
            }
        }
    }

    pub(super) fn is_callable(&self, name: &str) -> bool {
        self.resolve(None, name).is_some()
    }

    fn resolve(&self, namespace: Option<&str>, name: &str) -> Option<Callee<'a>> {
        let function = |namespace| self.functions.get(&(namespace, name)).map(|&function| Callee::Function(function));
        match namespace {
            Some(standard::NAMESPACE) => standard::parsed(name).map(|file| Callee::Workflow(file, &file.workflows[0])),
            Some(namespace) => function(namespace),
            None if name == super::rework::NEIGHBOURS => Some(Callee::Neighbours),
            None => {
                let built_in = FORMS.iter().find(|form| form.name == name).map(Callee::Form).or_else(|| function(CORE));
                let Visit { file, workflow: caller, .. } = self.here();
                let workflow = match ptr::eq(file, self.stack[0].file) {
                    true => self.workflows.get(name).copied(),
                    false => file.workflows.iter().find(|workflow| &*workflow.name.text == name),
                };
                // A workflow that is named after the function it wraps must still reach that function.
                let yields = |workflow| {
                    built_in.is_some() && (ptr::eq(workflow, caller) || ptr::eq(workflow, &file.workflows[0]))
                };
                workflow
                    .filter(|&workflow| !REDUCTIONS.contains(&name) && !yields(workflow))
                    .map(|workflow| Callee::Workflow(file, workflow))
                    .or(built_in)
            }
        }
    }

    fn unknown(&mut self, call: &Call) -> Val {
        let name = &*call.name.text;
        let Some(namespace) = call.namespace.as_ref().map(|namespace| &*namespace.text) else {
            let help = self.nearest_callable(name);
            return self.report(call.span(), format!("there is no function or workflow `{name}`"), help);
        };
        if namespace == standard::NAMESPACE {
            let help = self.choose(name, "standard workflows", &standard::names());
            return self.report(call.span(), format!("there is no standard workflow `{name}`"), help);
        }
        let siblings: Vec<&str> = self.functions.keys().filter(|key| key.0 == namespace).map(|key| key.1).collect();
        let help = if !siblings.is_empty() {
            self.choose(name, &format!("functions in `{namespace}`"), &siblings)
        } else if self.scope.get(namespace).is_some() {
            format!("values have no methods; write `{name}({namespace}, ...)`")
        } else {
            let mut namespaces: Vec<&str> =
                self.functions.keys().map(|key| key.0).chain([standard::NAMESPACE]).collect();
            namespaces.dedup();
            self.choose(namespace, "namespaces", &namespaces)
        };
        self.report(call.span(), format!("there is no function `{namespace}.{name}`"), help)
    }

    fn nearest_callable(&mut self, name: &str) -> String {
        let core = self.functions.keys().filter(|key| key.0 == CORE).map(|key| key.1);
        let bare: Vec<&str> =
            core.chain(self.workflows.keys().copied()).chain(FORMS.iter().map(|form| form.name)).collect();
        self.steps += bare.iter().map(|name| name.len()).sum::<usize>();
        let elsewhere =
            self.functions.values().find(|function| function.name == name).map(|function| function.full_name());
        match elsewhere.as_deref().or_else(|| text::closest(name, bare).filter(|near| *near != name)) {
            Some(near) => format!("did you mean `{near}`?"),
            None => "see `dunlin functions` for what is on offer".into(),
        }
    }

    fn apply(&mut self, function: &Function, args: Vec<Argument>, span: Span) -> Val {
        let wanted: Vec<Wanted> =
            function.reads().map(|arg| Wanted { name: &arg.name, optional: arg.optional }).collect();
        let title = format!("`{}`", self.text(span));
        let usage = || format!("it is called as `{}`", function.signature());
        let mut sound = true;
        let mut ids = Vec::new();
        for (arg, param) in self.arrange(args, &wanted, span, &usage).into_iter().zip(function.reads()) {
            ids.push(arg.map(|arg| {
                let value = match arg.value.ty.fit(plain(param.kind)) {
                    Fit::Never => self.misfit(&arg.value.ty, arg.span, plain(param.kind), &title, &usage()),
                    _ => arg.value,
                };
                sound &= value.ty != Ty::Error;
                value.id
            }));
        }
        let ty = match &function.writes().collect::<Vec<_>>()[..] {
            // `sum(data)` may have been meant to give a distributed value.
            _ if !sound => Ty::Error,
            [only] => plain(only.kind).into(),
            several => Ty::Record(Rc::new(
                several.iter().map(|arg| (arg.name.as_str().into(), plain(arg.kind).into())).collect(),
            )),
        };
        let function = self.builder.function(&function.full_name());
        self.emit(OpKind::Call { function, args: ids }, ty, span)
    }

    fn form(&mut self, form: &Form, args: Vec<Argument>, span: Span) -> Val {
        let usage = || format!("it is called as `{}(data: distributed) -> {}`", form.name, form.gives);
        let arranged = self.arrange(args, &[Wanted { name: "data", optional: false }], span, &usage);
        let Some(arg) = arranged.into_iter().flatten().next() else { return Val::ERROR };
        let data = self.require(arg.value, arg.span, form.takes, &format!("`{}`", form.name), &usage());
        self.emit((form.operation)(data.id), form.gives.into(), span)
    }

    fn inline(&mut self, file: &'a File, workflow: &'a Workflow, args: Vec<Argument>, span: Span) -> Checked<Val> {
        if workflow.body.is_none() || self.recurs(workflow, span) {
            return Ok(Val::ERROR);
        }
        let args = self.workflow_arguments(workflow, args, span);
        self.stack.push(Visit { file, workflow, call: Some(span) });
        let result = self.workflow(workflow, args)?;
        self.stack.pop();
        Ok(result)
    }

    /// Whether `workflow` is already being walked. Each cycle is reported once, wherever it was entered.
    fn recurs(&mut self, workflow: &'a Workflow, span: Span) -> bool {
        let Some(start) = self.stack.iter().position(|visit| ptr::eq(visit.workflow, workflow)) else { return false };
        self.steps += self.recursive.len() / 64;
        if !self.recursive.iter().any(|&known| ptr::eq(known, workflow)) {
            let cycle: Vec<&Workflow> = self.stack[start..].iter().map(|visit| visit.workflow).collect();
            let others: Vec<String> = cycle[1..].iter().map(|other| format!("`{}`", other.name.text)).collect();
            let through = if others.is_empty() { String::new() } else { format!(" through {}", text::list(&others)) };
            let message = format!("`{}` calls itself{through}", workflow.name.text);
            self.report(span, message, "workflows cannot be recursive; repeat with `while` instead");
            self.recursive.extend(cycle);
        }
        true
    }
}

/// Functions run on values in one part, whatever a service description claims.
fn plain(declared: Type) -> Type {
    if declared.stays_distributed() { Type::Any } else { declared }
}
