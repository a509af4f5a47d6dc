//! Reductions, in memory and streamed, and the merging of moments.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use dunlin_common::pieces::PieceReader;
use dunlin_common::{Array, Coord, Error, Grid, Labels, Result, Value};
use dunlin_kernels::{Kernel, Reduction, reduce_blocks};
use fastrand::Rng;
use ndarray::Dimension;

use crate::support::*;

type Region = Vec<Range<usize>>;

pub struct Tiled {
    array: Array,
    regions: Vec<Region>,
    reads: AtomicUsize,
    broken_block: Option<usize>,
    changed: bool,
}

impl Tiled {
    fn new(x: &Value, regions: Vec<Region>) -> Self {
        Self { array: x.array().unwrap(), regions, reads: 0.into(), broken_block: None, changed: false }
    }

    fn in_chunks(x: &Value, chunk: &[usize]) -> Self {
        let shape = grid_of(x).shape.clone();
        let counts: Vec<usize> = shape.iter().zip(chunk).map(|(len, &step)| len.div_ceil(step)).collect();
        let range = |(axis, &at): (usize, &usize)| at * chunk[axis]..shape[axis].min((at + 1) * chunk[axis]);
        let indexes = ndarray::indices(counts).into_iter();
        Self::new(x, indexes.map(|index| index.slice().iter().enumerate().map(range).collect()).collect())
    }

    pub fn at_random(rng: &mut Rng, x: &Value) -> Self {
        let shape = grid_of(x).shape.clone();
        if shape.is_empty() || rng.bool() {
            return Self::in_chunks(x, &shape.iter().map(|&len| rng.usize(1..len + 3)).collect::<Vec<_>>());
        }
        let mut regions: Vec<Region> = vec![shape.iter().map(|&len| 0..len).collect()];
        for _ in 0..rng.usize(..12) {
            let (at, axis) = (rng.usize(..regions.len()), rng.usize(..shape.len()));
            let mut rest = regions[at].clone();
            rest[axis].start = rng.usize(rest[axis].start..=rest[axis].end);
            regions[at][axis].end = rest[axis].start;
            regions.push(rest);
        }
        Self::new(x, regions)
    }

    pub fn reduce(&self, wanted: &[(Reduction, &[Option<Value>])]) -> Result<Vec<Value>, (Option<usize>, Error)> {
        reduce_blocks(self, &Value::Array(self.array.clone()).layout().unwrap(), wanted)
    }
}

impl PieceReader for Tiled {
    fn shape(&self) -> &[usize] {
        &self.array.grid().shape
    }

    fn blocks(&self) -> usize {
        self.regions.len()
    }

    fn region(&self, block: usize) -> Region {
        self.regions[block].clone()
    }

    fn read(&self, block: usize, values: &mut [f64]) -> Result<()> {
        let mut view = self.array.view();
        view.slice_each_axis_inplace(|axis| self.regions[block][axis.axis.index()].clone().into());
        ndarray::ArrayViewMut::from_shape(view.raw_dim(), &mut *values).unwrap().assign(&view);
        self.reads.fetch_add(values.len(), Relaxed);
        if self.broken_block == Some(block) { Err(Error::invalid("damaged")) } else { Ok(()) }
    }

    fn finish(&self) -> Result<()> {
        if self.changed { Err(Error::invalid("changed")) } else { Ok(()) }
    }
}

/// The values that are not missing, for each cell of the result.
fn samples(x: &Value, over: &[&str]) -> Vec<Vec<f64>> {
    let x = x.array().unwrap();
    let (reduced, kept): (Vec<usize>, Vec<usize>) =
        (0..x.grid().dims.len()).partition(|&axis| over.contains(&&*x.grid().dims[axis]));
    let size = |axes: &[usize]| axes.iter().map(|&axis| x.grid().shape[axis]).product::<usize>();
    let mut values = x.view().permuted_axes([&kept[..], &reduced].concat()).into_iter();
    let mut sample = || values.by_ref().take(size(&reduced)).copied().filter(|x| !x.is_nan()).collect();
    (0..size(&kept)).map(|_| sample()).collect()
}

