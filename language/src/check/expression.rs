//! Variables, literals, lists, records and fields.

use std::collections::BTreeMap;
use std::rc::Rc;

use dunlin_common::program::{Literal, OpKind};
use dunlin_common::value;

use super::statement::Ending;
use super::{Checked, Checker};
use crate::scope::{Binding, Val, Wall};
use crate::syntax::{Expr, ExprKind, Name, Span};
use crate::types::Ty;

/// In one record, with those of the records inside it. Without it, types could double on each line.
const FIELDS_MAX: usize = 1_000;
/// Every inlined copy of a text is sent, so long ones count for more.
const TEXT_BYTES_PER_STEP: usize = 16;

impl<'a> Checker<'a> {
    pub(super) fn expression(&mut self, expr: &'a Expr) -> Checked<Val> {
        self.nested(expr.span, |checker| match &*expr.kind {
            ExprKind::Literal(literal) => checker.literal(literal, expr.span),
            ExprKind::Variable(name) => checker.variable(name, &[]),
            ExprKind::List(items) => checker.list(items, expr.span),
            ExprKind::Record(fields) => checker.record(fields, expr.span),
            ExprKind::Fields(record, path) => match &*record.kind {
                ExprKind::Variable(name) => checker.variable(name, path),
                _ => checker.expression(record).map(|value| checker.fields(value, path)),
            },
            ExprKind::Call(call) => checker.call(call),
            ExprKind::Prefix(operator, operand) => checker.prefix(*operator, operand),
            ExprKind::Chain(first, rest) => checker.chain(first, rest),
            ExprKind::If(branches) => checker.choice(branches, Ending::Value, Wall::Branch),
            ExprKind::Map(map) => checker.map(map),
            ExprKind::Tree(tree) => checker.tree(tree),
            ExprKind::Fold(fold) => checker.fold(fold),
        })
    }

    fn literal(&mut self, literal: &Literal, span: Span) -> Checked<Val> {
        if let Literal::Text(text) = literal {
            self.steps += text.len() / TEXT_BYTES_PER_STEP;
        }
        Ok(self.emit(OpKind::Literal(literal.clone()), literal.into(), span))
    }

    /// A variable, and the fields that follow it.
    fn variable(&mut self, name: &Name, mut path: &[Name]) -> Checked<Val> {
        let Some((Binding::Value(value, _), wall)) = self.scope.get(&name.text) else { return Ok(self.unusable(name)) };
        // A body may use `r.scale` though `r` holds a distributed value too, if it need not capture `r`.
        let (mut value, mut span) = (value, name.span);
        while let Some((first, rest)) = path.split_first()
            && let Some(field) = value.fields.as_ref().and_then(|fields| fields.get(&first.text))
        {
            (value, span, path) = (field, span.to(first.span), rest);
        }
        let value = value.clone();
        self.steps += path.len() + value.ty.extent().0 / 8;
        if wall == Wall::Body && value.ty.holds_distributed() {
            return Ok(self.captured(&value.ty, span));
        }
        Ok(self.fields(value, path))
    }

    fn captured(&mut self, ty: &Ty, span: Span) -> Val {
        let name = self.quote(span, "x");
        if !matches!(ty, Ty::Distributed(_) | Ty::Weights) {
            let message = format!("`{name}` holds a distributed value, so a body that runs on pieces cannot use it");
            return self.report(span, message, "assign the field that you need to a variable outside the body");
        }
        let help = format!(
            "pair its pieces with the others, as in `map p, m in data, {name} {{ ... }}`, \
             or make one value of it outside the body with `tree` or `gather({name})`"
        );
        self.report(span, format!("`{name}` is distributed, so a body that runs on pieces cannot use it"), help)
    }

