//! Making sets, and combining them by merging their sorted members.

use std::cmp::Ordering;
use std::sync::Arc;

use dunlin_common::{Array, Error, Grid, Result, Set, Value};
use rayon::prelude::*;

use crate::{Args, random};

/// How many values are remembered while looking for repeats: 512 kB, which stays in a core's cache.
const RECENT_VALUES: usize = 1 << 16;

pub fn set(args: Args) -> Result<Value> {
    let set = match args.get(0) {
        Value::Set(set) => set.clone(),
        Value::List(items) if matches!(items.first(), Some(Value::Text(_))) => {
            let text = |item: &Value| match item {
                Value::Text(text) => Ok(text.to_string()),
                other => Err(other.unexpected("text, like the list's first item")),
            };
            Set::of_texts(items.iter().map(text).collect::<Result<Vec<_>>>()?)
        }
        Value::List(items) => Set::of_numbers(items.iter().map(Value::number).collect::<Result<Vec<_>>>()?),
        other => {
            let array = other.array().map_err(|_| other.unexpected("an array, a number, a list or a set"))?;
            // Sorted here on all cores, they take `of_numbers` only linear time.
            let mut numbers = without_most_repeats(array.values());
            numbers.par_sort_unstable_by(f64::total_cmp);
            Set::of_numbers(numbers)
        }
    };
    Ok(Value::Set(set))
}

/// Data with few distinct values then has little left to sort.
fn without_most_repeats(values: &[f64]) -> Vec<f64> {
    let mut recent = vec![f64::NAN; values.len().next_power_of_two().min(RECENT_VALUES)];
    let is_new = |&x: &f64| {
        let slot = random::mix(x.to_bits(), 0) as usize & (recent.len() - 1);
        !x.is_nan() && std::mem::replace(&mut recent[slot], x) != x
    };
    values.iter().copied().filter(is_new).collect()
}

pub fn union(args: Args) -> Result<Value> {
    combine(args, Keep { only_a: true, both: true, only_b: true })
}

pub fn intersection(args: Args) -> Result<Value> {
    combine(args, Keep { only_a: false, both: true, only_b: false })
}

pub fn difference(args: Args) -> Result<Value> {
    combine(args, Keep { only_a: true, both: false, only_b: false })
}

pub fn members(args: Args) -> Result<Value> {
    match as_set(args.get(0))? {
        Set::Numbers(numbers) => {
            let grid = Grid { dims: vec!["member".into()], shape: vec![numbers.len()], coords: Vec::new() };
            Array::new(grid, numbers.to_vec(), None).map(Value::Array)
        }
        Set::Texts(texts) => Ok(Value::List(texts.iter().map(|text| Value::Text(text.into())).collect())),
    }
}

fn as_set(value: &Value) -> Result<&Set> {
    match value {
        Value::Set(set) => Ok(set),
        other => Err(other.unexpected("a set").remedy("make one with `set(x)`")),
    }
}

/// Which members a merge keeps.
struct Keep {
    only_a: bool,
    both: bool,
    only_b: bool,
}

fn combine(args: Args, keep: Keep) -> Result<Value> {
    let set = match (as_set(args.get(0))?, as_set(args.get(1))?) {
        (Set::Numbers(a), Set::Numbers(b)) => {
            Set::Numbers(keep.merge(a.iter().copied(), b.iter().copied(), f64::total_cmp).collect())
        }
        (Set::Texts(a), Set::Texts(b)) => Set::Texts(Arc::new(keep.merge(a.iter(), b.iter(), Ord::cmp).collect())),
        (a, b) if a.is_empty() => if keep.only_b { b } else { a }.clone(),
        (a, b) if b.is_empty() => if keep.only_a { a } else { b }.clone(),
        _ => return Err(Error::invalid("a set of numbers cannot be combined with a set of texts")),
    };
    Ok(Value::Set(set))
}

impl Keep {
    fn merge<T, I: Iterator<Item = T>>(
        self,
        a: I,
        b: I,
        order: impl Fn(&T, &T) -> Ordering,
    ) -> impl Iterator<Item = T> {
        let (mut a, mut b) = (a.peekable(), b.peekable());
        let step = move || {
            let order = match (a.peek(), b.peek()) {
                (Some(ours), Some(theirs)) => order(ours, theirs),
                (Some(_), None) => Ordering::Less,
                (None, _) => Ordering::Greater,
            };
            Some(match order {
                Ordering::Less => (a.next()?, self.only_a),
                Ordering::Equal => (a.next().and(b.next())?, self.both),
                Ordering::Greater => (b.next()?, self.only_b),
            })
        };
        std::iter::from_fn(step).filter_map(|(member, is_kept)| is_kept.then_some(member))
    }
}
