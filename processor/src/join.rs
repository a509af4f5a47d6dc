//! Joins the pieces of a distributed value into one: for `gather`, and to fetch an output.

use std::sync::Arc;

use dunlin_common::cut::Cut;
use dunlin_common::outcome::Outline;
use dunlin_common::{Array, Coord, Error, Grid, Labels, Result, Set, Value, codec, grid, text};
use ndarray::{ArrayD, ArrayViewD, ArrayViewMutD, Slice};

/// The dimension along which pieces are stacked when they no longer run along their cut.
pub const STACKED: &str = "piece";

/// A joined value goes on in one message, which has some room to spare for its coordinates.
const JOINED_BYTES_MAX: usize = codec::MESSAGE_BYTES_MAX / 16 * 15;

pub fn check_size(bytes: usize) -> Result<()> {
    if bytes <= JOINED_BYTES_MAX {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "this is too large to join in one place: the limit is {}",
        text::bytes(JOINED_BYTES_MAX as u64)
    ))
    .remedy("reduce it further where it lies"))
}

pub fn join(cut: &Cut, pieces: &[Value]) -> Result<Value> {
    match pieces {
        [only] => Ok(only.clone()),
        [Value::Record(first), ..] => {
            let field = |name: &Arc<str>| {
                let fields =
                    pieces.iter().map(|piece| piece.record()?.field(name).cloned()).collect::<Result<Vec<_>>>()?;
                Ok((name.clone(), join(cut, &fields)?))
            };
            first.0.iter().map(|(name, _)| field(name)).collect::<Result<_>>().map(Value::Record)
        }
        [Value::Set(_), ..] => join_sets(pieces).map(Value::Set),
        [Value::Text(_) | Value::List(_) | Value::File(_), ..] => Value::List(pieces.into()).within_depth(),
        _ => join_arrays(cut, &pieces.iter().map(Value::array).collect::<Result<Vec<_>>>()?).map(Value::Array),
    }
}

/// What `join` would give, from the outlines of several pieces that are not records.
pub fn outline(cut: &Cut, pieces: &[&Outline]) -> Result<Outline> {
    let units = match pieces[0] {
        Outline::Set { .. } => return Ok(Outline::Set { size: None }),
        Outline::List { .. } | Outline::File { .. } | Outline::Scalar(dunlin_common::program::Literal::Text(_)) => {
            return Ok(Outline::List { len: pieces.len() });
        }
        Outline::Array { units, .. } | Outline::Measure { units, .. } => units.clone(),
        Outline::Scalar(_) => None,
    };
    let forms: Vec<Form<'_>> = pieces
        .iter()
        .map(|piece| match piece {
            Outline::Array { dims, shape, .. } => (&dims[..], &shape[..]),
            _ => (&[][..], &[][..]),
        })
        .collect();
    let (Grid { dims, shape, .. }, _) = arrange(cut, &forms)?;
    Ok(Outline::Array { dims, shape, units, pieces: pieces.len() })
}

/// An array's dimensions and shape.
type Form<'a> = (&'a [String], &'a [usize]);

