//! Where a field's values lie and how they are packed, and unpacking them.

use std::ops::Range;

use dunlin_common::Result;
use multiversion::multiversion;
use serde::{Deserialize, Serialize};

use super::complex::Groups;
use super::{codecs, unsupported};
use crate::file::{DataFile, damaged};

/// What one read of eight bytes holds, wherever in a byte it starts. No float64 keeps more.
pub const BITS_MAX: usize = 56;

/// After a field's values: edition 1 pads to records of 120 bytes. More means that its grid is another.
const PADDING_BYTES_MAX: u64 = 128;

#[derive(Clone, Serialize, Deserialize)]
pub struct Packed {
    method: Method,
    scale: Scale,
    /// The number of values that are packed, which edition 1 does not state.
    count: Option<usize>,
    bitmap: Option<Range<u64>>,
    data: Range<u64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Method {
    Simple { bits: u8 },
    Complex(Groups),
    Ieee { is_double: bool },
    Jpeg2000,
    Png,
    Ccsds { bits: u8, flags: u8, block: u8, interval: u16 },
}

/// From a packed integer to its value.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Scale {
    reference: f64,
    binary: f64,
    decimal: f64,
}

impl Scale {
    pub fn new(reference: f64, binary: i64, decimal: i64) -> Result<Self> {
        let scale = Self { reference, binary: 2f64.powi(binary as i32), decimal: 10f64.powi(-decimal as i32) };
        let is_sane = reference.is_finite() && scale.binary.is_normal() && scale.decimal.is_normal();
        if is_sane { Ok(scale) } else { Err(damaged("its values have an impossible scale")) }
    }

    #[inline(always)]
    pub fn apply(self, packed: f64) -> f64 {
        (packed * self.binary + self.reference) * self.decimal
    }
}

impl Packed {
    pub fn new(
        method: Method,
        scale: Scale,
        count: Option<usize>,
        bitmap: Option<Range<u64>>,
        data: Range<u64>,
    ) -> Result<Self> {
        match method {
            Method::Simple { bits } if usize::from(bits) > BITS_MAX => {
                Err(unsupported(format!("packing in {bits} bits")))
            }
            _ => Ok(Self { method, scale, count, bitmap, data }),
        }
    }

    /// Whether it fits a grid, as far as headers show.
    pub fn check(&self, points: usize) -> Result<()> {
        match &self.bitmap {
            Some(bitmap) => check_length("bitmap", bitmap, points, 1),
            None => self.check_count(points),
        }
    }

    fn check_count(&self, present: usize) -> Result<()> {
        if let Some(count) = self.count.filter(|&count| count != present) {
            return Err(damaged(format!("it has {count} values for {present} points")));
        }
        match self.method {
            Method::Simple { bits } if bits > 0 && present > 0 => check_length("data", &self.data, present, bits),
            Method::Ieee { is_double } => check_length("data", &self.data, present, if is_double { 64 } else { 32 }),
            _ => Ok(()),
        }
    }

    /// Fills `values`, one for each point of the grid, in the order in which they are stored.
    pub fn read(&self, file: &DataFile, values: &mut [f64]) -> Result<()> {
        let Some(bitmap) = &self.bitmap else { return self.decode(&read(file, &self.data)?, values) };
        let mut bitmap = read(file, bitmap)?;
        bitmap.truncate(values.len().div_ceil(8));
        let spare_bits = 8 * bitmap.len() - values.len();
        *bitmap.last_mut().expect("a grid has points") &= 0xff << spare_bits;
        let present = bitmap.iter().map(|byte| byte.count_ones() as usize).sum();
        self.check_count(present)?;
        let absent = values.len() - present;
        self.decode(&read(file, &self.data)?, &mut values[absent..])?;
        spread(&bitmap, absent, values);
        Ok(())
    }

    fn decode(&self, data: &[u8], values: &mut [f64]) -> Result<()> {
        match &self.method {
            _ if values.is_empty() => {}
            // Writers leave the value of a constant field unscaled, whatever its scale factors say.
            Method::Simple { bits: 0 } => values.fill(self.scale.reference),
            Method::Complex(groups) if groups.is_empty() => values.fill(self.scale.reference),
            Method::Simple { bits } => unpack(data, usize::from(*bits), self.scale, values),
            Method::Complex(groups) => groups.decode(data, self.scale, values)?,
            Method::Ieee { is_double: true } => convert(data, values, f64::from_be_bytes),
            Method::Ieee { is_double: false } => convert(data, values, |bytes| f32::from_be_bytes(bytes).into()),
            Method::Jpeg2000 => codecs::jpeg2000(data, self.scale, values)?,
            Method::Png => codecs::png(data, self.scale, values)?,
            &Method::Ccsds { bits, flags, block, interval } => {
                codecs::ccsds(data, (bits, flags, block, interval), self.scale, values)?;
            }
        }
        Ok(())
    }
}