fn naive(name: &str, sample: &[f64]) -> f64 {
    let n = sample.len() as f64;
    match name {
        "sum" => sample.iter().sum(),
        "count" | "n" => n,
        _ if sample.is_empty() => NAN,
        "mean" => naive("sum", sample) / n,
        "min" => sample.iter().copied().fold(INF, f64::min),
        "max" => sample.iter().copied().fold(-INF, f64::max),
        "std" => (naive("m2", sample) / n).sqrt(),
        _ => {
            let mean = naive("mean", sample);
            sample.iter().map(|x| (x - mean) * (x - mean)).sum()
        }
    }
}

fn assert_reduced(name: &str, got: &Value, samples: &[Vec<f64>], case: &str) {
    if name == "moments" {
        return ["n", "mean", "m2"].iter().for_each(|name| assert_reduced(name, field(got, name), samples, case));
    }
    let wanted: Vec<f64> = samples.iter().map(|sample| naive(name, sample)).collect();
    assert_close(got, &wanted, 1e-12, &format!("{name}, {case}"));
}

/// A cell's value, its partner and its weight.
type Cell = [f64; 3];

fn naive_weighted(name: &str, cells: &[Cell]) -> f64 {
    let total = |term: &dyn Fn(f64, f64) -> f64| cells.iter().map(|&[x, y, weight]| weight * term(x, y)).sum::<f64>();
    let (n, mean_x, mean_y) = (total(&|_, _| 1.0), total(&|x, _| x), total(&|_, y| y));
    match name {
        "sum" => mean_x,
        "count_above" => total(&|x, y| f64::from(x > y)),
        "histogram" => total(&|x, _| f64::from((0.0..=0.5).contains(&x))),
        "max" => cells.iter().map(|cell| cell[0]).fold(NAN, f64::max),
        "std" => (total(&|x, _| (x - mean_x / n).powi(2)) / n).sqrt(),
        _ if cells.is_empty() => NAN,
        _ => total(&|x, y| (x - mean_x / n) * (y - mean_y / n)),
    }
}

#[test]
fn groups_weights_and_partners_match_the_reference_for_any_tiling() {
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        // Some are large enough to be shared among threads.
        let mut dims = if seed % 100 == 0 { vec![("a", 40), ("b", 90), ("c", 80)] } else { random_dims(rng) };
        dims.insert(rng.usize(..=dims.len()), ("e", if seed % 100 == 0 { 1 } else { rng.usize(1..12) }));
        let labelled = |rng: &mut Rng, dims: &Dims, value: &dyn Fn(f64) -> f64| {
            let made = random_labelled(rng, dims);
            let cells = values(&made).into_iter().map(|x| if x.is_finite() { value(x) } else { NAN });
            array(grid_of(&made), &cells.collect::<Vec<_>>())
        };
        let [key_dims, partner_dims, weight_dims] = [(); 3].map(|()| some_of(rng, &dims));
        let key_dims = if key_dims.is_empty() { dims[..1].to_vec() } else { key_dims };
        let x = labelled(rng, &dims, &|x| x);
        let (partner, weights) = (labelled(rng, &partner_dims, &|x| x), labelled(rng, &weight_dims, &|x| x.max(0.0)));
        let keys = labelled(rng, &key_dims, &|x| (x * 3.0).floor());
        let mut whole = Grid::clone(&grid_of(&x));
        let [cell_keys, partners, cell_weights] = [&keys, &partner, &weights].map(|value| spread(value, &whole));
        let others: Vec<usize> = (0..dims.len()).filter(|&axis| !key_dims.contains(&dims[axis])).collect();
        let key_grid = whole.without(&others);
        let labels = Labels::Numbers(spread(&keys, &key_grid));
        let key = Coord { dims: key_grid.dims, shape: key_grid.shape, labels, ..along("k", &[]) };
        let mut groups: Vec<f64> = key.labels.numbers().unwrap().iter().copied().filter(|key| !key.is_nan()).collect();
        groups.sort_by(f64::total_cmp);
        groups.dedup();
        whole.coords.push(key.into());
        let x = array(whole, &values(&x));

        let over: Vec<&str> = some_of(rng, &dims).iter().map(|&(dim, _)| dim).collect();
        let reduced: Vec<&str> = key_dims.iter().map(|&(dim, _)| dim).chain(over.iter().copied()).collect();
        let numbers: Vec<f64> = (0..cell_keys.len()).map(|cell| cell as f64).collect();
        let (members, cells) = (samples(&array(grid_of(&x), &numbers), &reduced), values(&x));
        let common = [names(&over), text("k"), weights].map(Some);
        let bins = [Value::Int(1), Value::Int(0), Value::Number(0.5)].map(Some);
        let name = ["sum", "max", "std", "comoments", "count_above", "histogram", "comoments"][seed as usize % 7];
        let is_paired = ["comoments", "count_above"].contains(&name);
        let args = match name {
            _ if is_paired => [&[Some(partner)], &common[..]].concat(),
            "histogram" => [bins, common].concat(),
            "std" => [&common[..1], &[None], &common[1..]].concat(),
            _ => common.into(),
        };
        let statistic = |(group, members): (f64, &Vec<f64>)| {
            let members = members.iter().map(|&at| at as usize).filter(|&at| cell_keys[at] == group);
            let sample = members.map(|at| [cells[at], if is_paired { partners[at] } else { 0.0 }, cell_weights[at]]);
            naive_weighted(
                name,
                &sample.filter(|[x, y, weight]| !(x + y).is_nan() && *weight > 0.0).collect::<Vec<_>>(),
            )
        };
        let wanted: Vec<f64> =
            groups.iter().flat_map(|&group| members.iter().map(move |cell| (group, cell))).map(statistic).collect();
        let kernel = Kernel::named(&format!("core.{name}")).unwrap();
        let streamed = Tiled::at_random(rng, &x).reduce(&[(kernel.reduction().unwrap(), &args)]).unwrap();
        for got in [&streamed[0], &kernel.call(&[&[Some(x)], &args[..]].concat()).unwrap()] {
            let got = if name == "comoments" { field(got, "cross") } else { got };
            assert_close(got, &wanted, 1e-11, &format!("{name}, seed {seed}"));
        }
    }
}

