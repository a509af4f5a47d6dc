//! Truncated and corrupt tables cost one request.

use dunlin_common::pieces::Part;
use fastrand::Rng;

use super::{columns, dressed, gzip, load, with_file};

/// Returns how many of the damaged copies were refused. A panic in the reader shows as an error
/// that its structure makes no sense, which only a library has leave to cause.
pub fn corrupt(bytes: &[u8], rng: &mut Rng, rounds: usize, may_panic: bool) -> usize {
    let attempt = |_: &usize| {
        let mut bytes = bytes.to_vec();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..bytes.len());
            match rng.u8(..8) {
                0 => bytes.truncate(at + 1),
                1 => bytes[at..].iter_mut().take(4).for_each(|byte| *byte = 0xff),
                _ => bytes[at] = [0, b'"', b'\n', b',', b'#', rng.u8(..), bytes[at] ^ 1][rng.usize(..7)],
            }
        }
        let outcome = with_file(&bytes, "", "", |indexed| {
            columns(&indexed)?;
            // Only a table of one kind is a set.
            Ok(indexed.read_set(0).is_ok())
        });
        let Err(error) = outcome.map_err(|error| error.to_string()) else { return false };
        assert!(error.starts_with("table: ") && (may_panic || !error.contains("makes no sense")), "{error}");
        true
    };
    (0..rounds).filter(attempt).count()
}

#[test]
fn damaged_csv_is_read_or_refused() {
    let mut rng = Rng::with_seed(1);
    let refused: usize = (0..150).map(|seed| corrupt(&dressed::table(seed).1, &mut rng, 8, false)).sum();
    assert!((100..1100).contains(&refused), "{refused}");
}

#[test]
fn damage_to_gzip_never_changes_a_number() {
    let text: String = (0..200).map(|at| format!("{at},{}.5\n", at * at)).collect();
    let (packed, expected) = (gzip(text.as_bytes()), load(text.as_bytes(), "", "").unwrap());
    for at in (2..packed.len()).step_by(5).chain([packed.len() - 1]) {
        let error = load(&packed[..at], "", "").unwrap_err().to_string();
        assert!(error.contains("truncated"), "{at} bytes: {error}");
        let mut flipped = packed.clone();
        flipped[at] ^= 4;
        assert!(load(&flipped, "", "").ok().is_none_or(|table| table == expected), "byte {at}");
    }
}
