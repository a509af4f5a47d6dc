//! The binary encoding of messages and stored records. Only this module knows bincode.
//!
//! Encoded types must be flat: a recursive one would let a peer overflow the stack.

use bincode::BorrowDecode;
use bincode::config::{self, Config};
use bincode::de::read::{Reader, SliceReader};
use bincode::de::{Decoder, DecoderImpl};
use bincode::serde::BorrowCompat;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// The largest message.
pub const MESSAGE_BYTES_MAX: usize = 1 << 31;

/// bincode charges a number its size in memory, which is at most this many times its encoding.
const EXPANSION_MAX: usize = 16;
const BUDGET_BYTES_MAX: usize = usize::MAX / 2;

fn format() -> impl Config {
    config::standard().with_limit::<BUDGET_BYTES_MAX>()
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    bincode::serde::encode_to_vec(value, format()).expect("every wire type has a known length")
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let mut decoder = DecoderImpl::new(SliceReader::new(bytes), format(), ());
    // The limit is a constant, so all of it that this message cannot need is spent beforehand.
    // A forged length then fails before anything is allocated for it.
    let spent = decoder.claim_bytes_read(BUDGET_BYTES_MAX - bytes.len() * EXPANSION_MAX);
    match spent.and_then(|()| BorrowCompat::<T>::borrow_decode(&mut decoder)) {
        Ok(_) if decoder.reader().peek_read(1).is_some() => Err(Error::invalid("a message has bytes after its end")),
        Ok(BorrowCompat(value)) => Ok(value),
        Err(error) => Err(Error::invalid(format!("a message cannot be decoded: {error}"))),
    }
}

/// Encodes numbers as they lie in memory, which is ten times faster than one at a time.
pub mod floats {
    use serde::de::{Error, Visitor};
    use serde::{Deserializer, Serializer};

    const _: () = assert!(cfg!(target_endian = "little"), "the wire format is little-endian");

    pub fn serialize<S: Serializer>(values: &[f64], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(bytemuck::cast_slice(values))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<f64>, D::Error> {
        struct Floats;

        impl Visitor<'_> for Floats {
            type Value = Vec<f64>;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("the bytes of float64 numbers")
            }

            fn visit_bytes<E: Error>(self, bytes: &[u8]) -> Result<Vec<f64>, E> {
                if !bytes.len().is_multiple_of(size_of::<f64>()) {
                    return Err(E::invalid_length(bytes.len(), &self));
                }
                Ok(bytes.as_chunks().0.iter().map(|&number| f64::from_le_bytes(number)).collect())
            }
        }

        deserializer.deserialize_bytes(Floats)
    }
}

/// Encodes a coordinate's numbers as runs of even steps, where that is shorter and gives the same bits.
/// Otherwise a long time axis would make a plan larger than the partial results.
pub mod steps {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    #[derive(Serialize, Deserialize)]
    struct Plain(#[serde(with = "super::floats")] Vec<f64>);

    /// Neighbours take turns to step, as the starts and ends of bounds do. The count's type bounds
    /// what a forged message can make its reader allocate.
    #[derive(Serialize, Deserialize)]
    struct Run {
        first: [f64; 2],
        step: f64,
        count: u8,
    }

    impl Run {
        fn numbers(&self) -> impl Iterator<Item = f64> {
            (0..self.count).map(|at| self.first[usize::from(at % 2)] + f64::from(at / 2) * self.step)
        }

        fn leading(numbers: &[f64]) -> Option<Self> {
            let &[a, b, c] = numbers.first_chunk()?;
            let longest = Self { first: [a, b], step: c - a, count: u8::MAX - 1 };
            let is_exact = |(made, given): &(f64, &f64)| made.is_finite() && made.to_bits() == given.to_bits();
            let count = longest.numbers().zip(numbers).take_while(is_exact).count();
            (count > 3).then_some(Self { count: count as u8, ..longest })
        }
    }

    pub fn serialize<S: Serializer>(mut rest: &[f64], serializer: S) -> Result<S::Ok, S::Error> {
        let (mut parts, mut plain) = (Vec::new(), Vec::new());
        while let Some(&next) = rest.first() {
            if let Some(run) = Run::leading(rest) {
                rest = &rest[usize::from(run.count)..];
                parts.push((Plain(std::mem::take(&mut plain)), run));
            } else {
                plain.push(next);
                rest = &rest[1..];
            }
        }
        (parts, Plain(plain)).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<f64>, D::Error> {
        let (parts, Plain(rest)) = <(Vec<(Plain, Run)>, Plain)>::deserialize(deserializer)?;
        let count: usize = parts.iter().map(|(plain, run)| plain.0.len() + usize::from(run.count)).sum();
        let mut numbers = Vec::with_capacity(count + rest.len());
        parts.iter().for_each(|(plain, run)| numbers.extend(plain.0.iter().copied().chain(run.numbers())));
        numbers.extend(rest);
        Ok(numbers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn even_steps_are_short_and_all_numbers_keep_their_bits() {
        #[derive(Serialize, serde::Deserialize)]
        struct Axis(#[serde(with = "steps")] Vec<f64>);

        let bits = |numbers: &[f64]| numbers.iter().map(|number| number.to_bits()).collect::<Vec<_>>();
        let days: Vec<f64> = (0..9999).map(|day| 43_200.0 + 86_400.0 * f64::from(day)).collect();
        let bounds: Vec<f64> = days.iter().flat_map(|noon| [noon - 43_200.0, noon + 43_200.0]).collect();
        let tenths: Vec<f64> = (0..999).map(|tenth| f64::from(tenth) / 10.0).collect();
        let odd = vec![0.0, 0.0, 0.0, 0.0, -0.0, f64::NAN, f64::INFINITY, 1.0, 2.0];
        for (numbers, bytes_each) in [(days, 0.11), (bounds, 0.11), (tenths, 8.01), (odd, 8.0)] {
            let encoded = encode(&Axis(numbers.clone()));
            assert!(encoded.len() as f64 <= bytes_each * numbers.len() as f64, "{}", encoded.len());
            assert_eq!(bits(&decode::<Axis>(&encoded).unwrap().0), bits(&numbers));
        }
    }

    #[test]
    fn a_forged_length_is_refused_before_it_is_allocated() {
        let error = decode::<String>(&encode(&(1u64 << 30, 0u8))).unwrap_err();
        assert!(error.message().contains("LimitExceeded"), "{error}");
    }

    #[test]
    fn the_densest_encoding_is_within_the_budget() {
        let zeros = vec![0i128; 1000];
        assert_eq!(decode::<Vec<i128>>(&encode(&zeros)), Ok(zeros));
        assert!(decode::<u8>(&[1, 2]).is_err());
    }
}