#[test]
fn blocks_without_weight_are_not_read() {
    let x = array(grid(&[("time", 4), ("x", 2)], vec![]), &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0]);
    let weights = array(grid(&[("time", 4)], vec![]), &[0.0, 2.0, NAN, 0.0]);
    let reader = Tiled::in_chunks(&x, &[1, 2]);
    let sums = reader.reduce(&[(Reduction::Sum, &[Some(text("time")), None, Some(weights)])]).unwrap();
    assert_eq!((values(&sums[0]), reader.reads.load(Relaxed)), (vec![6.0, 8.0], 2));
}

#[test]
fn any_tiling_and_any_dimensions_match_the_reference() {
    let kernels: Vec<_> = dunlin_kernels::all()
        .iter()
        .filter(|kernel| kernel.reduction().is_some_and(|kind| kind != Reduction::Qr))
        .filter(|kernel| kernel.description.arguments[1].name == "dim")
        .collect();
    assert_eq!(kernels.len(), 7);
    for seed in 0..400 {
        let rng = &mut Rng::with_seed(seed);
        let dims = random_dims(rng);
        let x = random_array(rng, grid(&dims, vec![]));
        let all: Vec<&str> = dims.iter().map(|&(dim, _)| dim).collect();
        let choices = [Some(some_of(rng, &all)), Some(some_of(rng, &all)), None];
        let overs: Vec<_> = kernels.iter().map(|_| &choices[rng.usize(..3)]).collect();
        let args: Vec<_> = overs.iter().map(|over| [over.as_deref().map(names)]).collect();
        let wanted: Vec<_> = kernels.iter().zip(&args).map(|(k, args)| (k.reduction().unwrap(), &args[..])).collect();
        let reader = Tiled::at_random(rng, &x);
        let streamed = reader.reduce(&wanted).unwrap();
        assert_eq!(reader.reads.load(Relaxed), values(&x).len());
        for (at, kernel) in kernels.iter().enumerate() {
            let samples = samples(&x, overs[at].as_ref().unwrap_or(&all));
            for got in [&streamed[at], &kernel.call(&[Some(x.clone()), args[at][0].clone()]).unwrap()] {
                assert_reduced(&kernel.description.name, got, &samples, &format!("seed {seed}"));
            }
        }
    }
}

