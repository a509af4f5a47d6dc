//! Dunlin's numerical functions, on labelled arrays and sets.
//!
//! Large work is shared out on the caller's rayon pool. How it is split depends on shapes alone,
//! so the bits of a result do not depend on the number of threads.

mod align;
mod arithmetic;
mod catalogue;
mod cellwise;
mod checks;
mod conversion;
mod dot;
mod groups;
mod inspect;
mod join;
mod logic;
mod mathematics;
mod matrices;
mod matrix;
mod moments;
mod order;
mod random;
mod reduce;
mod reshape;
mod rolling;
mod sets;
mod timeline;
mod weights;

use std::sync::LazyLock;

use dunlin_common::program::Type;
use dunlin_common::services::Function;
use dunlin_common::{Error, Result, Value};

pub use groups::merge::{all_groups, padded};
pub use reduce::{Reduction, reduce_blocks, streams};
pub use weights::WEIGHT_WORDS;

/// A function, with the description that a processor publishes for it.
pub struct Kernel {
    pub description: Function,
    /// It never looks at the numbers of its first argument, so a layout will do for that.
    pub reads_layout: bool,
    body: Body,
}

type Run = fn(Args) -> Result<Value>;

enum Body {
    Function(Run),
    Reduction(Reduction),
}

pub fn all() -> &'static [Kernel] {
    static ALL: LazyLock<Vec<Kernel>> = LazyLock::new(catalogue::kernels);
    &ALL
}

pub fn describe() -> Vec<Function> {
    all().iter().map(|kernel| kernel.description.clone()).collect()
}

impl Kernel {
    /// By its full name, such as `core.sum`.
    pub fn named(name: &str) -> Option<&'static Self> {
        all()
            .iter()
            .find(|kernel| name.split_once('.') == Some((&kernel.description.namespace, &kernel.description.name)))
    }

    /// Whether it costs next to nothing when its arguments are single values.
    pub fn is_elementary(&self) -> bool {
        self.description.cellwise || [checks::WARN, checks::REQUIRE].contains(&&*self.description.name)
    }

    /// What the run's user is to be told, now that a call has given `result`.
    pub fn warning(&self, result: &Value) -> Option<String> {
        match result {
            Value::Text(text) if self.description.name == checks::WARN && !text.is_empty() => Some(text.to_string()),
            _ => None,
        }
    }

    /// `args` follows `description.reads()`. An optional one may be `None`, or left off the end.
    pub fn call(&self, args: &[Option<Value>]) -> Result<Value> {
        let args = Args(args);
        let fits = self.description.reads().enumerate().all(|(at, read)| read.optional || args.optional(at).is_some());
        if !fits || args.0.len() > self.description.reads().count() {
            return Err(Error::invalid(format!("the arguments do not fit {}", self.description.signature())));
        }
        match self.body {
            Body::Function(run) => run(args),
            Body::Reduction(reduction) => reduce::reduce_array(args.get(0).array()?, reduction, &args.0[1..]),
        }
    }

    /// For the functions that can stream their first argument through [`reduce_blocks`].
    pub fn reduction(&self) -> Option<Reduction> {
        match self.body {
            Body::Function(_) => None,
            Body::Reduction(reduction) => Some(reduction),
        }
    }
}

#[derive(Clone, Copy)]
struct Args<'a>(&'a [Option<Value>]);

impl<'a> Args<'a> {
    fn get(self, at: usize) -> &'a Value {
        self.optional(at).expect("`call` checks that required arguments are there")
    }

    fn optional(self, at: usize) -> Option<&'a Value> {
        self.0.get(at)?.as_ref()
    }

    /// A truth value, which counts as false if it is missing.
    fn flag(self, at: usize, default: bool) -> Result<bool> {
        match self.optional(at) {
            Some(value) if Type::Bool.admits(value) => Ok(value.number()? == 1.0),
            Some(value) => Err(value.unexpected("true or false")),
            None => Ok(default),
        }
    }

    fn first<const N: usize>(self) -> [&'a Value; N] {
        std::array::from_fn(|at| self.get(at))
    }
}
