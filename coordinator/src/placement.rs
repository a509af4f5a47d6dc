//! Chooses the processors for a run. Pieces are computed on where they or their replicas lie, or for a
//! store-only server, elsewhere in its site. Pieces that the same processors can read have one holder.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use dunlin_common::plan::{PieceRange, Source};
use dunlin_common::transport::{Member, Role};
use dunlin_common::{Error, Result, ServerId};

use crate::number_of;

/// Of a store-only server's site, so many processors stand ready for each share of its pieces.
const CREW_MAX: usize = 3;

pub struct Placement {
    /// With a holder for every piece.
    pub sources: Vec<Arc<Source>>,
    pub holders: Vec<Vec<ServerId>>,
    /// The first leads.
    pub processors: Vec<Member>,
}

/// The `unfit` take no part, for the reasons given. If this server has pieces it leads, which saves
/// a round trip and a copy of the result. Otherwise, and if the run `gathers`, whoever has most does.
pub fn place<'a>(
    sources: impl Iterator<Item = &'a Arc<Source>>,
    me: &Member,
    members: &[Member],
    unfit: &BTreeMap<ServerId, Error>,
    gathers: bool,
) -> Result<Placement> {
    let mut holders: Vec<Vec<ServerId>> = Vec::new();
    let mut sources: Vec<Source> =
        sources.map(|source| assign(source, members, unfit, &mut holders)).collect::<Result<_>>()?;
    if holders.is_empty() {
        let fit = members.iter().filter(|member| member.plays(Role::Processor) && !unfit.contains_key(&member.id));
        let nearest = fit.min_by_key(|member| (member.id != me.id, !member.alive, member.site != me.site));
        let none =
            || Error::not_found("this federation has no processor").remedy("join a server that has the processor role");
        holders.push(vec![nearest.ok_or_else(|| unfit.values().next().cloned().unwrap_or_else(none))?.id]);
    }
    let mut shares: BTreeMap<ServerId, usize> = holders.iter().flatten().map(|&id| (id, 0)).collect();
    for range in sources.iter().flat_map(|source| &source.ranges) {
        *shares.entry(holders[range.holder][0]).or_default() += range.pieces.len();
    }
    let mut processors: Vec<Member> =
        members.iter().filter(|member| shares.contains_key(&member.id)).cloned().collect();
    processors.sort_by_key(|Member { id, .. }| Reverse((*id == me.id && shares[id] > 0 && !gathers, shares[id])));

    let mut order: Vec<usize> = (0..holders.len()).collect();
    order.sort_by_cached_key(|&holder| processors.iter().position(|processor| processor.id == holders[holder][0]));
    let mut renumbered = vec![0; order.len()];
    order.iter().enumerate().for_each(|(new, &old)| renumbered[old] = new);
    sources.iter_mut().flat_map(|source| &mut source.ranges).for_each(|range| range.holder = renumbered[range.holder]);
    let holders = order.into_iter().map(|holder| holders[holder].clone()).collect();
    Ok(Placement { sources: sources.into_iter().map(Arc::new).collect(), holders, processors })
}

fn assign(
    source: &Source,
    members: &[Member],
    unfit: &BTreeMap<ServerId, Error>,
    holders: &mut Vec<Vec<ServerId>>,
) -> Result<Source> {
    let crews: Vec<Result<Vec<ServerId>>> = source.parts.iter().map(|part| crew(part.server, members, unfit)).collect();
    let mut totals = vec![0; crews.len()];
    source.ranges.iter().for_each(|range| totals[range.part] += range.pieces.len());
    let (mut dealt, mut ranges) = (vec![0; crews.len()], Vec::new());
    for range in &source.ranges {
        let able: Vec<&Vec<ServerId>> = range.places().filter_map(|(part, _)| crews[part].as_ref().ok()).collect();
        let Some(usual) = able.first() else { return Err(crews[range.part].clone().expect_err("it is not able")) };
        // Neighbouring pieces stay together, in equal shares.
        let (dealt, share) = (&mut dealt[range.part], totals[range.part].div_ceil(usual.len()));
        let mut done = 0;
        while done < range.pieces.len() {
            let (count, mut servers) = ((range.pieces.len() - done).min(share - *dealt % share), Vec::new());
            for crew in &able {
                crew.iter().cycle().skip(*dealt / share).take(CREW_MAX).for_each(|&id| _ = number_of(&mut servers, id));
            }
            let first = range.pieces.start + done;
            ranges.push(PieceRange {
                holder: number_of(holders, servers),
                copies: range.copies.iter().map(|&(part, first)| (part, first + done)).collect(),
                ..PieceRange::new(range.part, first..first + count, range.orientation, range.window_of(done).collect())
            });
            (done, *dealt) = (done + count, *dealt + count);
        }
    }
    Ok(Source { ranges, ..source.clone() })
}

/// The processors that can compute on a store's pieces. There is at least one.
fn crew(store: ServerId, members: &[Member], unfit: &BTreeMap<ServerId, Error>) -> Result<Vec<ServerId>> {
    let store = members
        .iter()
        .find(|member| member.id == store)
        .ok_or_else(|| Error::not_found("a holder of the data has just left the federation"))?;
    let is_crew = |member: &&Member| match store.plays(Role::Processor) {
        true => member.id == store.id,
        false => member.site == store.site && member.plays(Role::Processor),
    };
    let Some(first) = members.iter().find(is_crew) else {
        return Err(Error::invalid(format!("{} holds pieces of the data, but its site has no processor to compute on them", store.name))
            .at_site(&store.site_name)
            .remedy("add `processor` to the roles in its config.toml and restart it, or add a server with `dunlin invite --same-site`"));
    };
    let fit = || members.iter().filter(is_crew).filter(|member| !unfit.contains_key(&member.id));
    let any_alive = fit().any(|member| member.alive);
    let crew: Vec<ServerId> = fit().filter(|member| member.alive == any_alive).map(|member| member.id).collect();
    if crew.is_empty() { Err(unfit[&first.id].clone()) } else { Ok(crew) }
}
