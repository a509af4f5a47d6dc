//! Complex packing: values in groups that each have a reference and a width, often as differences.

use dunlin_common::Result;
use serde::{Deserialize, Serialize};

use super::octets::Octets;
use super::packing::{BITS_MAX, Scale, bits_at};
use super::unsupported;
use crate::file::damaged;

#[derive(Clone, Serialize, Deserialize)]
pub struct Groups {
    count: usize,
    /// Of each entry in the lists of references, widths and lengths.
    bits: [usize; 3],
    width_base: usize,
    length_base: usize,
    length_step: usize,
    last_length: usize,
    /// How many of the highest integers of each width mean "missing".
    missing_codes: i64,
    /// How many times differences were taken.
    order: usize,
    /// Of each of the first values, and of the least difference.
    start_bytes: usize,
}

impl Groups {
    pub fn parse(section: Octets<'_>, is_differenced: bool) -> Result<Self> {
        let (order, start_bytes) = if is_differenced { (section.size(48, 1)?, section.size(49, 1)?) } else { (0, 0) };
        let groups = Self {
            count: section.size(32, 4)?,
            bits: [section.size(20, 1)?, section.size(37, 1)?, section.size(47, 1)?],
            width_base: section.size(36, 1)?,
            length_base: section.size(38, 4)?,
            length_step: section.size(42, 1)?,
            last_length: section.size(43, 4)?,
            missing_codes: section.unsigned(23, 1)?,
            order,
            start_bytes: if order == 0 { 0 } else { start_bytes },
        };
        let is_usual = order <= 2 && groups.missing_codes <= 2 && 8 * groups.start_bytes <= BITS_MAX;
        if groups.is_empty() || (is_usual && groups.bits.iter().all(|&bits| bits <= 32)) {
            return Ok(groups);
        }
        Err(unsupported("complex packing with such widths, differences or missing values"))
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn decode(&self, data: &[u8], scale: Scale, values: &mut [f64]) -> Result<()> {
        let outcome = match self.order {
            _ if self.count > values.len() + 1 => None,
            0 => self.decode_order::<0>(data, scale, values),
            1 => self.decode_order::<1>(data, scale, values),
            _ => self.decode_order::<2>(data, scale, values),
        };
        outcome.ok_or_else(|| damaged("the groups of its complex packing do not add up"))
    }

    fn decode_order<const ORDER: usize>(&self, data: &[u8], scale: Scale, mut values: &mut [f64]) -> Option<()> {
        let start_bits = 8 * self.start_bytes;
        let firsts: [i64; ORDER] = std::array::from_fn(|at| bits_at(data, at * start_bits, start_bits));
        let least = if start_bits == 0 {
            0
        } else {
            Octets(data).signed(ORDER * self.start_bytes + 1, self.start_bytes).ok()?
        };
        let mut bit = (ORDER + 1) * start_bits;
        let lists = self.bits.map(|bits| {
            let start = bit;
            bit += (self.count * bits).next_multiple_of(8);
            start
        });
        // Differences are between the values that are present.
        let (mut seen, mut last, mut slope) = (0, 0i64, 0i64);
        for group in 0..self.count {
            let [reference, width, length] =
                [0, 1, 2].map(|list| bits_at(data, lists[list] + group * self.bits[list], self.bits[list]));
            let width = Some(self.width_base + width as usize).filter(|&width| width <= BITS_MAX)?;
            let length = if group + 1 == self.count {
                self.last_length
            } else {
                self.length_base + length as usize * self.length_step
            };
            let members = values.split_off_mut(..length)?;
            // A group without width is missing as a whole, by its reference.
            let first_missing = (1 << width) - self.missing_codes;
            if width == 0 && reference >= (1 << self.bits[0]) - self.missing_codes {
                members.fill(f64::NAN);
                continue;
            }
            for value in members {
                let packed = bits_at(data, bit, width);
                bit += width;
                if packed >= first_missing && width > 0 {
                    *value = f64::NAN;
                    continue;
                }
                if seen < ORDER {
                    (slope, last) = (firsts[seen] - last, firsts[seen]);
                    seen += 1;
                } else {
                    let number = reference + least + packed;
                    slope = if ORDER == 2 { slope.wrapping_add(number) } else { number };
                    last = if ORDER == 0 { number } else { last.wrapping_add(slope) };
                }
                *value = scale.apply(last as f64);
            }
        }
        (values.is_empty() && bit <= 8 * data.len()).then_some(())
    }
}
