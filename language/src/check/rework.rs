//! `select` and `neighbours`, which make one distributed value of another.

use std::rc::Rc;

use dunlin_common::program::{OpKind, Type};
use dunlin_common::services::{CORE, Function};

use super::Checker;
use super::arguments::{Argument, Wanted};
use crate::scope::Val;
use crate::syntax::Span;
use crate::types::Ty;

pub const NEIGHBOURS: &str = "neighbours";

/// On a value in one part, `select` is an ordinary function.
pub fn is_distributed_select(function: &Function, args: &[Argument]) -> bool {
    (&*function.namespace, &*function.name) == (CORE, "select")
        && args.iter().any(|arg| matches!(arg.value.ty, Ty::Distributed(_)))
}

impl Checker<'_> {
    pub(super) fn select(&mut self, args: Vec<Argument>, span: Span) -> Val {
        self.rework("select", &[("x", Type::Distributed), ("condition", Type::Text)], args, span, Ty::clone)
    }

    pub(super) fn neighbours(&mut self, args: Vec<Argument>, span: Span) -> Val {
        let params = [("data", Type::Distributed), ("dim", Type::Text), ("earlier", Type::Int), ("later", Type::Int)];
        let sides = Ty::Record(Rc::new(["before", "after"].into_iter().map(|side| (side.into(), Ty::Array)).collect()));
        self.rework(NEIGHBOURS, &params, args, span, |_| Ty::Distributed(Rc::new(sides)))
    }

    fn rework(
        &mut self,
        name: &str,
        params: &[(&str, Type)],
        args: Vec<Argument>,
        span: Span,
        gives: impl FnOnce(&Ty) -> Ty,
    ) -> Val {
        let declared: Vec<String> = params.iter().map(|(name, kind)| format!("{name}: {kind}")).collect();
        let usage = || format!("it is called as `{name}({})`", declared.join(", "));
        let wanted: Vec<Wanted> = params.iter().map(|(name, _)| Wanted { name, optional: false }).collect();
        let mut values = Vec::new();
        for (arg, (_, kind)) in self.arrange(args, &wanted, span, &usage).into_iter().zip(params) {
            values.push(
                arg.map_or(Val::ERROR, |arg| self.require(arg.value, arg.span, *kind, &format!("`{name}`"), &usage())),
            );
        }
        if values.iter().any(|value| value.ty == Ty::Error) {
            return Val::ERROR;
        }
        let kind = OpKind::Rework { input: values[0].id, args: values[1..].iter().map(|value| value.id).collect() };
        self.emit(kind, gives(&values[0].ty), span)
    }
}
