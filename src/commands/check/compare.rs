//! Whether two results are the same but for rounding.

use dunlin_common::{Array, Value};

/// Of the largest value. Iterative methods stop well within it, and a mean of means seldom does.
const TOLERANCE: f64 = 1e-7;

/// A place where they differ, and the two values there.
pub struct Difference {
    pub field: String,
    pub values: [String; 2],
    pub is_of_shape: bool,
}

pub fn difference(a: &Value, b: &Value) -> Option<Difference> {
    let (ours, theirs) = (a.leaves(""), b.leaves(""));
    ours.iter().zip(&theirs).find_map(|((field, a), (_, b))| {
        let (values, is_of_shape) = match (a, b, a.array().and_then(|a| Ok((a, b.array()?)))) {
            (.., Ok((x, y))) if (&x.grid().dims, &x.grid().shape) == (&y.grid().dims, &y.grid().shape) => {
                (worst(&x, &y)?, false)
            }
            (.., Ok(_)) => ([a.describe(), b.describe()], true),
            (Value::Set(x), Value::Set(y), _) if x != y => ([x, y].map(|set| format!("a set of {}", set.len())), false),
            (Value::Text(x), Value::Text(y), _) if x != y => ([x, y].map(|text| format!("{text:?}")), false),
            (Value::List(x), Value::List(y), _) if x.len() != y.len() => {
                ([x, y].map(|list| format!("a list of {}", list.len())), true)
            }
            (Value::List(x), Value::List(y), _) => {
                x.iter().zip(&**y).find_map(|(x, y)| difference(x, y)).map(|found| (found.values, false))?
            }
            _ => return None,
        };
        Some(Difference { field: field.clone(), values, is_of_shape })
    })
}

fn worst(a: &Array, b: &Array) -> Option<[String; 2]> {
    let finite = a.values().iter().chain(b.values()).filter(|value| value.is_finite());
    let allowed = TOLERANCE * finite.fold(0.0, |largest: f64, value| largest.max(value.abs()));
    let gap = |(x, y): &(&f64, &f64)| if x == y || (x.is_nan() && y.is_nan()) { 0.0 } else { (*x - *y).abs() };
    let (x, y) = a.values().iter().zip(b.values()).max_by(|p, q| gap(p).total_cmp(&gap(q)))?;
    (gap(&(x, y)).is_nan() || gap(&(x, y)) > allowed)
        .then(|| [x, y].map(|value| if value.is_nan() { "missing".into() } else { value.to_string() }))
}
