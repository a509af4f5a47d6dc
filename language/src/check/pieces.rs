//! `map`, `tree` and the folds, whose bodies run on the pieces of distributed values.

use std::rc::Rc;

use dunlin_common::program::{Closure, OpKind, Type};

use super::statement::Ending;
use super::{Checked, Checker};
use crate::builder::Id;
use crate::scope::{Binding, Val, Wall};
use crate::syntax::{Block, Expr, Fold, Map, Name, Span, Tree};
use crate::types::Ty;

impl<'a> Checker<'a> {
    /// A distributed value, and the type of its pieces.
    fn input(&mut self, expr: &'a Expr, construct: &str) -> Checked<(Id, Ty)> {
        self.expression(expr).map(|value| self.pieces(value, expr.span, construct))
    }

    fn pieces(&mut self, value: Val, span: Span, construct: &str) -> (Id, Ty) {
        let value = self.require(value, span, Type::Distributed, construct, "use a value in one part directly");
        match value.ty {
            Ty::Distributed(piece) => (value.id, Ty::clone(&piece)),
            _ => (value.id, Ty::Error),
        }
    }

    /// Gives the type of the body's value too, and the place of that value.
    fn body(&mut self, names: &[Name], types: Vec<Ty>, block: &'a Block) -> Checked<(Closure, Ty, Span)> {
        let ids = self.builder.open(names.len());
        self.scope.push(Wall::Body);
        for ((name, id), ty) in names.iter().zip(ids).zip(types) {
            self.scope.set(&name.text, Binding::Value(Val::new(id, ty), name.span));
        }
        let (value, span) = self.block(block, Ending::Value)?;
        self.scope.pop();
        Ok((self.seal(vec![value.id]), value.ty, span))
    }

    pub(super) fn map(&mut self, map: &'a Map) -> Checked<Val> {
        let (mut inputs, mut pieces) = (Vec::new(), Vec::new());
        for (index, input) in map.inputs.iter().enumerate() {
            let (id, piece) = match self.expression(input)? {
                Val { id, ty: Ty::Weights, .. } if index > 0 && index + 1 == map.inputs.len() => (id, Ty::Unknown),
                value => self.pieces(value, input.span, "`map`"),
            };
            inputs.push(id);
            pieces.push(piece);
        }
        let broken = pieces.contains(&Ty::Error);
        let (body, piece, _) = self.body(&map.names, pieces, &map.body)?;
        let ty = if broken { Ty::Error } else { distributed(piece) };
        Ok(self.emit(OpKind::Map { inputs, body }, ty, map.keyword))
    }

    pub(super) fn tree(&mut self, tree: &'a Tree) -> Checked<Val> {
        let (input, piece) = self.input(&tree.input, "`tree`")?;
        let mut across = None;
        if let Some(expr) = &tree.across {
            let dims = self.expression(expr)?;
            let help = "write `across \"time\"`, or `across [\"lat\", \"lon\"]`";
            across = Some(self.require(dims, expr.span, Type::Dims, "`across`", help).id);
        }
        let mut into = None;
        if let Some(expr) = &tree.into {
            let gained = self.expression(expr)?;
            into = Some(self.require(gained, expr.span, Type::Array, "`into`", "give it a layout or an array").id);
        }
        let (body, mut types) = self.settle(vec![piece], |checker, types| {
            let (body, combined, span) = checker.body(&tree.names, vec![types[0].clone(); 2], &tree.body)?;
            let message = |a: &str, b: &str| format!("each piece gives this `tree` {a}, but its body gives {b}");
            Ok((body, vec![checker.join(&types[0], &combined, span, message)]))
        })?;
        let ty = if across.is_some() { distributed(types.remove(0)) } else { types.remove(0) };
        Ok(self.emit(OpKind::Tree { input, across, into, body }, ty, tree.keyword))
    }

    pub(super) fn fold(&mut self, fold: &'a Fold) -> Checked<Val> {
        let start = self.expression(&fold.start)?;
        let start =
            self.require(start, fold.start.span, Type::Any, "an accumulator", "start it from a value such as 0");
        let (input, piece) = self.input(&fold.input, "a fold")?;
        let (body, mut types) = self.settle(vec![start.ty], |checker, types| {
            let (body, next, span) = checker.body(&fold.names, vec![types[0].clone(), piece.clone()], &fold.body)?;
            let message = |a: &str, b: &str| format!("`{}` starts as {a}, but the body gives {b}", fold.names[0].text);
            Ok((body, vec![checker.join(&types[0], &next, span, message)]))
        })?;
        let kind = OpKind::Fold { start: start.id, input, backwards: fold.backwards, body };
        Ok(self.emit(kind, types.remove(0), fold.keyword))
    }
}

fn distributed(piece: Ty) -> Ty {
    if piece == Ty::Error { piece } else { Ty::Distributed(Rc::new(piece)) }
}
