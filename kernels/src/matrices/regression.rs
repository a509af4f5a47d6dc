//! Least squares, by back substitution in a triangular factor.

use dunlin_common::{Error, Grid, Labels, Result, Value, table, text, units};
use dunlin_dense::{Triangle, back_substitute};
use ndarray::{Array2, ArrayView2, Axis, concatenate, s};

use super::decompose::finite;
use super::factor::Factor;
use super::{Sides, array, cells, labelled, parts, vector};
use crate::{Args, align, inspect};

const COEFFICIENT: &str = "coefficient";
const INTERCEPT: &str = "intercept";

pub fn solve(args: Args) -> Result<Value> {
    let (a, mut b) = (args.get(0).array()?, args.get(1).array()?);
    let shared: Vec<String> = a.grid().dims.iter().filter(|dim| b.grid().axis(dim).is_some()).cloned().collect();
    let left = Sides::new(a.grid(), Some(args.optional(2).unwrap_or(&inspect::names(&shared))))?;
    for dim in &left.rows.dims {
        let axis = b.grid().require_axis(dim)?;
        if align::runs_backwards(a.grid(), b.grid(), dim)? {
            b = b.reversed(axis)?;
        }
    }
    let b = parts::leading(&b, &left.rows.dims)?;
    let right = Sides::new(b.grid(), Some(&inspect::names(&left.rows.dims)))?;
    let joined = concatenate(Axis(1), &[finite(&a, &left)?.view(), finite(&b, &right)?.view()]).expect("the same rows");
    super::check_work(joined.nrows(), joined.ncols())?;
    let x = fit(joined.view(), left.height() as f64, &column_names(&left.columns))?;
    array(&left.columns, &right.columns, x.view(), &units::quotient(&b.units, &a.units))
}

pub fn regress(args: Args) -> Result<Value> {
    let (factor, columns, _) = Factor::parse(args.get(0))?;
    if columns.dims.len() > 1 {
        return Err(Error::invalid(format!(
            "a regression needs a table or a matrix, but each row is ({})",
            columns.describe()
        ))
        .remedy("name all dimensions but one with `over=`"));
    }
    let mut names = column_names(&columns);
    let target = 1 + position(args.optional(1).unwrap_or(&Value::Int(-1)), &names)?;
    names.insert(0, INTERCEPT.into());
    let mut order: Vec<usize> = (usize::from(!args.flag(2, true)?)..names.len()).filter(|&at| at != target).collect();
    let names: Vec<String> = order.iter().map(|&at| names[at].clone()).collect();
    if names.is_empty() {
        return Err(Error::invalid("there is nothing to fit the target on").remedy("add a column, or an intercept"));
    }
    order.push(target);
    let x = fit(factor.r.select(Axis(1), &order).view(), factor.rows, &names)?;
    vector(labelled(COEFFICIENT, Labels::Texts(names)), x.column(0).to_vec(), &None)
}

/// Fits the other columns of `matrix`, which stands for `rows` rows, on the first, which have these names.
fn fit(matrix: ArrayView2<f64>, rows: f64, names: &[String]) -> Result<Array2<f64>> {
    let unknowns = names.len();
    let mut triangle = Triangle::new(matrix.ncols());
    triangle.push_all(matrix);
    let r = triangle.finish();
    if let Some(name) = names.get(r.nrows()) {
        return Err(Error::invalid(format!(
            "{} without a gap cannot determine {}, from that of `{name}` on",
            text::count(rows as usize, "row"),
            text::count(unknowns, COEFFICIENT)
        ))
        .remedy("leave out columns, above all those with many gaps, or add rows"));
    }
    back_substitute(r.slice(s![..unknowns, ..unknowns]), r.slice(s![..unknowns, unknowns..])).map_err(|at| {
        let cause = match at {
            0 => "is all zero".into(),
            _ => format!("is a linear combination of those before it ({})", text::list(&names[..at])),
        };
        Error::invalid(format!("the problem is rank-deficient: the column `{}` {cause}", names[at]))
            .remedy("no single answer fits best; leave that column out")
    })
}

/// Their labels, or else their indexes.
pub fn column_names(columns: &Grid) -> Vec<String> {
    let coord = columns.dims.first().and_then(|dim| columns.own_coord(dim)).filter(|_| columns.dims.len() == 1);
    (0..cells(columns)).map(|at| coord.map_or_else(|| at.to_string(), |coord| coord.label(at))).collect()
}

/// A column by its name, else by its index, which counts from the end if it is negative.
pub fn position(wanted: &Value, names: &[String]) -> Result<usize> {
    let (name, number) = match wanted {
        Value::Text(name) => (name.to_string(), name.parse().ok()),
        other => other.number().map(|number| (number.to_string(), Some(number)))?,
    };
    // A name such as `07` has been read as a number by now.
    let by_value = || names.iter().position(|name| number.is_some() && name.parse().ok() == number);
    let by_index = || {
        let index = number.filter(|index| index.fract() == 0.0)?;
        let index = if index < 0.0 { index + names.len() as f64 } else { index };
        (0.0..names.len() as f64).contains(&index).then_some(index as usize)
    };
    table::position(&name, names.iter().map(String::as_str)).or_else(by_value).or_else(by_index).ok_or_else(|| {
        Error::invalid(format!("there is no column of numbers `{name}`"))
            .remedy(text::choose_from(&name, "columns", names))
    })
}