    fn unusable(&mut self, name: &Name) -> Val {
        let text = &*name.text;
        let (message, help) = match self.scope.get(text) {
            Some((Binding::OneBranch(keyword), _)) => (
                format!("`{text}` is assigned in only one branch of the `if` on line {}", keyword.line),
                "assign it before the `if`, or in every branch".into(),
            ),
            Some((Binding::InLoop(keyword), _)) => (
                format!("`{text}` is first assigned in the loop on line {}, which may not run at all", keyword.line),
                "give it a starting value before the loop".into(),
            ),
            _ => {
                let constant = ["true", "false", "inf", "nan"].into_iter().find(|word| word.eq_ignore_ascii_case(text));
                let help = match constant {
                    Some(word) => format!("write `{word}`"),
                    None if self.is_callable(text) => format!("to call it, write `{text}(...)`"),
                    None => self.choose(text, "variables", &self.scope.names()) + "; text goes in double quotes",
                };
                (format!("there is no variable `{text}`"), help)
            }
        };
        self.report(name.span, message, help)
    }

    fn fields(&mut self, record: Val, path: &[Name]) -> Val {
        self.steps += path.len();
        path.iter().fold(record, |record, name| self.field(record, name))
    }

    fn field(&mut self, record: Val, name: &Name) -> Val {
        let wanted = &name.text;
        if let Some(value) = record.fields.as_ref().and_then(|fields| fields.get(wanted)) {
            return value.clone();
        }
        let ty = match &record.ty {
            Ty::Error => return Val::ERROR,
            Ty::Unknown | Ty::AnyRecord => Ty::Unknown,
            Ty::Record(fields) if fields.contains_key(wanted) => fields[wanted].clone(),
            Ty::Record(fields) => {
                let help = self.choose(wanted, "fields", &fields.keys().collect::<Vec<_>>());
                return self.report(name.span, format!("this record has no field `{wanted}`"), help);
            }
            other => {
                let help = match other {
                    Ty::Distributed(_) => format!("take the field of each piece: `map p in ... {{ p.{wanted} }}`"),
                    _ => "only records have fields".into(),
                };
                return self.report(name.span, format!("{} has no field `{wanted}`", other.describe()), help);
            }
        };
        self.emit(OpKind::Field { record: record.id, name: wanted.clone() }, ty, name.span)
    }

    fn list(&mut self, items: &'a [Expr], span: Span) -> Checked<Val> {
        let mut ids = Vec::new();
        let mut common: Option<Ty> = None;
        for item in items {
            let mut value = self.expression(item)?;
            if value.ty.holds_distributed() {
                value =
                    self.report(item.span, "a list cannot hold a distributed value", "use a record: `(a: x, b: y)`");
            }
            ids.push(value.id);
            common = Some(common.map_or(Ok(value.ty.clone()), |ty| ty.join(&value.ty)).unwrap_or(Ty::Unknown));
        }
        Ok(self.construct(OpKind::List(ids), Ty::List(Rc::new(common.unwrap_or(Ty::Unknown))), span))
    }

    fn record(&mut self, fields: &'a [(Name, Expr)], span: Span) -> Checked<Val> {
        let (mut ids, mut values) = (Vec::new(), BTreeMap::new());
        for (name, expr) in fields {
            let value = self.expression(expr)?;
            ids.push((name.text.clone(), value.id));
            values.insert(name.text.clone(), value);
        }
        let types = values.iter().map(|(name, value)| (name.clone(), value.ty.clone())).collect();
        let record = self.construct(OpKind::Record(ids), Ty::Record(Rc::new(types)), span);
        Ok(Val { fields: (record.ty != Ty::Error).then(|| Rc::new(values)), ..record })
    }

    fn construct(&mut self, kind: OpKind, ty: Ty, span: Span) -> Val {
        let (fields, depth) = ty.extent();
        self.steps += fields;
        let message = if depth > value::DEPTH_MAX {
            format!("records and lists are nested more than {} deep", value::DEPTH_MAX)
        } else if fields > FIELDS_MAX {
            format!("this has more than {FIELDS_MAX} fields, counting those inside others")
        } else {
            return self.emit(kind, ty, span);
        };
        self.report(span, message, "keep the parts in separate variables")
    }
}
