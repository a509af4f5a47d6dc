//! An output as the data of a later run. Its pieces are read where they were made.

use std::sync::Arc;

use dunlin_common::access::User;
use dunlin_common::cut::{Cut, Portion};
use dunlin_common::history::History;
use dunlin_common::kept::{self, Claim, Kept};
use dunlin_common::options::Holds;
use dunlin_common::plan::{Columns, Orientation, PartRef, PieceRange, Source};
use dunlin_common::table::{Cells, Column};
use dunlin_common::{Array, Coord, DatasetId, Digest, Error, Grid, Labels, Layout, Result, ServerId, Value};
use parking_lot::Mutex;

use super::{Bundle, Place, Share, Stored, gone, key, leaf, stored};
use crate::Host;
use crate::evaluate::narrow;
use crate::join::STACKED;
use crate::recipe::malformed;

/// From the lead: the output's layout, and where its pieces are.
pub async fn describe(host: &Arc<Host>, user: &User, claim: Claim, name: &str) -> Result<(Source, History)> {
    claim.check(user, &*host.transport)?;
    let (me, Stored { place, history }) = (host.transport.me().id, stored(host, &claim, name).await?);
    let dataset = DatasetId { owner: me, name: format!("{}:{name}", claim.run) };
    let mut source = Source::empty(dataset);
    let place = match place {
        Place::Here(value) => {
            describe_whole(&mut source, &value.unpack(&[])?, me)?;
            kept::Place::Whole(name.into())
        }
        Place::AtSites { cut, shares, field, whole } => {
            let is_stacked = describe_pieces(&mut source, &cut, &shares, &field, whole)?;
            kept::Place::Bundled { field, known: cut.grid.coords.clone(), is_stacked }
        }
    };
    let file_axes = (0..source.grid.dims.len()).map(Some).collect();
    let orientations = vec![Orientation { file_axes, ..Orientation::default() }];
    Ok((Source { kept: Some(Kept { claim, place }), orientations, ..source }, history))
}

fn numbering(pieces: usize) -> Arc<Grid> {
    let coords = vec![Arc::new(Coord::along(STACKED, Labels::Positions(0..pieces)))];
    Arc::new(Grid { dims: vec![STACKED.into()], shape: vec![pieces], coords })
}

fn describe_whole(source: &mut Source, value: &Value, lead: ServerId) -> Result<()> {
    (source.holds, source.grid) = match value {
        Value::Set(_) => (Holds::Set, numbering(1)),
        Value::File(_) => (Holds::File, numbering(1)),
        other => {
            let Layout { grid, units } = other.layout()?;
            source.units = units;
            (Holds::Array, grid)
        }
    };
    source.parts.push(PartRef { server: lead, digest: Digest::of(&[]) });
    source.ranges.push(PieceRange::new(0, 0..1, 0, Vec::new()));
    Ok(())
}

/// What the pieces of a distributed output are together, noted while the first is at hand.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub enum Whole {
    Array { grid: Arc<Grid>, units: Option<Arc<str>>, keys: Vec<Column>, is_stacked: bool },
    Sets,
    Other,
}

impl Whole {
    /// `joined` has the dimensions and shape of the whole, and `first` is a piece's grid.
    pub fn array(cut: &Cut, mut joined: Grid, first: &Layout) -> Self {
        let (is_stacked, mut keys) = (joined.dims.len() > first.grid.dims.len(), Vec::new());
        for coord in &first.grid.coords {
            match cut.grid.coord(&coord.name).filter(|planned| planned.dims == coord.dims) {
                _ if cut.dims().all(|dim| coord.axis(dim).is_none()) => joined.coords.push(coord.clone()),
                Some(planned) => joined.coords.push(planned.clone()),
                None => keys.push(Column { name: coord.name.clone(), cells: Cells::of(coord), is_key: true }),
            }
        }
        if is_stacked {
            joined.coords.extend(numbering(cut.pieces()).coords.clone());
        }
        Self::Array { grid: joined.into(), units: first.units.clone(), keys, is_stacked }
    }
}

