//! What each kind of stage sends between sites: in words, and in bytes where those are sure.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dunlin_common::access::over_export_cap;
use dunlin_common::api::{Export, Ordered};
use dunlin_common::cut::{Cut, Grouping, Portion, Reworked, Slice};
use dunlin_common::plan::{Holder, LEAD};
use dunlin_common::{Result, ServerId, text};

use crate::planner::Planned;

const NOTHING: &str = "nothing";

/// A distributed value.
#[derive(Clone)]
pub struct Spread {
    pub cut: Arc<Cut>,
    /// Its pieces are sure to be as large as the data they cover.
    pub is_unreduced: bool,
}

impl Spread {
    fn piece_bytes(&self, piece: usize) -> u64 {
        if self.is_unreduced { self.cut.piece_bytes(piece) as u64 } else { 0 }
    }

    fn portion_bytes(&self, portion: &Portion) -> u64 {
        let share = |bytes: u64, slice: &Slice| bytes / slice.of.max(1) as u64 * (slice.end - slice.start) as u64;
        portion.slices.iter().fold(self.piece_bytes(portion.piece), share)
    }

    /// At least.
    pub fn bytes(&self) -> u64 {
        (0..self.cut.pieces()).map(|piece| self.piece_bytes(piece)).fold(0, u64::saturating_add)
    }
}

pub struct Moves<'a> {
    planned: &'a Planned,
    /// What is sure to leave each holder for another site.
    exported_bytes: Vec<u64>,
}

impl<'a> Moves<'a> {
    pub fn new(planned: &'a Planned) -> Self {
        Self { planned, exported_bytes: vec![0; planned.usual.len()] }
    }

    fn site(&self, holder: Holder) -> ServerId {
        self.planned.usual[holder].site
    }

    fn send(&mut self, bytes: u64, from: Holder, to: &[ServerId]) {
        if to.iter().any(|site| *site != self.site(from)) {
            self.exported_bytes[from] = self.exported_bytes[from].saturating_add(bytes);
        }
    }

    /// Fails where a processor would be over its share of its site's cap.
    pub fn exports(&self) -> Result<Ordered<Export>> {
        let mut exports: Ordered<Export> = Ordered::new();
        for (holder, (&bytes, &bytes_max)) in self.exported_bytes.iter().zip(&self.planned.export_bytes_max).enumerate()
        {
            let (site, usual) = (&self.planned.site_labels[holder], &self.planned.usual);
            let colleagues: BTreeSet<_> =
                usual.iter().filter(|other| other.site == self.site(holder)).map(|other| other.id).collect();
            let own = usual.iter().zip(&self.exported_bytes).filter(|(other, _)| other.id == usual[holder].id);
            if own.map(|(_, bytes)| *bytes).fold(0, u64::saturating_add) > bytes_max / colleagues.len() as u64 {
                return Err(over_export_cap(bytes_max).at_site(site));
            }
            let export = exports.entry(site.clone()).or_insert(Export { bytes_at_least: 0, bytes_max });
            export.bytes_at_least = export.bytes_at_least.saturating_add(bytes);
        }
        exports.sort_keys();
        Ok(exports)
    }

    pub fn by_site(&self, cut: &Cut) -> Ordered<usize> {
        let mut sites = Ordered::new();
        for (holder, share) in cut.shares(0..cut.pieces()) {
            *sites.entry(self.planned.site_labels[holder].clone()).or_default() += share;
        }
        sites.sort_keys();
        sites
    }

