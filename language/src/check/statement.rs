//! Blocks and their statements.

use dunlin_common::program::{OpKind, Type};

use super::{Checked, Checker};
use crate::scope::{Binding, Val, Wall};
use crate::syntax::{Block, Expr, ExprKind, Name, Span, Statement};
use crate::types::{Fit, Ty};

/// What a block's last statement must give.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Value,
    Return,
}

impl<'a> Checker<'a> {
    /// A block that gives a value, with the place that gives it.
    pub(super) fn block(&mut self, block: &'a Block, ending: Ending) -> Checked<(Val, Span)> {
        self.nested(block.end, |checker| {
            let Some((last, others)) = block.statements.split_last() else {
                return Ok(checker.unfinished(block, ending));
            };
            others.iter().try_for_each(|statement| checker.statement(statement))?;
            if let Some(branches) = last.as_if()
                && (ending == Ending::Value || last.blocks().any(returns))
            {
                // Nothing follows, so no assignment in a branch can be lost.
                return Ok((checker.choice(branches, ending, Wall::None)?, branches.keyword));
            }
            match (last, ending) {
                (Statement::Expr(expr), Ending::Value) => return Ok((checker.expression(expr)?, expr.span)),
                (Statement::Return(_, expr), Ending::Return) => return Ok((checker.outputs(expr)?, expr.span)),
                // That its value is unused is the same mistake as the missing `return`.
                (Statement::Expr(expr), Ending::Return) if last.as_if().is_none() => drop(checker.expression(expr)?),
                _ => checker.statement(last)?,
            }
            Ok(checker.unfinished(block, ending))
        })
    }

    fn unfinished(&mut self, block: &Block, ending: Ending) -> (Val, Span) {
        let explained = |statement: &Statement| matches!(statement, Statement::Return(..) | Statement::Broken(_));
        if block.statements.last().is_some_and(explained) || (ending == Ending::Return && returns(block)) {
            return (Val::ERROR, block.end);
        }
        let (message, help) = match ending {
            Ending::Value => ("this block ends without a value", "its last line is its value; add one, such as a name"),
            Ending::Return => {
                ("the workflow ends here without `return`", "end with its outputs: `return (name: value)`")
            }
        };
        (self.report(block.end, message, help), block.end)
    }

    fn outputs(&mut self, expr: &'a Expr) -> Checked<Val> {
        let value = self.expression(expr)?;
        Ok(match &value.ty {
            Ty::Record(_) => value,
            ty => match ty.fit(Type::Record) {
                Fit::Sure => value,
                Fit::Maybe => {
                    self.emit(OpKind::Expect { value: value.id, wanted: Type::Record }, Ty::AnyRecord, expr.span)
                }
                Fit::Never => {
                    let message = format!("a workflow returns a record, but this is {}", ty.describe());
                    self.report(expr.span, message, "name each output: `return (name: value)`")
                }
            },
        })
    }

    /// A block that gives no value.
    pub(super) fn statements(&mut self, block: &'a Block) -> Checked<()> {
        self.nested(block.end, |checker| block.statements.iter().try_for_each(|statement| checker.statement(statement)))
    }

    fn statement(&mut self, statement: &'a Statement) -> Checked<()> {
        match statement {
            Statement::Assign(name, expr) => self.expression(expr).map(|value| self.assign(name, value)),
            Statement::While(keyword, condition, body) => self.repeat(*keyword, condition, body),
            Statement::Return(keyword, expr) => {
                let help = "make it the last statement of the workflow, or of every branch of a final `if`; \
                            any other block gives the value of its last line";
                self.report(*keyword, "`return` cannot leave a workflow early", help);
                self.expression(expr).map(drop)
            }
            Statement::Expr(expr) => match &*expr.kind {
                ExprKind::If(branches) => self.branch(branches),
                // These may call functions for their effects.
                ExprKind::Call(_) | ExprKind::Map(_) | ExprKind::Tree(_) | ExprKind::Fold(_) => {
                    self.expression(expr).map(drop)
                }
                _ => {
                    let help = "assign it with `name = ...`; to continue a line, end it with the operator";
                    self.report(expr.span, "this value is never used", help);
                    Ok(())
                }
            },
            Statement::Broken(names) => {
                self.steps += names.len();
                names.iter().for_each(|name| self.scope.set(&name.text, Binding::Value(Val::ERROR, name.span)));
                Ok(())
            }
        }
    }

    fn assign(&mut self, name: &Name, mut value: Val) {
        if let Some((Binding::Value(outer, _), wall @ (Wall::Branch | Wall::Body))) = self.scope.get(&name.text)
            && outer.ty != Ty::Error
        {
            let help = match wall {
                Wall::Body => "use a new name; to carry a value from piece to piece, make it a `foldl`'s accumulator",
                _ => "use a new name, or make this `if` a statement of its own",
            };
            let message = format!("`{}` belongs outside this block, so this change would be lost", name.text);
            value = self.report(name.span, message, help);
        }
        self.scope.set(&name.text, Binding::Value(value, name.span));
    }
}

fn returns(block: &Block) -> bool {
    block
        .statements
        .iter()
        .any(|statement| matches!(statement, Statement::Return(..)) || statement.blocks().any(returns))
}
