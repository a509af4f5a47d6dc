//! Stored bytes to float64: unshuffles, converts, masks and unpacks in one vectorised pass.

use multiversion::multiversion;
use serde::{Deserialize, Serialize};

const TILE_VALUES: usize = 1024;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Scalar {
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    F16,
    F32,
    F64,
}

impl Scalar {
    pub fn integer(bytes: usize, signed: bool) -> Option<Self> {
        let (with_sign, without) = match bytes {
            1 => (Self::I8, Self::U8),
            2 => (Self::I16, Self::U16),
            4 => (Self::I32, Self::U32),
            8 => (Self::I64, Self::U64),
            _ => return None,
        };
        Some(if signed { with_sign } else { without })
    }

    pub fn float(bytes: usize) -> Option<Self> {
        [Self::F16, Self::F32, Self::F64].into_iter().find(|scalar| scalar.bytes() == bytes)
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    /// The least and greatest value of an integer type.
    pub fn limits(self) -> Option<(i128, i128)> {
        let count = 1i128 << (8 * self.bytes());
        match self {
            Self::I8 | Self::I16 | Self::I32 | Self::I64 => Some((-count / 2, count / 2 - 1)),
            Self::U8 | Self::U16 | Self::U32 | Self::U64 => Some((0, count - 1)),
            Self::F16 | Self::F32 | Self::F64 => None,
        }
    }
}

/// A stored value, kept exactly: neighbouring 64-bit integers share a float64.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Number {
    Int(i128),
    Float(f64),
}

impl Number {
    pub fn to_f64(self) -> f64 {
        f64::of(self)
    }
}

/// How a variable's bytes stand for numbers. The marks and bounds all fit `scalar`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Encoding {
    pub scalar: Scalar,
    pub big_endian: bool,
    /// Stored values that mean missing, as do those below `low` or above `high`.
    pub missing: Vec<Number>,
    pub low: Option<Number>,
    pub high: Option<Number>,
    /// The scale and the offset.
    pub packing: Option<(f64, f64)>,
}

impl Encoding {
    pub fn plain(scalar: Scalar, big_endian: bool) -> Self {
        Self { scalar, big_endian, missing: Vec::new(), low: None, high: None, packing: None }
    }

    /// Whether the bytes are the wanted numbers already.
    pub fn is_native(&self) -> bool {
        let masks = !self.missing.is_empty() || self.low.is_some() || self.high.is_some();
        self.scalar == Scalar::F64 && !self.big_endian && !masks && self.packing.is_none()
    }

    /// Fills `values` from the first elements of `bytes`. If those are `shuffled`, they hold
    /// every element's first byte, then every second byte, and so on.
    pub fn decode(&self, bytes: &[u8], shuffled: bool, values: &mut [f64]) {
        decode(self, bytes, shuffled, values);
    }
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
fn decode(encoding: &Encoding, bytes: &[u8], shuffled: bool, values: &mut [f64]) {
    let input = Input { bytes, shuffled, big_endian: encoding.big_endian };
    match encoding.scalar {
        Scalar::I8 => convert(encoding, input, values, i8::from_le_bytes),
        Scalar::U8 => convert(encoding, input, values, u8::from_le_bytes),
        Scalar::I16 => convert(encoding, input, values, i16::from_le_bytes),
        Scalar::U16 => convert(encoding, input, values, u16::from_le_bytes),
        Scalar::I32 => convert(encoding, input, values, i32::from_le_bytes),
        Scalar::U32 => convert(encoding, input, values, u32::from_le_bytes),
        Scalar::I64 => convert(encoding, input, values, i64::from_le_bytes),
        Scalar::U64 => convert(encoding, input, values, u64::from_le_bytes),
        Scalar::F16 => convert(encoding, input, values, widen_half),
        Scalar::F32 => convert(encoding, input, values, f32::from_le_bytes),
        Scalar::F64 => convert(encoding, input, values, f64::from_le_bytes),
    }
}

/// Inlined, like all that it calls, so that it is compiled for each of `decode`'s targets.
#[inline(always)]
fn convert<T: Element, const N: usize>(
    encoding: &Encoding,
    input: Input<'_>,
    values: &mut [f64],
    load: impl Fn([u8; N]) -> T + Copy,
) {
    let (low, high) = (encoding.low.map_or(T::LEAST, T::of), encoding.high.map_or(T::GREATEST, T::of));
    let (usual, further) = encoding.missing.split_at(encoding.missing.len().min(2));
    let marked = !usual.is_empty();
    let [first, second] = [usual.first(), usual.last()].map(|mark| mark.copied().map_or(T::LEAST, T::of));
    if encoding.packing.is_none() && encoding.low.or(encoding.high).is_none() && first == second {
        input.each(values, |bytes, value| *value = load(bytes).unless(marked & (load(bytes) == first)));
    } else {
        // Adding -0 changes nothing, not even the sign of a zero.
        let (scale, offset) = encoding.packing.unwrap_or((1.0, -0.0));
        input.each(values, |bytes, value| {
            let stored = load(bytes);
            let missing = (marked & ((stored == first) | (stored == second))) | (stored < low) | (stored > high);
            *value = stored.unless(missing) * scale + offset;
        });
    }
    for mark in further.iter().copied().map(T::of) {
        input.each(values, |bytes, value| *value = if load(bytes) == mark { f64::NAN } else { *value });
    }
}

#[derive(Clone, Copy)]
struct Input<'a> {
    bytes: &'a [u8],
    shuffled: bool,
    big_endian: bool,
}

