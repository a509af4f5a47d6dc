//! `if` and `while`: the places where values from different paths meet.

use std::collections::BTreeSet;
use std::sync::Arc;

use dunlin_common::program::{Closure, OpKind, Type};

use super::statement::Ending;
use super::{Checked, Checker};
use crate::builder::{Draft, Id};
use crate::scope::{Binding, Val, Variables, Wall};
use crate::syntax::{Block, Expr, If, Span, Statement};
use crate::types::{Fit, Ty};

impl<'a> Checker<'a> {
    fn condition(&mut self, expr: &'a Expr) -> Checked<Id> {
        let value = self.expression(expr)?;
        if value.ty.fit(Type::Bool) == Fit::Never {
            let help =
                self.remedy(&value.ty, expr.span).unwrap_or_else(|| "compare it with something, as in `n > 0`".into());
            self.report(
                expr.span,
                format!("a condition must be true or false, but this is {}", value.ty.describe()),
                help,
            );
        }
        Ok(value.id)
    }

    /// The type that covers both, or nothing after a mistake, which `message` words from the two sides.
    pub(super) fn join(&mut self, a: &Ty, b: &Ty, span: Span, message: impl Fn(&str, &str) -> String) -> Option<Ty> {
        self.steps += a.extent().0 + b.extent().0;
        let clash = match a.join(b) {
            Ok(joined) => return Some(joined),
            Err(clash) => clash,
        };
        let [a, b] = clash.sides();
        self.report(span, message(&a, &b), clash.help());
        None
    }

    /// Lowers something that feeds on its own results, again and again until their types stop
    /// widening. `round` gives what it built and the `join`s of the types with their successors.
    pub(super) fn settle<T>(
        &mut self,
        mut types: Vec<Ty>,
        mut round: impl FnMut(&mut Self, &[Ty]) -> Checked<(T, Vec<Option<Ty>>)>,
    ) -> Checked<(T, Vec<Ty>)> {
        let (mark, mistakes, recursive) = (self.builder.mark(), self.mistakes.len(), self.recursive.len());
        loop {
            let (built, joined) = round(self, &types)?;
            let widened: Vec<Ty> =
                joined.iter().zip(&types).map(|(new, old)| new.as_ref().unwrap_or(old).clone()).collect();
            if widened == types {
                return Ok((built, joined.into_iter().map(|ty| ty.unwrap_or(Ty::Error)).collect()));
            }
            types = widened;
            self.builder.rewind(mark);
            self.mistakes.truncate(mistakes);
            self.recursive.truncate(recursive);
        }
    }

    /// An `if` that gives a value.
    pub(super) fn choice(&mut self, branches: &'a If, ending: Ending, wall: Wall) -> Checked<Val> {
        let condition = self.condition(&branches.condition)?;
        let (then, first, _) = self.alternative(&branches.then, ending, wall)?;
        let Some(otherwise) = &branches.otherwise else {
            let (message, help) = match ending {
                Ending::Value => ("this `if` must give a value, but has no `else`", "add `else { ... }`"),
                Ending::Return => ("this `if` returns, but has no `else`", "add `else { return (...) }`"),
            };
            return Ok(self.report(branches.keyword, message, help));
        };
        let (otherwise, second, span) = self.alternative(otherwise, ending, wall)?;
        let ty = self
            .join(&first.ty, &second.ty, span, |a, b| format!("this branch gives {b}, but the one before gives {a}"));
        Ok(self.emit(OpKind::If { condition, then, otherwise }, ty.unwrap_or(Ty::Error), branches.keyword))
    }

    fn alternative(&mut self, block: &'a Block, ending: Ending, wall: Wall) -> Checked<(Closure, Val, Span)> {
        self.builder.open(0);
        self.scope.push(wall);
        let (value, span) = self.block(block, ending)?;
        self.scope.pop();
        Ok((self.seal(vec![value.id]), value, span))
    }

    /// Ends the open block.
    pub(super) fn seal(&mut self, results: Vec<Id>) -> Closure {
        let draft = self.builder.close();
        self.builder.seal(draft, results)
    }

    /// An `if` as a statement. Its results are the variables that either branch assigns.
    pub(super) fn branch(&mut self, branches: &'a If) -> Checked<()> {
        let condition = self.condition(&branches.condition)?;
        let then = self.path(Some(&branches.then))?;
        let otherwise = self.path(branches.otherwise.as_ref())?;
        self.merge(condition, [then, otherwise], branches.keyword);
        Ok(())
    }

    fn path(&mut self, block: Option<&'a Block>) -> Checked<(Draft, Variables)> {
        self.builder.open(0);
        self.scope.push(Wall::None);
        block.map_or(Ok(()), |block| self.statements(block))?;
        Ok((self.builder.close(), self.scope.pop()))
    }

