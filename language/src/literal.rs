//! Arguments as they are typed on a command line, where text needs no quotes.

use dunlin_common::program::{Literal, Type};
use dunlin_common::{Error, Result, Value};

use crate::Param;
use crate::types::Ty;

/// Reads an argument that does not name data, as its parameter's type says.
pub fn parse_literal(text: &str, param: &Param) -> Result<Literal> {
    let Param { name, kind, .. } = param;
    let word = text.trim();
    let truth = word.to_lowercase().parse().ok().map(Literal::Bool);
    let int = word.parse().ok().map(Literal::Int);
    let number = word.parse::<f64>().ok();
    let verbatim = Literal::Text(text.into());
    let (literal, example) = match kind {
        Type::Text | Type::Weights => return Ok(verbatim),
        Type::Any => return Ok(truth.or(int).or(number.map(Literal::Number)).unwrap_or(verbatim)),
        Type::Bool => (truth, "true"),
        Type::Int => (int.or(number.and_then(exact_int)), "10"),
        Type::Number | Type::Array => (number.map(Literal::Number), "0.5"),
        Type::Dims => {
            let named = Value::from(&verbatim).dims().is_ok_and(|dims| !dims.contains(&""));
            (named.then_some(verbatim), "lat,lon")
        }
        Type::List | Type::Record | Type::Set | Type::Distributed => {
            return Err(Error::invalid(format!("`{name}` is a {kind}, which cannot be typed as a literal"))
                .remedy("give the parameter a default, or pass it from another workflow"));
        }
    };
    literal.ok_or_else(|| {
        let each_once = if *kind == Type::Dims { ", each once" } else { "" };
        Error::invalid(format!("`{name}` must be {}{each_once}, but `{text}` was given", Ty::from(*kind).describe()))
            .remedy(format!("write it like `{name}={example}`"))
    })
}

/// `1e6`, but nothing so large that reading it may have rounded it.
fn exact_int(number: f64) -> Option<Literal> {
    (number.fract() == 0.0 && number.abs() < (1u64 << f64::MANTISSA_DIGITS) as f64)
        .then_some(Literal::Int(number as i64))
}