impl Input<'_> {
    /// Hands each element's bytes, least significant first, to `visit`.
    #[inline(always)]
    fn each<const N: usize>(self, values: &mut [f64], visit: impl Fn([u8; N], &mut f64)) {
        let len = values.len();
        if self.shuffled {
            let mut planes = [self.bytes; N];
            for (byte, plane) in planes.iter_mut().enumerate() {
                let position = if self.big_endian { N - 1 - byte } else { byte };
                *plane = &self.bytes[position * (self.bytes.len() / N)..][..len];
            }
            // Bytes are put together in whole vectors only if nothing wider shares their loop.
            let mut tile = [[0; N]; TILE_VALUES];
            for (nth, values) in values.chunks_mut(TILE_VALUES).enumerate() {
                let (tile, mut parts) = (&mut tile[..values.len()], planes);
                for part in &mut parts {
                    *part = &part[nth * TILE_VALUES..][..tile.len()];
                }
                for at in 0..tile.len() {
                    for byte in 0..N {
                        tile[at][byte] = parts[byte][at];
                    }
                }
                tile.iter().zip(values).for_each(|(&element, value)| visit(element, value));
            }
            return;
        }
        let pairs = self.bytes.as_chunks::<N>().0[..len].iter().zip(values);
        if self.big_endian {
            for (&(mut element), value) in pairs {
                element.reverse();
                visit(element, value);
            }
        } else {
            for (&element, value) in pairs {
                visit(element, value);
            }
        }
    }
}

#[inline(always)]
fn widen_half(bytes: [u8; 2]) -> f32 {
    let bits = u32::from(u16::from_le_bytes(bytes));
    let (sign, magnitude) = ((bits & 0x8000) << 16, (bits & 0x7fff) << 13);
    if bits & 0x7c00 == 0x7c00 {
        return f32::from_bits(sign | magnitude | f32::INFINITY.to_bits());
    }
    // The exponents' biases differ by 112. Multiplying corrects that, for subnormals too.
    f32::from_bits(sign | magnitude) * (1u128 << 112) as f32
}

trait Element: Copy + PartialOrd {
    const LEAST: Self;
    const GREATEST: Self;
    fn of(number: Number) -> Self;
    /// As float64, or NaN.
    fn unless(self, is_missing: bool) -> f64;
}

macro_rules! elements {
    ($least:ident, $greatest:ident, via $float:ty: $($type:ty),*) => {$(
        impl Element for $type {
            const LEAST: Self = Self::$least;
            const GREATEST: Self = Self::$greatest;

            fn of(number: Number) -> Self {
                match number {
                    Number::Int(int) => int as Self,
                    Number::Float(float) => float as Self,
                }
            }

            #[inline(always)]
            fn unless(self, is_missing: bool) -> f64 {
                (if is_missing { <$float>::NAN } else { self as $float }).into()
            }
        }
    )*};
}

// Those that float32 holds exactly are masked in it, twice as many at once.
elements!(MIN, MAX, via f32: i8, u8, i16, u16);
elements!(MIN, MAX, via f64: i32, u32, i64, u64);
elements!(NEG_INFINITY, INFINITY, via f32: f32);
elements!(NEG_INFINITY, INFINITY, via f64: f64);
