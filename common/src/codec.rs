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
                Ok(bytemuck::pod_collect_to_vec(bytes))
            }
        }

        deserializer.deserialize_bytes(Floats)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
