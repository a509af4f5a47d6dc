//! Matches the arguments of a call with its parameters, by place, name and type.

use dunlin_common::program::{OpKind, Type};
use dunlin_common::text;

use super::{Checker, declared};
use crate::scope::Val;
use crate::syntax::{Name, Param, Span, Workflow};
use crate::types::{Fit, Ty};

pub struct Argument<'a> {
    pub name: Option<&'a Name>,
    pub value: Val,
    pub span: Span,
}

/// A parameter of a function or a workflow.
pub struct Wanted<'a> {
    pub name: &'a str,
    pub optional: bool,
}

impl Checker<'_> {
    /// Puts the arguments of the call at `span` in the order of the parameters.
    pub(super) fn arrange<'n>(
        &mut self,
        args: Vec<Argument<'n>>,
        wanted: &[Wanted],
        span: Span,
        usage: &dyn Fn() -> String,
    ) -> Vec<Option<Argument<'n>>> {
        self.steps += wanted.len();
        let title = format!("`{}`", self.text(span));
        let names: Vec<&str> = wanted.iter().map(|param| param.name).collect();
        let mut arranged: Vec<Option<Argument>> = wanted.iter().map(|_| None).collect();
        let (given, earlier) = (args.len(), self.mistakes.len());
        for (position, arg) in args.into_iter().enumerate() {
            let Some(Name { text: name, span }) = arg.name else {
                if position < wanted.len() {
                    arranged[position] = Some(arg);
                } else if position == wanted.len() {
                    let limit = text::count(wanted.len(), "argument");
                    self.report(arg.span, format!("{title} takes {limit} at most, but is given {given}"), usage());
                }
                continue;
            };
            match names.iter().position(|known| **known == **name) {
                Some(index) if arranged[index].is_none() => arranged[index] = Some(arg),
                Some(_) => drop(self.report(*span, format!("{title} is given `{name}` twice"), usage())),
                None => {
                    let help = self.choose(name, "parameters", &[&names[..], &["after"]].concat());
                    self.report(*span, format!("{title} has no parameter `{name}`"), help);
                }
            }
        }
        let absent = wanted.iter().zip(&arranged).filter(|(param, arg)| !param.optional && arg.is_none());
        let absent: Vec<String> = absent.map(|(param, _)| format!("`{}`", param.name)).collect();
        // An argument that found no place was most likely meant for the empty one.
        if !absent.is_empty() && self.mistakes.len() == earlier {
            self.report(span, format!("{title} is not given {}", text::list(&absent)), usage());
        }
        arranged
    }

    pub(super) fn workflow_arguments(
        &mut self,
        workflow: &Workflow,
        args: Vec<Argument>,
        span: Span,
    ) -> Vec<Option<Val>> {
        let params = &workflow.params;
        let wanted: Vec<Wanted> =
            params.iter().map(|param| Wanted { name: &param.name.text, optional: param.default.is_some() }).collect();
        let name = self.text(span);
        let usage = || {
            let declare = |param: &Param| {
                let optional = if param.default.is_some() { "?" } else { "" };
                format!("{}: {}{optional}", param.name.text, param.kind.unwrap_or(Type::Any))
            };
            format!("it is called as `{name}({})`", text::list(&params.iter().map(declare).collect::<Vec<_>>()))
        };
        let arranged = self.arrange(args, &wanted, span, &usage);
        let owner = format!("`{name}`'s parameter");
        arranged
            .into_iter()
            .zip(params)
            .map(|(arg, param)| arg.map(|arg| self.pass(arg.value, arg.span, param, &owner)))
            .collect()
    }

    /// Gives a value to a workflow's parameter. What cannot be checked now is checked in the run.
    pub(super) fn pass(&mut self, value: Val, span: Span, param: &Param, owner: &str) -> Val {
        let Some(wanted) = param.kind.filter(|_| value.ty != Ty::Error) else { return Val::ERROR };
        match value.ty.fit(wanted) {
            // More is known of these than the declaration says, and it finds misspelt fields.
            Fit::Sure if matches!(wanted, Type::Any | Type::List | Type::Record | Type::Distributed) => value,
            Fit::Sure => Val::new(value.id, declared(param)),
            Fit::Maybe => self.emit(OpKind::Expect { value: value.id, wanted }, declared(param), span),
            Fit::Never => {
                let name = &param.name.text;
                let help = format!("it is declared as `{name}: {wanted}`; change the value or the declaration");
                self.misfit(&value.ty, span, wanted, &format!("{owner} `{name}`"), &help)
            }
        }
    }

    /// Passes a value on unless it cannot be what `user` needs.
    pub(super) fn require(&mut self, value: Val, span: Span, wanted: Type, user: &str, help: &str) -> Val {
        if value.ty.fit(wanted) == Fit::Never { self.misfit(&value.ty, span, wanted, user, help) } else { value }
    }

    pub(super) fn misfit(&mut self, ty: &Ty, span: Span, wanted: Type, user: &str, help: &str) -> Val {
        let found = match ty {
            Ty::Record(_) if ty.holds_distributed() => "a record that holds a distributed value".into(),
            _ => ty.describe(),
        };
        let message = format!("{user} needs {}, but this is {found}", Ty::from(wanted).describe());
        let help = self.remedy(ty, span).unwrap_or_else(|| help.into());
        self.report(span, message, help)
    }

    /// What to do with a distributed value or a record that stands where it cannot.
    pub(super) fn remedy(&self, ty: &Ty, span: Span) -> Option<String> {
        match ty {
            Ty::Distributed(_) => {
                let data = self.quote(span, "data");
                Some(format!(
                    "work on each piece with `map p in {data} {{ ... }}`, reduce it with `tree` or a standard workflow \
                     such as `std.sum({data})`, or bring it to one place with `gather({data})`"
                ))
            }
            Ty::Weights => {
                let weights = self.quote(span, "weights");
                Some(format!("pair them with the data: `map p, w in data, {weights} {{ weights_for(p, w) }}`"))
            }
            Ty::Record(fields) => {
                let names: Vec<String> = fields.keys().map(|name| format!("`.{name}`")).collect();
                (!names.is_empty()).then(|| format!("take one of its fields: {}", text::list(&names)))
            }
            _ => None,
        }
    }
}
