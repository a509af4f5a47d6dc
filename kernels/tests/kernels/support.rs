//! Making arrays, calling functions and comparing results.

use std::sync::Arc;

use dunlin_common::{Array, Coord, Grid, Labels, Result, Value};
use fastrand::Rng;
use ndarray::Dimension;

pub const NAN: f64 = f64::NAN;
pub const INF: f64 = f64::INFINITY;

pub type Dims<'a> = [(&'a str, usize)];

pub fn try_call(name: &str, args: &[&Value]) -> Result<Value> {
    let kernel = dunlin_kernels::all().iter().find(|kernel| kernel.description.name == name).unwrap();
    kernel.call(&args.iter().map(|&arg| Some(arg.clone())).collect::<Vec<_>>())
}

pub fn call(name: &str, args: &[&Value]) -> Value {
    try_call(name, args).unwrap()
}

pub fn failure(name: &str, args: &[&Value]) -> String {
    try_call(name, args).unwrap_err().message().into()
}

pub fn text(text: &str) -> Value {
    Value::Text(text.into())
}

pub fn names(names: &[&str]) -> Value {
    Value::List(names.iter().map(|name| text(name)).collect())
}

pub fn grid(dims: &Dims, coords: Vec<Coord>) -> Grid {
    let (dims, shape) = dims.iter().map(|&(dim, len)| (dim.to_string(), len)).unzip();
    Grid { dims, shape, coords: coords.into_iter().map(Arc::new).collect() }
}

pub fn along(dim: &str, labels: &[f64]) -> Coord {
    Coord::along(dim, Labels::Numbers(labels.into()))
}

pub fn array(grid: impl Into<Arc<Grid>>, values: &[f64]) -> Value {
    Value::Array(Array::new(grid, values.into(), None).unwrap())
}

pub fn vector(values: &[f64]) -> Value {
    array(grid(&[("x", values.len())], vec![]), values)
}

pub fn zeros(dims: &Dims, coords: Vec<Coord>) -> Value {
    array(grid(dims, coords), &vec![0.0; dims.iter().map(|(_, len)| len).product()])
}

pub fn in_units(value: &Value, units: &str) -> Value {
    let mut array = value.array().unwrap();
    array.units = Some(units.into());
    Value::Array(array)
}

pub fn units(value: &Value) -> String {
    value.array().unwrap().units.as_deref().unwrap_or("none").into()
}

pub fn values(value: &Value) -> Vec<f64> {
    value.array().unwrap().values().into()
}

pub fn grid_of(value: &Value) -> Arc<Grid> {
    value.array().unwrap().grid().clone()
}

pub fn field<'a>(value: &'a Value, name: &str) -> &'a Value {
    value.record().unwrap().field(name).unwrap()
}

/// Up to four dimensions in any order, some empty and some wider than a vector register.
pub fn random_dims(rng: &mut Rng) -> Vec<(&'static str, usize)> {
    let mut dims = ["a", "b", "c", "d"].map(|dim| (dim, [0, 1, 1, 2, 2, 3, 3, 4, 5, 8, 9, 19][rng.usize(..12)]));
    rng.shuffle(&mut dims);
    dims[..rng.usize(..=4)].into()
}

pub fn some_of<T: Clone>(rng: &mut Rng, items: &[T]) -> Vec<T> {
    let mut items: Vec<T> = items.iter().filter(|_| rng.u8(..3) > 0).cloned().collect();
    rng.shuffle(&mut items);
    items
}

/// With none, some or most of its values missing, and now and then an infinity.
pub fn random_array(rng: &mut Rng, grid: Grid) -> Value {
    let missing = [0.0, 0.1, 0.9][rng.usize(..3)];
    let cells = grid.shape.iter().product();
    let mut values: Vec<f64> = (0..cells).map(|_| if rng.f64() < missing { NAN } else { rng.f64() - 0.3 }).collect();
    if cells > 0 && rng.u8(..4) == 0 {
        [INF, 0.0, -INF, INF][..rng.usize(1..=4)].iter().for_each(|&odd| values[rng.usize(..cells)] = odd);
    }
    array(grid, &values)
}

/// Labels every dimension with its indexes, some of them backwards.
pub fn random_labelled(rng: &mut Rng, dims: &Dims) -> Value {
    let coords = dims.iter().map(|&(dim, len)| {
        let coord = Coord::along(dim, Labels::Positions(0..len));
        if rng.u8(..5) == 0 { coord.reversed(0) } else { coord }
    });
    let grid = grid(dims, coords.collect());
    random_array(rng, grid)
}

/// The value that a labelled array has at each cell of a grid, found by its labels.
pub fn spread(value: &Value, onto: &Grid) -> Vec<f64> {
    let array = value.array().unwrap();
    let view = array.view();
    let labels = |grid: &Grid, dim: &str| grid.own_coord(dim).unwrap().labels.numbers().unwrap().into_owned();
    let lookup = |dim: &String| {
        let own = labels(array.grid(), dim);
        let find = |label: &f64| own.iter().position(|own| own == label).unwrap();
        (onto.axis(dim).unwrap(), labels(onto, dim).iter().map(find).collect())
    };
    let lookups: Vec<(usize, Vec<usize>)> = array.grid().dims.iter().map(lookup).collect();
    let own_index = |index: &[usize]| lookups.iter().map(|(axis, at)| at[index[*axis]]).collect::<Vec<_>>();
    ndarray::indices(&onto.shape[..]).into_iter().map(|index| view[&own_index(index.slice())[..]]).collect()
}

#[track_caller]
pub fn assert_close(got: &Value, wanted: &[f64], tolerance: f64, case: &str) {
    let got = values(got);
    assert_eq!(got.len(), wanted.len(), "{case}");
    for (at, (&got, &wanted)) in got.iter().zip(wanted).enumerate() {
        let near = wanted.is_finite() && (got - wanted).abs() <= tolerance * wanted.abs().max(1.0);
        assert!(near || got == wanted || (got.is_nan() && wanted.is_nan()), "{case}: {got} for {wanted} at {at}");
    }
}

#[track_caller]
pub fn assert_values(got: &Value, wanted: &[f64]) {
    assert_close(got, wanted, 0.0, "exactly");
}

/// Runs on one thread and on three, which must give the same bits.
pub fn on_any_threads(work: impl Fn() -> Value + Sync) -> Value {
    let pool = |threads| rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
    let [one, three] = [1, 3].map(|threads| pool(threads).install(&work));
    assert_values(&three, &values(&one));
    one
}