    fn merge(&mut self, condition: Id, [then, otherwise]: [(Draft, Variables); 2], keyword: Span) {
        let names: BTreeSet<&Arc<str>> = then.1.keys().chain(otherwise.1.keys()).collect();
        self.steps += names.len();
        let (mut merged, mut firsts, mut seconds) = (Vec::new(), Vec::new(), Vec::new());
        for name in names {
            let before = self.scope.get(name).map(|(binding, _)| binding);
            match [&then.1, &otherwise.1].map(|assigned| assigned.get(name).or(before).cloned()) {
                sides if sides.iter().flatten().any(is_error) => {
                    self.scope.set(name, Binding::Value(Val::ERROR, keyword))
                }
                [Some(Binding::Value(first, here)), Some(Binding::Value(second, there))] => {
                    let span = here.max(there);
                    let ty = self.join(&first.ty, &second.ty, span, |a, b| {
                        format!("`{name}` is {a} if the condition holds, but {b} if not")
                    });
                    merged.push((name, ty.unwrap_or(Ty::Error), span));
                    firsts.push(first.id);
                    seconds.push(second.id);
                }
                [Some(lost @ Binding::InLoop(_)), _] | [_, Some(lost @ Binding::InLoop(_))] => {
                    self.scope.set(name, lost)
                }
                _ => self.scope.set(name, Binding::OneBranch(keyword)),
            }
        }
        let (then, otherwise) = (self.builder.seal(then.0, firsts), self.builder.seal(otherwise.0, seconds));
        let ids = self.emit_many(OpKind::If { condition, then, otherwise }, merged.len(), keyword);
        for ((name, ty, span), id) in merged.into_iter().zip(ids) {
            self.scope.set(name, Binding::Value(Val::new(id, ty), span));
        }
    }

    /// A `while`. Its state is the variables that exist before it and that its body assigns.
    pub(super) fn repeat(&mut self, keyword: Span, condition: &'a Expr, body: &'a Block) -> Checked<()> {
        let mut assigned = BTreeSet::new();
        assignments(body, &mut assigned);
        let (mut names, mut state, mut types) = (Vec::new(), Vec::new(), Vec::new());
        for name in assigned {
            if let Some((Binding::Value(value, _), Wall::None)) = self.scope.get(name) {
                names.push(name);
                state.push(value.id);
                types.push(value.ty.clone());
            }
        }
        let ((condition, body, locals), types) = self.settle(types, |checker, types| {
            checker.enter_loop(&names, types, keyword);
            let truth = checker.condition(condition)?;
            checker.scope.pop();
            let condition = checker.seal(vec![truth]);

            checker.enter_loop(&names, types, keyword);
            checker.statements(body)?;
            let mut locals = checker.scope.pop();
            let (next, joined) = checker.next_state(&names, types, &mut locals);
            Ok(((condition, checker.seal(next), locals), joined))
        })?;
        for (name, binding) in locals {
            self.scope.set(&name, if is_error(&binding) { binding } else { Binding::InLoop(keyword) });
        }
        let ids = self.emit_many(OpKind::While { state, condition, body }, names.len(), keyword);
        self.bind_state(&names, ids, &types, keyword);
        Ok(())
    }

    fn enter_loop(&mut self, names: &[&Arc<str>], types: &[Ty], keyword: Span) {
        let ids = self.builder.open(names.len());
        self.scope.push(Wall::None);
        self.bind_state(names, ids, types, keyword);
    }

    fn bind_state(&mut self, names: &[&Arc<str>], ids: impl Iterator<Item = Id>, types: &[Ty], keyword: Span) {
        for ((name, id), ty) in names.iter().zip(ids).zip(types) {
            self.scope.set(name, Binding::Value(Val::new(id, ty.clone()), keyword));
        }
    }

    /// Takes the state out of what a loop's body assigned.
    fn next_state(
        &mut self,
        names: &[&Arc<str>],
        types: &[Ty],
        assigned: &mut Variables,
    ) -> (Vec<Id>, Vec<Option<Ty>>) {
        let next = names.iter().zip(types).map(|(name, before)| {
            let Some(Binding::Value(value, span)) = assigned.remove(*name) else {
                unreachable!("a variable that has a value keeps one on every path")
            };
            let message = |a: &str, b: &str| format!("`{name}` is {a} before the loop, but becomes {b}");
            (value.id, self.join(before, &value.ty, span, message))
        });
        next.unzip()
    }
}

fn is_error(binding: &Binding) -> bool {
    matches!(binding, Binding::Value(Val { ty: Ty::Error, .. }, _))
}

fn assignments<'a>(block: &'a Block, names: &mut BTreeSet<&'a Arc<str>>) {
    for statement in &block.statements {
        if let Statement::Assign(name, _) = statement {
            names.insert(&name.text);
        }
        statement.blocks().for_each(|inner| assignments(inner, names));
    }
}