/// The joined dimensions and shape; and unless the pieces are stacked, the axes of the cut in them.
fn arrange(cut: &Cut, pieces: &[Form<'_>]) -> Result<(Grid, Option<Vec<usize>>)> {
    let mut grid = Grid { dims: pieces[0].0.to_vec(), shape: pieces[0].1.to_vec(), coords: Vec::new() };
    let axes: Option<Vec<usize>> = cut.dims().map(|dim| grid.axis(dim)).collect();
    let fills_its_window = |axes: &[usize], piece: usize| {
        let mut shape = grid.shape.clone();
        axes.iter().zip(cut.window(piece)).for_each(|(&axis, range)| shape[axis] = range.len());
        pieces[piece] == (&grid.dims[..], &shape[..])
    };
    if let Some(axes) = axes.filter(|axes| (0..pieces.len()).all(|piece| fills_its_window(axes, piece))) {
        axes.iter().zip(&cut.along).for_each(|(&axis, &along)| grid.shape[axis] = cut.grid.shape[along]);
        return Ok((grid, Some(axes)));
    }
    if pieces.iter().any(|piece| *piece != pieces[0]) || cut.dims().chain([STACKED]).any(|dim| grid.axis(dim).is_some())
    {
        return Err(misfit(cut));
    }
    grid.dims.insert(0, STACKED.into());
    grid.shape.insert(0, pieces.len());
    Ok((grid, None))
}

fn misfit(cut: &Cut) -> Error {
    let dims: Vec<&str> = cut.dims().collect();
    Error::invalid(format!(
        "pieces that are cut along {} cannot be joined, as their values do not fit together",
        text::list(&dims)
    ))
    .remedy("combine them with `tree … across` along each dimension that the map has reduced")
}

fn join_arrays(cut: &Cut, pieces: &[Array]) -> Result<Array> {
    let forms: Vec<Form<'_>> = pieces.iter().map(|piece| (&piece.grid().dims[..], &piece.grid().shape[..])).collect();
    let (mut grid, axes) = arrange(cut, &forms)?;
    for coord in &pieces[0].grid().coords {
        let is_shared = |piece: &Array| piece.grid().coord(&coord.name).is_some_and(|other| coord.matches(other));
        if cut.dims().any(|dim| coord.axis(dim).is_some()) {
            let planned = cut.grid.coord(&coord.name).filter(|whole| whole.dims == coord.dims).cloned();
            grid.coords.extend(planned.or_else(|| join_key(cut, pieces, &coord.name).map(Arc::new)));
        } else if pieces.iter().all(is_shared) {
            grid.coords.push(coord.clone());
        } else if !coord.dims.is_empty() {
            return Err(misfit(cut));
        }
    }
    let mut values = vec![f64::NAN; grid::allocatable(&grid.shape)?];
    if let Some(axes) = axes {
        let mut whole = ArrayViewMutD::from_shape(&grid.shape[..], &mut values).expect("allocated for this shape");
        for (number, piece) in pieces.iter().enumerate() {
            let place = cut.piece_grid(number);
            let is_astray = |dim: &str| {
                place.own_coord(dim).zip(piece.grid().own_coord(dim)).is_some_and(|(wanted, own)| !wanted.matches(own))
            };
            if cut.dims().any(is_astray) {
                return Err(misfit(cut));
            }
            let window = |axis: usize| {
                axes.iter()
                    .position(|&along| along == axis)
                    .map_or(Slice::from(..), |index| cut.window(number)[index].clone().into())
            };
            whole.slice_each_axis_mut(|at| window(at.axis.0)).assign(&piece.view());
        }
    } else {
        grid.coords.push(Arc::new(Coord::along(STACKED, Labels::Positions(0..pieces.len()))));
        values.iter_mut().zip(pieces.iter().flat_map(Array::values)).for_each(|(slot, value)| *slot = *value);
    }
    grid.check()?;
    let units = pieces[0].units.clone().filter(|_| pieces.iter().all(|piece| piece.units == pieces[0].units));
    Array::new(grid, values, units)
}

/// A coordinate that only the pieces have, such as a table's key, laid out along the whole cut.
fn join_key(cut: &Cut, pieces: &[Array], name: &str) -> Option<Coord> {
    fn paste<T: Clone>(cut: &Cut, shape: &[usize], missing: T, pieces: Vec<&[T]>) -> Option<Vec<T>> {
        let mut whole = ArrayD::from_elem(shape, missing);
        for (number, labels) in pieces.into_iter().enumerate() {
            let mut place = whole.slice_each_axis_mut(|at| cut.window(number)[at.axis.0].clone().into());
            let labels = ArrayViewD::from_shape(place.shape().to_vec(), labels).ok()?;
            place.assign(&labels);
        }
        Some(whole.into_raw_vec_and_offset().0)
    }
    let shape: Vec<usize> = cut.along.iter().map(|&axis| cut.grid.shape[axis]).collect();
    let is_along_cut = |key: &&Arc<Coord>| key.dims.len() == 1 && cut.dims().any(|dim| dim == key.dims[0]);
    let keys: Vec<_> =
        pieces.iter().map(|piece| piece.grid().coord(name).filter(is_along_cut)).collect::<Option<_>>()?;
    let labels = if let Labels::Texts(_) = keys[0].labels {
        let texts = keys.iter().map(|key| if let Labels::Texts(texts) = &key.labels { Some(&texts[..]) } else { None });
        Labels::Texts(paste(cut, &shape, String::new(), texts.collect::<Option<_>>()?)?)
    } else {
        let numbers: Vec<_> = keys.iter().map(|key| key.labels.numbers()).collect::<Option<_>>()?;
        Labels::Numbers(paste(cut, &shape, f64::NAN, numbers.iter().map(|numbers| &**numbers).collect())?)
    };
    Some(keys[0].relabelled(cut.dims().map(str::to_owned).collect(), shape, labels))
}

fn join_sets(pieces: &[Value]) -> Result<Set> {
    let (mut numbers, mut texts) = (Vec::new(), Vec::new());
    for piece in pieces {
        match piece {
            Value::Set(Set::Numbers(members)) => numbers.extend_from_slice(members),
            Value::Set(Set::Texts(members)) => texts.extend(members.iter()),
            other => return Err(other.unexpected("a set, as the first piece is")),
        }
    }
    match (numbers.is_empty(), texts.is_empty()) {
        (_, true) => Ok(Set::of_numbers(numbers)),
        (true, false) => Ok(Set::of_texts(texts)),
        (false, false) => Err(Error::invalid("sets of numbers and sets of texts cannot be joined")),
    }
}