fn check_length(what: &str, section: &Range<u64>, count: usize, bits: u8) -> Result<()> {
    let (found, needed) = (section.end.saturating_sub(section.start), (count as u64 * u64::from(bits)).div_ceil(8));
    if (needed..needed + PADDING_BYTES_MAX).contains(&found) {
        return Ok(());
    }
    Err(damaged(format!("it has {found} bytes of {what}, where its grid needs {needed}")))
}

fn read(file: &DataFile, range: &Range<u64>) -> Result<Vec<u8>> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    file.read_at(range.start, &mut bytes)?;
    Ok(bytes)
}

/// Moves the values, which start at `next`, forward to the points that the bitmap marks.
fn spread(bitmap: &[u8], mut next: usize, values: &mut [f64]) {
    let len = values.len();
    for (start, &byte) in (0..).step_by(8).zip(bitmap) {
        if byte == 0xff {
            values.copy_within(next..next + 8, start);
            next += 8;
            continue;
        }
        for point in start..len.min(start + 8) {
            let is_present = byte << (point - start) >= 0x80;
            values[point] = std::hint::select_unpredictable(is_present, values[next.min(len - 1)], f64::NAN);
            next += usize::from(is_present);
        }
    }
}

/// The integer of up to `BITS_MAX` bits that starts at a bit. Past the end there are zeros.
#[inline(always)]
pub fn bits_at(data: &[u8], bit: usize, width: usize) -> i64 {
    let rest = data.get(bit / 8..).unwrap_or_default();
    let word = rest.first_chunk().copied().unwrap_or_else(|| padded(rest));
    // In two steps, as a width of 0 would shift by 64.
    (u64::from_be_bytes(word) << (bit % 8) >> 1 >> (63 - width)) as i64
}

#[cold]
fn padded(bytes: &[u8]) -> [u8; 8] {
    std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))
}

/// Scales big-endian integers of one width, of which `data` must hold enough.
#[multiversion(targets("x86_64+avx2+bmi2"))]
pub fn unpack(data: &[u8], bits: usize, scale: Scale, values: &mut [f64]) {
    match bits {
        8 => convert(data, values, |[byte]| scale.apply(byte.into())),
        16 => convert(data, values, |bytes| scale.apply(u16::from_be_bytes(bytes).into())),
        32 => convert(data, values, |bytes| scale.apply(u32::from_be_bytes(bytes).into())),
        _ => {
            let done = if bits <= 25 { unpack_eights(data, bits, scale, values) } else { 0 };
            for (at, value) in values.iter_mut().enumerate().skip(done) {
                *value = scale.apply(bits_at(data, at * bits, bits) as f64);
            }
        }
    }
}

/// Eight integers take `bits` whole bytes, so each eight lie alike, which vectorises. Every integer
/// must lie within four bytes. Returns how many were done: the last few are too near the end.
#[inline(always)]
fn unpack_eights(data: &[u8], bits: usize, scale: Scale, values: &mut [f64]) -> usize {
    // The cap never bites, but spares the checks of bounds.
    let starts: [usize; 8] = std::array::from_fn(|at| (at * bits / 8).min(28));
    let shifts: [u32; 8] = std::array::from_fn(|at| (at * bits % 8) as u32);
    let mut done = 0;
    for (eight, bytes) in values.as_chunks_mut::<8>().0.iter_mut().zip(data.array_windows::<32>().step_by(bits)) {
        let words: [u32; 8] =
            std::array::from_fn(|at| u32::from_be_bytes(*bytes[starts[at]..].first_chunk().expect("four bytes")));
        *eight = std::array::from_fn(|at| scale.apply(f64::from((words[at] << shifts[at] >> (32 - bits)) as i32)));
        done += 8;
    }
    done
}

#[inline(always)]
fn convert<const N: usize>(data: &[u8], values: &mut [f64], value_of: impl Fn([u8; N]) -> f64) {
    let items = &data.as_chunks().0[..values.len()];
    values.iter_mut().zip(items).for_each(|(value, &bytes)| *value = value_of(bytes));
}