#[test]
fn large_pieces_are_right_and_repeat_on_any_threads() {
    let rng = &mut Rng::with_seed(3);
    let x = random_array(rng, grid(&[("t", 3), ("y", 141), ("x", 2500)], vec![]));
    for (over, chunk) in [(&["t"][..], [1, 7, 2500]), (&["x"], [1, 50, 999]), (&["t", "y"], [1, 1, 2500])] {
        let samples = samples(&x, over);
        let reader = Tiled::in_chunks(&x, &chunk);
        let streamed = on_any_threads(|| reader.reduce(&[(Reduction::Std, &[Some(names(over))])]).unwrap().remove(0));
        assert_reduced("std", &streamed, &samples, &format!("{over:?}"));
        assert_reduced("min", &call("min", &[&x, &names(over)]), &samples, &format!("{over:?}"));
    }
}

#[test]
fn variance_is_stable_far_from_zero() {
    let data: Vec<f64> = (0..1001).map(|at| 1e7 + if at == 0 { 0.2 } else { [0.1, 0.3][at % 2] }).collect();
    let exact = (naive("m2", &data.iter().map(|x| x - 1e7).collect::<Vec<_>>()) / 1000.0).sqrt();
    assert!((exact - 0.1).abs() < 1e-8);
    let (x, args) = (vector(&data), [Some(text("x")), Some(Value::Int(1))]);
    for step in [1, 7, 1001] {
        let twice =
            array(grid(&[("x", 1001), ("y", 2)], vec![]), &data.iter().flat_map(|&x| [x; 2]).collect::<Vec<_>>());
        for (reader, cells) in [(Tiled::in_chunks(&x, &[step]), 1), (Tiled::in_chunks(&twice, &[step, 2]), 2)] {
            let std = reader.reduce(&[(Reduction::Std, &args)]).unwrap().remove(0);
            assert_close(&std, &vec![exact; cells], 1e-14, &format!("steps of {step}"));
        }
    }
    assert_values(&call("std", &[&vector(&[0.1; 999])]), &[0.0]);
    assert_values(&call("std", &[&vector(&[1.0, 2.0]), &text("x"), &Value::Int(2)]), &[NAN]);
    assert_close(&call("sum", &[&vector(&vec![0.1; 1_000_000])]), &[1e5], 1e-14, "a long sum");
}

#[test]
fn merged_moments_do_not_depend_on_the_cut() {
    for seed in 0..100 {
        let rng = &mut Rng::with_seed(seed);
        let len = rng.usize(..300);
        let noise = random_array(rng, grid(&[("t", len), ("x", 9)], vec![]));
        let x = call("add", &[&call("multiply", &[&noise, &Value::Int(10)]), &Value::Int(278)]);
        let mut cuts: Vec<usize> = (0..rng.usize(..40)).map(|_| rng.usize(..=len)).chain([0, len]).collect();
        cuts.sort_unstable();
        let slice = |cut: &[usize]| Value::Array(x.array().unwrap().slice(0, cut[0]..cut[1]).unwrap());
        let mut parts: Vec<Value> = cuts.windows(2).map(|cut| call("moments", &[&slice(cut), &text("t")])).collect();
        while parts.len() > 1 {
            let [a, b] = [(); 2].map(|()| parts.swap_remove(rng.usize(..parts.len())));
            parts.push(call("merge_moments", &[&a, &b]));
        }
        assert_reduced("moments", &parts[0], &samples(&x, &["t"]), &format!("seed {seed}"));
    }
}

#[test]
fn errors_say_whose_fault_they_are() {
    let reader = || Tiled::in_chunks(&zeros(&[("time", 4)], vec![]), &[1]);
    let fault = |reader: Tiled, args: &[Option<Value>]| {
        let (index, error) = reader.reduce(&[(Reduction::Sum, &[None]), (Reduction::Std, args)]).unwrap_err();
        format!("{index:?} {error}")
    };
    let slip = fault(reader(), &[Some(text("tiem"))]);
    assert!(slip.starts_with("Some(1) there is no dimension `tiem`") && slip.contains("did you mean `time`?"));
    assert!(fault(reader(), &[None, Some(Value::Int(-1))]).starts_with("Some(1) `ddof` is -1"));
    assert!(fault(reader(), &[None, None, None, None, None]).starts_with("Some(1) the arguments do not fit"));
    assert_eq!(fault(Tiled { broken_block: Some(2), ..reader() }, &[]), "None damaged");
    assert_eq!(fault(Tiled { changed: true, ..reader() }, &[]), "None changed");
    let mut short = reader();
    short.regions.pop();
    assert!(fault(short, &[]).starts_with("None the piece's blocks do not tile"));
}
