//! The binary encoding of messages and stored records. Only this module knows bincode.
//!
//! Encoded types must be flat: a recursive one would let a peer overflow the stack.

use bincode::config::{self, Config};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// The largest message. It also bounds what a forged length can make the decoder allocate.
pub const MESSAGE_BYTES_MAX: usize = 1 << 31;

fn format() -> impl Config {
    config::standard().with_limit::<MESSAGE_BYTES_MAX>()
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    bincode::serde::encode_to_vec(value, format()).expect("every wire type has a known length")
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    match bincode::serde::borrow_decode_from_slice(bytes, format()) {
        Ok((value, used)) if used == bytes.len() => Ok(value),
        Ok(_) => Err(Error::invalid("a message has bytes after its end")),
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