fn describe_pieces(source: &mut Source, cut: &Cut, shares: &[Share], name: &str, whole: Whole) -> Result<bool> {
    let is_stacked = match whole {
        Whole::Array { grid, units, keys, is_stacked } => {
            source.columns = (!keys.is_empty()).then(|| Columns { numbers: Vec::new(), keys, conditions: Vec::new() });
            (source.grid, source.units) = (grid, units);
            is_stacked
        }
        Whole::Sets => {
            (source.grid, source.holds) = (numbering(cut.pieces()), Holds::Set);
            true
        }
        Whole::Other => {
            return Err(Error::invalid(format!(
                "the output `{name}` holds neither arrays nor sets, so it cannot be a run's data"
            ))
            .remedy("return numbers from the `map` that makes it"));
        }
    };
    // The values may have their dimensions in another order than the data had.
    let mut axes: Vec<(usize, usize)> = cut.dims().filter_map(|dim| source.grid.axis(dim)).zip(0..).collect();
    axes.sort_unstable();
    source.along = if is_stacked { vec![0] } else { axes.iter().map(|(axis, _)| *axis).collect() };
    let mut ranges = Vec::new();
    for (part, Share { server, digest, pieces }) in shares.iter().enumerate() {
        source.parts.push(PartRef { server: *server, digest: *digest });
        for (nth, &piece) in pieces.iter().enumerate() {
            let window = match is_stacked {
                true => std::iter::once(piece..piece + 1).collect(),
                false => axes.iter().map(|&(_, nth)| cut.window(piece)[nth].clone()).collect(),
            };
            ranges.push((piece, PieceRange::new(part, nth..nth + 1, 0, window)));
        }
    }
    ranges.sort_by_key(|(piece, _)| *piece);
    source.ranges = ranges.into_iter().map(|(_, range)| range).collect();
    Ok(is_stacked)
}

/// Reads this processor's pieces of an output.
pub struct Reader {
    kept: Kept,
    /// The latest bundles, as threads go through neighbouring pieces.
    recent: Mutex<Vec<(Digest, Arc<[Value]>)>>,
}

impl Reader {
    pub fn new(host: &Host, kept: &Kept, user: &User) -> Result<Self> {
        kept.claim.check(user, &*host.transport).map(|()| Self { kept: kept.clone(), recent: Mutex::default() })
    }

    /// `planned` is the piece's grid, and `orientation` says what a selection left of it.
    pub fn read(
        &self,
        host: &Host,
        at: (Digest, usize),
        orientation: &Orientation,
        planned: &Grid,
        portion: &Portion,
    ) -> Result<Value> {
        let value = self.bundle(host, at.0)?.get(at.1).cloned().ok_or_else(malformed)?;
        let Ok(mut array) = value.array() else { return Ok(value) };
        if let kept::Place::Bundled { is_stacked: true, .. } = self.kept.place {
            let entry = planned.without(&Vec::from_iter(1..planned.dims.len()));
            array =
                Array::new(Grid::clone(array.grid()).behind(&entry)?, array.values().to_vec(), array.units.clone())?;
        }
        for crop in &orientation.crops {
            let fits = array.grid().shape.get(crop.axis) == Some(&crop.of)
                && crop.stretches.iter().all(|at| at.start <= at.end && at.end <= crop.of);
            let mut grid = fits.then(|| Grid::clone(array.grid())).ok_or_else(malformed)?;
            grid.pick(crop.axis, &crop.stretches);
            array = array.pick(crop.axis, &crop.stretches, grid)?;
        }
        // A selection may have renumbered longitudes.
        for ours in planned.coords.iter().filter(|coord| coord.is_longitude()) {
            if array.grid().coord(&ours.name).is_some_and(|own| own.has_meridians_of(ours)) {
                array = array.with_coord(ours);
            }
        }
        let agrees =
            |dim: &String| planned.own_coord(dim).zip(array.grid().own_coord(dim)).is_none_or(|(a, b)| a.matches(b));
        if (&array.grid().dims, &array.grid().shape) != (&planned.dims, &planned.shape)
            || !planned.dims.iter().all(agrees)
        {
            return Err(Error::invalid("the pieces of this output do not fit together")
                .remedy("combine them with `tree … across` along each dimension that the map has changed"));
        }
        portion.slices.iter().try_fold(Value::Array(array), |value, slice| narrow(&value, planned, slice))
    }

    fn bundle(&self, host: &Host, digest: Digest) -> Result<Arc<[Value]>> {
        if let Some((_, values)) = self.recent.lock().iter().find(|(known, _)| *known == digest) {
            return Ok(values.clone());
        }
        let Claim { author, run, .. } = &self.kept.claim;

        let values: Arc<[Value]> = match &self.kept.place {
            kept::Place::Whole(name) => match host.shelf.load(&key(*run, author, name))?.ok_or_else(gone)? {
                Stored { place: Place::Here(value), .. } => [value.unpack(&[])?].into(),
                _ => return Err(malformed()),
            },
            kept::Place::Bundled { field, known, .. } => {
                let bundle: Bundle = host.shelf.load(&key(*run, author, &digest))?.ok_or_else(gone)?;
                bundle.pieces.into_iter().map(|(_, piece)| leaf(&piece.unpack(known)?, field)).collect::<Result<_>>()?
            }
        };
        let mut recent = self.recent.lock();
        recent.insert(0, (digest, values.clone()));
        recent.truncate(host.compute.threads() + 1);
        Ok(values)
    }
}
