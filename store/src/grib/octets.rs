//! The numbers in a section, by the octets that WMO's manual gives for them, which count from 1.

use dunlin_common::Result;

use crate::file::damaged;

#[derive(Clone, Copy)]
pub struct Octets<'a>(pub &'a [u8]);

impl<'a> Octets<'a> {
    pub fn bytes(self, at: usize, width: usize) -> Result<&'a [u8]> {
        self.0.get(at - 1..at - 1 + width).ok_or_else(|| damaged("a section of a GRIB message is too short"))
    }

    /// What follows the first `skipped` octets, counted from 1 again.
    pub fn after(self, skipped: usize) -> Self {
        Self(self.0.get(skipped..).unwrap_or_default())
    }

    pub fn byte(self, at: usize) -> Result<u8> {
        Ok(self.bytes(at, 1)?[0])
    }

    pub fn unsigned(self, at: usize, width: usize) -> Result<i64> {
        Ok(self.bytes(at, width)?.iter().fold(0, |number, &byte| number << 8 | i64::from(byte)))
    }

    pub fn size(self, at: usize, width: usize) -> Result<usize> {
        Ok(self.unsigned(at, width)? as usize)
    }

    /// A sign bit, then the magnitude.
    pub fn signed(self, at: usize, width: usize) -> Result<i64> {
        let (number, sign) = (self.unsigned(at, width)?, 1 << (8 * width - 1));
        Ok(if number & sign == 0 { number } else { sign - number })
    }

    /// What `read` gives, unless every bit is set, which marks it as missing.
    pub fn given(self, at: usize, width: usize, read: fn(Self, usize, usize) -> Result<i64>) -> Result<Option<i64>> {
        let is_missing = self.bytes(at, width)?.iter().all(|&byte| byte == 0xff);
        Ok((!is_missing).then_some(read(self, at, width)?))
    }

    /// A scale factor in one octet, and then a value in four.
    pub fn scaled(self, at: usize, read: fn(Self, usize, usize) -> Result<i64>) -> Result<Scaled> {
        Ok(Scaled { factor: self.given(at, 1, Self::signed)?, value: self.given(at + 1, 4, read)? })
    }

    pub fn ieee(self, at: usize) -> Result<f64> {
        Ok(f32::from_bits(self.unsigned(at, 4)? as u32).into())
    }

    /// Edition 1 has the floats of IBM's System/360.
    pub fn ibm(self, at: usize) -> Result<f64> {
        let (head, fraction) = (i32::from(self.byte(at)?), self.unsigned(at + 1, 3)? as f64);
        Ok(if head < 128 { fraction } else { -fraction } * 16f64.powi((head & 127) - 70))
    }
}

#[derive(Clone, Copy, Default)]
pub struct Scaled {
    pub factor: Option<i64>,
    pub value: Option<i64>,
}

impl Scaled {
    pub fn number(self) -> Option<f64> {
        self.times_ten_to(0)
    }

    /// Rounded only once, so that 995 thousandths is the 0.995 that a user types.
    pub fn times_ten_to(self, power: i32) -> Option<f64> {
        let (value, power) = (self.value? as f64, power - self.factor.unwrap_or(0) as i32);
        Some(if power < 0 { value / 10f64.powi(-power) } else { value * 10f64.powi(power) })
    }
}
