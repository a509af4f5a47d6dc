//! Sharing the blocks of one reduction among threads, in a way that depends on shapes alone.

use std::ops::Range;

use dunlin_common::{Error, Result, grid};

use super::blocks::{Blocks, volume};
use super::pass::{Pass, Repeated};
use super::tally::Tally;

/// Less than this is not worth handing to another thread.
pub const SEGMENT_VALUES_MIN: usize = 1 << 17;
const SEGMENTS_MAX: usize = 64;
/// Segments are few enough that each of their states takes in this many values on average...
const VALUES_PER_STATE: usize = 32;
/// ...or that their states together cover the result only this often.
const RESULT_COPIES: usize = 2;

/// Blocks that one thread takes in turn, and the cells that they touch in each pass.
struct Segment<'a> {
    blocks: &'a [usize],
    reach: Vec<Range<usize>>,
}

/// For each pass, tallies that between them have taken in every value once.
pub fn accumulate(source: &dyn Blocks, shape: &[usize], passes: &[Pass]) -> Result<Vec<Vec<Tally>>> {
    let (mut order, values) = checked_blocks(source, shape)?;
    if passes.iter().all(|pass| pass.weights.is_some()) {
        order.retain(|&block| !passes.iter().all(|pass| pass.ignores(&source.region(block))));
    }
    let mut count = 1 << (values / SEGMENT_VALUES_MIN).min(order.len()).clamp(1, SEGMENTS_MAX).ilog2();
    if count == 1 {
        let whole = Segment { blocks: &order, reach: passes.iter().map(|pass| 0..pass.cells).collect() };
        return run(source, passes, &[whole]);
    }
    let cells: usize = passes.iter().map(|pass| pass.cells).sum();
    let states_max = (values / VALUES_PER_STATE).max(cells * RESULT_COPIES);
    if let Some(largest) = passes.iter().max_by_key(|pass| pass.cells).filter(|_| count * cells > states_max) {
        // Blocks that feed the same cells go together, so that a segment needs only their states.
        order.sort_by_cached_key(|&block| largest.reach(&source.region(block)).start);
    }
    let reach = |block: usize| {
        let region = source.region(block);
        passes.iter().map(|pass| pass.reach(&region)).collect()
    };
    let bound = |segment: usize, count: usize| order.len() * segment / count;
    let blocks = |segment, count| &order[bound(segment, count)..bound(segment + 1, count)];
    let mut reaches: Vec<Vec<Range<usize>>> =
        (0..count).filter_map(|at| blocks(at, count).iter().map(|&block| reach(block)).reduce(cover)).collect();
    while reaches.iter().flatten().map(Range::len).sum::<usize>() > states_max {
        reaches = reaches.chunks(2).filter_map(|pair| pair.iter().cloned().reduce(cover)).collect();
        count /= 2;
    }
    let segments: Vec<Segment> =
        reaches.into_iter().enumerate().map(|(at, reach)| Segment { blocks: blocks(at, count), reach }).collect();
    run(source, passes, &segments)
}

fn cover(mut a: Vec<Range<usize>>, b: Vec<Range<usize>>) -> Vec<Range<usize>> {
    for (a, b) in a.iter_mut().zip(b) {
        *a = a.start.min(b.start)..a.end.max(b.end);
    }
    a
}

/// The blocks that are not empty, and their number of values, which must be the shape's.
fn checked_blocks(source: &dyn Blocks, shape: &[usize]) -> Result<(Vec<usize>, usize)> {
    let misfit = || Error::internal(format!("the piece's blocks do not tile its shape {shape:?}"));
    let (mut blocks, mut values) = (Vec::new(), 0usize);
    for block in 0..source.count() {
        let region = source.region(block);
        if region.len() != shape.len() || region.iter().zip(shape).any(|(range, &len)| range.end > len) {
            return Err(misfit());
        }
        values = values.saturating_add(volume(&region));
        blocks.extend((volume(&region) > 0).then_some(block));
    }
    if grid::volume(shape) == Some(values) { Ok((blocks, values)) } else { Err(misfit()) }
}

/// Halves the segments, so that tallies meet in a fixed order and few are alive at once.
fn run(source: &dyn Blocks, passes: &[Pass], segments: &[Segment]) -> Result<Vec<Vec<Tally>>> {
    if let [Segment { blocks, reach }] = segments {
        let mut tallies: Vec<Tally> =
            passes.iter().zip(reach).map(|(pass, cells)| Tally::new(pass.kind, cells.clone())).collect();
        let mut copies: Vec<[Repeated; 2]> = passes.iter().map(|_| Default::default()).collect();
        source.visit(blocks, &mut |region, values| {
            for ((tally, pass), copies) in tallies.iter_mut().zip(passes).zip(&mut copies) {
                tally.add(pass, region, values, copies);
            }
        })?;
        return Ok(tallies.into_iter().map(|tally| vec![tally]).collect());
    }
    let (left, right) = segments.split_at(segments.len() / 2);
    let (left, right) = rayon::join(|| run(source, passes, left), || run(source, passes, right));
    let mut all = left?;
    for (ours, theirs) in all.iter_mut().zip(right?) {
        for tally in theirs {
            match ours.iter_mut().find(|known| known.cells == tally.cells) {
                Some(known) => known.absorb(&tally),
                None => ours.push(tally),
            }
        }
    }
    Ok(all)
}
