//! Every function: its description beside the code that computes it.

mod matrices;

use dunlin_common::program::Type;
use dunlin_common::services::{Access, Argument, CORE, Function};

use crate::{Body, Kernel, Reduction, Run, conversion};
use crate::{
    arithmetic, checks, dot, groups, inspect, join, logic, mathematics, moments, order, random, reshape, rolling, sets,
    timeline, weights,
};

/// A name, a type, and whether it may be left out.
type Read = (&'static str, Type, bool);

const X: Read = ("x", Type::Array, false);
const DIM: Read = ("dim", Type::Dims, true);
const DDOF: Read = ("ddof", Type::Number, true);
const BY: Read = ("by", Type::Text, true);
const WEIGHTS: Read = ("weights", Type::Array, true);
const ANY: Read = ("x", Type::Any, false);
const ARRAYS: [Read; 2] = pair(Type::Array);
const SETS: [Read; 2] = pair(Type::Set);

const fn pair(kind: Type) -> [Read; 2] {
    [("a", kind, false), ("b", kind, false)]
}

const fn grouped(kind: Type) -> [Read; 3] {
    [("a", kind, false), ("b", kind, false), BY]
}

pub fn kernels() -> Vec<Kernel> {
    let choice = [("condition", Type::Array, false), ARRAYS[0], ARRAYS[1]];
    let seeded = [("like", Type::Array, false), ("seed", Type::Int, true)];
    let factors = [X, ("y", Type::Array, false), DIM, ("about", Type::Array, true)];
    let cellwise = [
        function("add", &ARRAYS, arithmetic::add, "a + b").commutative(),
        function("subtract", &ARRAYS, arithmetic::subtract, "a - b"),
        function("multiply", &ARRAYS, arithmetic::multiply, "a * b").commutative(),
        function("divide", &ARRAYS, arithmetic::divide, "a / b, never rounded to a whole number"),
        function("remainder", &ARRAYS, arithmetic::remainder, "a % b, with the sign of b"),
        function("power", &ARRAYS, arithmetic::power, "a ^ b"),
        function("minimum", &ARRAYS, arithmetic::minimum, "The lesser of a and b, skipping a missing side")
            .commutative(),
        function("maximum", &ARRAYS, arithmetic::maximum, "The greater of a and b, skipping a missing side")
            .commutative(),
        function("negate", &[X], arithmetic::negate, "-x"),
        function("abs", &[X], arithmetic::abs, "The absolute value"),
        function("sqrt", &[X], arithmetic::sqrt, "The square root"),
        function("exp", &[X], arithmetic::exp, "e to the power x"),
        function("log", &[X], arithmetic::log, "The natural logarithm"),
        function("less", &ARRAYS, logic::less, "a < b"),
        function("less_equal", &ARRAYS, logic::less_equal, "a <= b"),
        function("greater", &ARRAYS, logic::greater, "a > b"),
        function("greater_equal", &ARRAYS, logic::greater_equal, "a >= b"),
        function("equal", &pair(Type::Any), logic::equal, "a == b, for numbers, arrays, two texts or two sets"),
        function("not_equal", &pair(Type::Any), logic::not_equal, "a != b, for numbers, arrays, two texts or two sets"),
        function("and", &ARRAYS, logic::and, "False if either is false, else missing if either is missing")
            .commutative(),
        function("or", &ARRAYS, logic::or, "True if either is true, else missing if either is missing").commutative(),
        function("not", &[X], logic::not, "True where x is false, and missing where it is missing"),
        function("missing", &[X], logic::missing, "True where x is missing"),
        function("where", &choice, logic::choose, "a where the condition is true, and b where it is false"),
    ];
    let others = [
        reduction("sum", &[X, DIM, BY, WEIGHTS], Reduction::Sum, "The sum over dim, or 0 where there are no values"),
        reduction("count", &[X, DIM, BY, WEIGHTS], Reduction::Count, "How many values along dim are not missing"),
        reduction("mean", &[X, DIM, BY, WEIGHTS], Reduction::Mean, "The mean over dim"),
        reduction("min", &[X, DIM, BY, WEIGHTS], Reduction::Min, "The least value over dim"),
        reduction("max", &[X, DIM, BY, WEIGHTS], Reduction::Max, "The greatest value over dim"),
        reduction(
            "std",
            &[X, DIM, DDOF, BY, WEIGHTS],
            Reduction::Std,
            "The standard deviation over dim, dividing by n - ddof",
        ),
        reduction(
            "moments",
            &[X, DIM, BY, WEIGHTS],
            Reduction::Moments,
            "The count, mean and sum of squared deviations over dim",
        )
        .writing(&moments::FIELDS, Type::Array),
        function("merge_moments", &grouped(Type::Record), moments::merge, "The moments of two samples taken together")
            .writing(&moments::FIELDS, Type::Array)
            .commutative(),
        function(
            "dot",
            &factors,
            dot::dot,
            "The sum of (x - about) * y over dim, by default the dimensions they share",
        ),
        function("random", &seeded, random::random, "Uniform numbers in [0, 1), fixed by seed and position"),
        function("size", &[ANY, DIM], inspect::size, "The number of cells (along dim), members or items")
            .giving(Type::Int)
            .on_layout(),
        function("coord", &[X, ("name", Type::Text, false)], inspect::coord, "A numeric coordinate as an array")
            .on_layout(),
        function("set", &[ANY], sets::set, "The distinct values of an array, a number or a list").giving(Type::Set),
        function("union", &SETS, sets::union, "The members of either set").giving(Type::Set).commutative(),
        function("intersection", &SETS, sets::intersection, "The members of both sets").giving(Type::Set).commutative(),
        function("difference", &SETS, sets::difference, "The members of a that are not in b").giving(Type::Set),
        function(
            "members",
            &[("x", Type::Set, false)],
            sets::members,
            "A set's members in order: an array of numbers or a list of texts",
        )
        .giving(Type::Any),
    ];
    cellwise
        .into_iter()
        .map(Kernel::cellwise)
        .chain(more_cellwise())
        .chain(others)
        .chain(arranging())
        .chain(statistical())
        .chain(matrices::kernels())
        .collect()
}

/// What the standard statistics are made of.
fn statistical() -> Vec<Kernel> {
    let (text, weights) = (("text", Type::Text, false), ("weights", Type::Any, false));
    let (name, range) = (("name", Type::Text, false), ("range", Type::Text, false));
    let beyond = [X, ("threshold", Type::Array, false), DIM, BY, WEIGHTS];
    let (low, high) = (("low", Type::Number, false), ("high", Type::Number, false));
    vec![
        reduction(
            "comoments",
            &[X, ("y", Type::Array, false), DIM, BY, WEIGHTS],
            Reduction::Comoments,
            "The moments of x and of y where both have values, and the sum of their deviations' products",
        )
        .writing(&moments::PAIRED_FIELDS, Type::Any),
        reduction("count_above", &beyond, Reduction::Above, "How many values are greater than the threshold"),
        reduction("count_below", &beyond, Reduction::Below, "How many values are less than the threshold"),
        reduction(
            "histogram",
            &[X, ("bins", Type::Int, false), low, high, DIM, BY, WEIGHTS],
            Reduction::Histogram,
            "How many values lie in each of equal bins from low to high",
        ),
        function(
            "merge_comoments",
            &grouped(Type::Record),
            moments::merge_paired,
            "The comoments of two samples taken together",
        )
        .writing(&moments::PAIRED_FIELDS, Type::Any)
        .commutative(),
        function(
            "merge_sums",
            &grouped(Type::Any),
            groups::merge::sums,
            "a + b, for arrays or field by field, with the groups of both",
        )
        .giving(Type::Any)
        .commutative(),
        function(
            "merge_min",
            &grouped(Type::Array),
            groups::merge::least,
            "The lesser of a and b, with the groups of both",
        )
        .commutative(),
        function(
            "merge_max",
            &grouped(Type::Array),
            groups::merge::greatest,
            "The greater of a and b, with the groups of both",
        )
        .commutative(),
        function(
            "groups_of",
            &[X, ("dim", Type::Dims, false), BY],
            groups::describe,
            "What reducing over dim in groups takes away and adds, and a warning's text if a group is incomplete",
        )
        .writing(&groups::FIELDS, Type::Any)
        .on_layout(),
        function(
            "ungroup",
            &[X, ("grouped", Type::Array, false), BY],
            groups::spread,
            "For each cell of x, the value that its group has",
        )
        .on_layout(),
        function(
            "in_units_of",
            &[X, ("value", Type::Any, false)],
            conversion::in_units_of,
            "A value, or text such as 30 degC, in the units of x",
        )
        .on_layout(),
        function(
            "check_threshold",
            &[("greatest", Type::Array, false), ("threshold", Type::Any, false)],
            conversion::check_threshold,
            "Fails if a temperature's difference would be converted as a reading",
        )
        .giving(Type::Bool),
        function(
            "is_weighted",
            &[("weights", Type::Any, false)],
            weights::are_given,
            "Whether the weights may be unequal",
        )
        .giving(Type::Bool)
        .on_layout(),
        function(
            "date_part",
            &[X, ("part", Type::Text, false)],
            timeline::date_part,
            "The year, month, dayofmonth, dayofyear or hour of each time",
        )
        .on_layout(),
        function(
            "elapsed",
            &[X, name, ("per", Type::Text, true)],
            timeline::elapsed,
            "A coordinate as numbers; for dates, the years or other spans since 1970",
        )
        .on_layout(),
        function(
            "within",
            &[X, name, range],
            timeline::within,
            "True where a coordinate lies in a range such as 1981..2010",
        )
        .on_layout(),
        function(
            "check_within",
            &[X, name, range],
            timeline::check_within,
            "Fails if nothing lies in the range; gives a warning's text if x ends inside it",
        )
        .giving(Type::Text)
        .on_layout(),
        function(
            checks::WARN,
            &[text, ("when", Type::Bool, true)],
            checks::warn,
            "Adds text, unless it is empty, to the run's warnings",
        )
        .giving(Type::Text),
        function(
            checks::REQUIRE,
            &[("condition", Type::Bool, false), text],
            checks::require,
            "Fails the run with text unless the condition holds",
        )
        .giving(Type::Bool),
        function("dims", &[X], inspect::dims, "The names of the dimensions").giving(Type::Dims).on_layout(),
        function(
            "weights_for",
            &[X, weights, ("units", Type::Bool, true)],
            weights::for_piece,
            "The weights of x's cells, as pure numbers unless units is true",
        )
        .on_layout(),
        function(
            "check_weights",
            &[X, weights, DIM],
            weights::check,
            "Fails unless the weights fit x; gives a warning's text if latitude is among dim without any",
        )
        .giving(Type::Text)
        .on_layout(),
    ]
}

fn more_cellwise() -> impl Iterator<Item = Kernel> {
    let (units, sides) = ([X, ("units", Type::Text, false)], [("y", Type::Array, false), X]);
    [
        function("log10", &[X], mathematics::log10, "The logarithm to base 10"),
        function("sin", &[X], mathematics::sin, "The sine of an angle in radians"),
        function("cos", &[X], mathematics::cos, "The cosine of an angle in radians"),
        function("tan", &[X], mathematics::tan, "The tangent of an angle in radians"),
        function("asin", &[X], mathematics::asin, "The angle whose sine is x"),
        function("acos", &[X], mathematics::acos, "The angle whose cosine is x"),
        function("atan", &[X], mathematics::atan, "The angle whose tangent is x"),
        function("atan2", &sides, mathematics::atan2, "The angle of the point (x, y), from -pi to pi"),
        function("tanh", &[X], mathematics::tanh, "The hyperbolic tangent"),
        function("hypot", &ARRAYS, mathematics::hypot, "sqrt(a ^ 2 + b ^ 2)"),
        function("floor", &[X], mathematics::floor, "The greatest whole number that is not above x"),
        function("ceil", &[X], mathematics::ceil, "The least whole number that is not below x"),
        function("round", &[X], mathematics::round, "The nearest whole number, or of two the even one"),
        function(
            "convert",
            &[units[0], units[1], ("difference", Type::Bool, true)],
            conversion::convert,
            "x in other units",
        ),
        function("with_units", &units, conversion::with_units, "The same numbers, said to be in these units"),
    ]
    .into_iter()
    .map(Kernel::cellwise)
}

/// Functions that pick, join or order values.
fn arranging() -> Vec<Kernel> {
    let (dim, listing) = (("dim", Type::Text, false), ["values", "counts"]);
    let (array, int) = (|name| (name, Type::Array, false), |name| (name, Type::Int, false));
    let window =
        [X, dim, int("earlier"), int("later"), ("neighbours", Type::Record, true), ("min_count", Type::Int, true)];
    vec![
        function(
            "select",
            &[X, ("condition", Type::Text, false)],
            reshape::select,
            "The part that meets a condition, such as `lat=20..60`",
        ),
        function(
            "column",
            &[X, ("name", Type::Any, false)],
            reshape::column,
            "A column of numbers, by its name or index",
        ),
        function(
            "concat",
            &[("arrays", Type::List, false), dim],
            reshape::concat,
            "The arrays end to end along dim, which may be new",
        ),
        function(
            "join",
            &[ARRAYS[0], ARRAYS[1], ("on", Type::Dims, false)],
            join::join,
            "The table a, with the columns of the row of b that has the same keys",
        ),
        function("range", &[int("length"), dim], order::range, "0, 1, 2 and so on along a new dimension"),
        function(
            "numbers",
            &[ANY, dim],
            order::numbers,
            "A list, or a text with commas, as an array labelled by its values",
        ),
        function("cumsum", &[X, dim], order::cumsum, "The running sum along dim"),
        function(
            "rolling_mean",
            &window,
            rolling::rolling_mean,
            "The mean of each value with so many before and after it",
        ),
        function(
            "count_less",
            &[X, array("limits"), DIM],
            order::count_less,
            "How many values along dim are less than each limit",
        ),
        function(
            "smallest",
            &[X, array("from"), array("below"), int("k"), DIM],
            order::smallest,
            "The k least distinct values in a range, along `rank`, and how often each occurs",
        )
        .writing(&listing, Type::Array),
        function(
            "merge_smallest",
            &pair(Type::Record),
            order::merge_smallest,
            "The `smallest` of two samples taken together",
        )
        .writing(&listing, Type::Array)
        .commutative(),
    ]
}

fn function(name: &str, reads: &[Read], run: Run, summary: &str) -> Kernel {
    Kernel::new(name, reads, Body::Function(run), summary)
}

fn reduction(name: &str, reads: &[Read], reduction: Reduction, summary: &str) -> Kernel {
    Kernel::new(name, reads, Body::Reduction(reduction), summary)
}

impl Kernel {
    fn new(name: &str, reads: &[Read], body: Body, summary: &str) -> Self {
        let read =
            |&(name, kind, optional): &Read| Argument { name: name.into(), access: Access::Read, kind, optional };
        let description = Function {
            name: name.into(),
            namespace: CORE.into(),
            commutative: false,
            cellwise: false,
            summary: summary.into(),
            arguments: reads.iter().map(read).collect(),
        };
        Self { description, reads_layout: false, body }.giving(Type::Array)
    }

    fn giving(self, kind: Type) -> Self {
        self.writing(&["result"], kind)
    }

    fn writing(mut self, names: &[&str], kind: Type) -> Self {
        let write = |&name: &&str| Argument { name: name.into(), access: Access::Write, kind, optional: false };
        self.description.arguments.retain(|argument| argument.access == Access::Read);
        self.description.arguments.extend(names.iter().map(write));
        self
    }

    fn cellwise(mut self) -> Self {
        self.description.cellwise = true;
        self
    }

    fn on_layout(mut self) -> Self {
        self.reads_layout = true;
        self
    }

    fn commutative(mut self) -> Self {
        self.description.commutative = true;
        self
    }
}
