//! Chooses the processors for a run. Pieces are computed on where they lie, or for a store-only
//! server, elsewhere in its site.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use dunlin_common::plan::{PartRef, PieceRange, Source};
use dunlin_common::transport::{Member, Role};
use dunlin_common::{Error, Result, ServerId};

/// The sources with a processor for every piece, and the processors. Whoever has the most pieces
/// comes first and leads, so that the fewest values move.
pub fn place<'a>(
    sources: impl Iterator<Item = &'a Arc<Source>>,
    me: &Member,
    members: &[Member],
) -> Result<(Vec<Arc<Source>>, Vec<Member>)> {
    let sources: Vec<Arc<Source>> = sources.map(|source| assign(source, members)).collect::<Result<_>>()?;
    let mut shares: BTreeMap<ServerId, usize> = BTreeMap::new();
    for source in &sources {
        source
            .ranges
            .iter()
            .for_each(|range| *shares.entry(source.parts[range.part].processor).or_default() += range.pieces.len());
    }
    let mut processors: Vec<Member> =
        members.iter().filter(|member| shares.contains_key(&member.id)).cloned().collect();
    processors.sort_by_key(|processor| Reverse(shares[&processor.id]));
    if processors.is_empty() {
        let nearest = members
            .iter()
            .filter(|member| member.plays(Role::Processor))
            .min_by_key(|member| (member.id != me.id, !member.alive, member.site != me.site));
        processors.push(nearest.cloned().ok_or_else(|| {
            Error::not_found("this federation has no processor").remedy("join a server that has the processor role")
        })?);
    }
    Ok((sources, processors))
}

fn assign(source: &Arc<Source>, members: &[Member]) -> Result<Arc<Source>> {
    let crews: Vec<Vec<ServerId>> =
        source.parts.iter().map(|part| crew(part.server, members)).collect::<Result<_>>()?;
    if source.parts.iter().zip(&crews).all(|(part, crew)| *crew == [part.server]) {
        return Ok(source.clone());
    }
    let mut totals = vec![0; crews.len()];
    source.ranges.iter().for_each(|range| totals[range.part] += range.pieces.len());
    let (mut dealt, mut parts, mut ranges) = (vec![0; crews.len()], Vec::new(), Vec::new());
    for range in &source.ranges {
        // Neighbouring pieces stay together, in equal shares.
        let (crew, dealt) = (&crews[range.part], &mut dealt[range.part]);
        let share = totals[range.part].div_ceil(crew.len());
        let mut done = 0;
        while done < range.pieces.len() {
            let count = (range.pieces.len() - done).min(share - *dealt % share);
            let part =
                crate::number_of(&mut parts, PartRef { processor: crew[*dealt / share], ..source.parts[range.part] });
            let first = range.pieces.start + done;
            ranges.push(PieceRange {
                part,
                pieces: first..first + count,
                orientation: range.orientation,
                window: range.window_of(done).collect(),
            });
            (done, *dealt) = (done + count, *dealt + count);
        }
    }
    Ok(Arc::new(Source { parts, ranges, ..Source::clone(source) }))
}

/// The processors that compute on a store's pieces.
fn crew(store: ServerId, members: &[Member]) -> Result<Vec<ServerId>> {
    let store = members
        .iter()
        .find(|member| member.id == store)
        .ok_or_else(|| Error::not_found("a holder of the data has just left the federation"))?;
    if store.plays(Role::Processor) {
        return Ok(vec![store.id]);
    }
    let crew = || members.iter().filter(|member| member.site == store.site && member.plays(Role::Processor));
    if crew().next().is_none() {
        return Err(Error::invalid(format!("{} holds pieces of the data, but its site has no processor to compute on them", store.name))
            .at_site(&store.site_name)
            .remedy("add `processor` to the roles in its config.toml and restart it, or add a server with `dunlin invite --same-site`"));
    }
    let any_alive = crew().any(|member| member.alive);
    Ok(crew().filter(|member| member.alive == any_alive).map(|member| member.id).collect())
}