    /// The cut of a map over these. Bytes count only if the map is `certain` to run.
    pub fn pair(&mut self, inputs: &[Spread], certain: bool) -> Result<(Arc<Cut>, String)> {
        if inputs.iter().all(|input| input.cut == inputs[0].cut) {
            return Ok((inputs[0].cut.clone(), NOTHING.into()));
        }
        let pairing = Cut::pair(&inputs.iter().map(|input| &*input.cut).collect::<Vec<_>>())?;
        let mut moving = BTreeMap::new();
        for (piece, members) in pairing.members.iter().enumerate() {
            for (nth, (input, &member)) in inputs.iter().zip(members).enumerate() {
                let (from, to) = (input.cut.holder(member), pairing.cut.holder(piece));
                if self.site(from) != self.site(to) {
                    let portion = pairing.portion(piece, (nth, &input.cut), member);
                    let bytes = input.portion_bytes(&portion);
                    moving.insert((nth, portion, to), (from, bytes));
                }
            }
        }
        let bytes = moving.values().map(|(_, bytes)| *bytes).fold(0, u64::saturating_add);
        moving
            .iter()
            .filter(|_| certain)
            .for_each(|((.., to), &(from, bytes))| self.send(bytes, from, &[self.site(*to)]));
        let moves = match moving.len() {
            0 => NOTHING.into(),
            count if bytes == 0 => format!("{} to their partners", text::count(count, "mapped value")),
            count => format!("{} to their partners, at least {}", text::count(count, "slice"), text::bytes(bytes)),
        };
        Ok((pairing.cut, moves))
    }

    pub fn rework(&mut self, input: &Spread, reworked: &Reworked, certain: bool) -> String {
        let (mut count, mut bytes) = (0, 0);
        for (piece, making) in reworked.pieces.iter().enumerate() {
            let to = self.site(reworked.cut.holder(piece));
            for portion in making.portions() {
                let (from, size) = (input.cut.holder(portion.piece), input.portion_bytes(&portion));
                if self.site(from) != to {
                    (count, bytes) = (count + 1, bytes + size);
                    self.send(if certain { size } else { 0 }, from, &[to]);
                }
            }
        }
        if count == 0 {
            NOTHING.into()
        } else {
            format!("{}, at least {}", text::count(count, "edge"), text::bytes(bytes))
        }
    }

    pub fn tree(&self, cut: &Cut, grouping: &Grouping, commutes: bool) -> String {
        let moving = |(piece, members): (usize, &Vec<usize>)| {
            let senders = members
                .chunk_by(|&a, &b| cut.holder(a) == cut.holder(b))
                .map(|stretch| self.site(cut.holder(stretch[0])));
            let senders = senders.filter(|&site| site != self.site(grouping.cut.holder(piece)));
            if commutes { senders.collect::<BTreeSet<_>>().len() } else { senders.count() }
        };
        match grouping.members.iter().enumerate().map(moving).sum() {
            0 => NOTHING.into(),
            count if commutes => {
                format!("{}; each site combines its own pieces first", text::count(count, "partial result"))
            }
            count => format!(
                "{}, one for each stretch of neighbouring pieces, as order is kept",
                text::count(count, "partial result")
            ),
        }
    }

    pub fn fold(&self, cut: &Cut) -> String {
        let holders: Vec<Holder> = (0..cut.pieces()).map(|piece| cut.holder(piece)).collect();
        let stretches: Vec<&[Holder]> = holders.chunk_by(|a, b| a == b).collect();
        match stretches.iter().filter(|stretch| self.site(stretch[0]) != self.site(LEAD)).count() {
            0 => NOTHING.into(),
            trips if stretches.len() <= self.planned.usual.len() => {
                format!("the accumulator, in {}", text::count(trips, "trip"))
            }
            trips => {
                format!("the accumulator, in {}; or the mapped values, if they are small", text::count(trips, "trip"))
            }
        }
    }

    pub fn gather(&mut self, spread: &Spread, certain: bool) -> String {
        let (cut, lead) = (&spread.cut, self.site(LEAD));
        let moving: Vec<usize> = (0..cut.pieces()).filter(|&piece| self.site(cut.holder(piece)) != lead).collect();
        moving
            .iter()
            .filter(|_| certain)
            .for_each(|&piece| self.send(spread.piece_bytes(piece), cut.holder(piece), &[lead]));
        match moving.len() {
            0 => NOTHING.into(),
            count => format!("{} to {}", text::count(count, "whole piece"), self.planned.site_labels[LEAD]),
        }
    }

    pub fn deliver_piece(&mut self, spread: &Spread) {
        self.send(spread.piece_bytes(0), spread.cut.holder(0), &[self.site(LEAD), self.planned.user_site]);
    }

    pub fn deliver_from_lead(&mut self, bytes: u64) {
        self.send(bytes, LEAD, &[self.planned.user_site]);
    }
}
