//! Numbers as people write them: with either decimal mark, and with their thousands grouped.

/// Longer ones are read only if they are plain.
const TIDY_BYTES_MAX: usize = 128;

/// Between thousands, besides the point or comma that is not the decimal mark.
const GROUP_MARKS: [&[u8]; 7] =
    [b" ", b"'", b"\xa0", "\u{a0}".as_bytes(), "\u{202f}".as_bytes(), "\u{2009}".as_bytes(), "’".as_bytes()];

/// What a number shows of the decimal mark.
#[derive(Clone, Copy, PartialEq)]
pub enum Shows {
    Nothing,
    Point,
    Comma,
    /// Such as `1.234`.
    PointOrThousands,
    CommaOrThousands,
}

#[inline(always)]
pub fn parse(cell: &[u8], decimal_comma: bool) -> Option<f64> {
    if decimal_comma {
        return tidied(cell, b',', b'.').or_else(|| plain(cell).filter(|x| !x.is_finite())).or_else(|| boolean(cell));
    }
    short(cell)
        .map(|(number, _)| number)
        .or_else(|| plain(cell))
        .or_else(|| tidied(cell, b'.', b','))
        .or_else(|| boolean(cell))
}

/// A cell's value if it is a number with either mark. Where it could be both, the mark is decimal.
#[inline(always)]
pub fn examine(cell: &[u8]) -> Option<(f64, Shows)> {
    let Some((number, point)) = short(cell).or_else(|| long(cell)) else { return examine_untidy(cell) };
    Some((number, shown(cell, point)))
}

#[inline(always)]
pub fn shown(cell: &[u8], point: Option<usize>) -> Shows {
    match point {
        None => Shows::Nothing,
        Some(point) if may_group(cell, point) => Shows::PointOrThousands,
        Some(_) => Shows::Point,
    }
}

/// Whether a plain number's digits before and after its point could be groups of thousands.
#[inline(always)]
fn may_group(cell: &[u8], point: usize) -> bool {
    let first = usize::from(matches!(cell[0], b'+' | b'-'));
    let has_three = matches!(cell[point + 1..], [b'0'..=b'9', b'0'..=b'9', b'0'..=b'9']);
    has_three && matches!(cell[first], b'1'..=b'9') && point - first <= 3
}

/// Most cells have a few digits and perhaps a point, and are read as one word, without a loop whose
/// length could not be predicted. Those digits and their power of ten are exact in float64, so one
/// division rounds correctly. Gives the point's position too.
#[inline(always)]
pub fn short(cell: &[u8]) -> Option<(f64, Option<usize>)> {
    const POWERS: [f64; 8] = [1e7, 1e6, 1e5, 1e4, 1e3, 1e2, 1e1, 1.0];
    const EACH_BYTE: u64 = 0x0101_0101_0101_0101;
    let is_negative = *cell.first()? == b'-';
    let word = right_aligned(&cell[is_negative.into()..])?;
    let others = (word.wrapping_add(0x76 * EACH_BYTE) | word) & (0x80 * EACH_BYTE);
    let (digits, at) = if others == 0 {
        (word, 7)
    } else {
        let at = others.trailing_zeros() as usize / 8;
        if !others.is_power_of_two() || (word >> (8 * at)) as u8 != b'.' ^ b'0' || at == 7 {
            return None;
        }
        let whole = (1 << (8 * at)) - 1;
        ((word & whole) << 8 | word & !whole << 8, at)
    };
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    let size = f64::from((fours.wrapping_mul(10_000 << 32 | 1) >> 32) as u32) / POWERS[at];
    Some((f64::from_bits(size.to_bits() | u64::from(is_negative) << 63), (at < 7).then(|| cell.len() + at - 8)))
}

/// One to eight characters, the last in the top byte, changed so that digits are their values.
#[inline(always)]
fn right_aligned(text: &[u8]) -> Option<u64> {
    let four = |bytes: &[u8; 4]| u64::from(u32::from_le_bytes(*bytes) ^ 0x3030_3030);
    let one = |at: usize| u64::from(text[at] ^ b'0') << (8 * (8 - text.len() + at));
    match text.len() {
        len @ 1..4 => Some(one(0) | one(len / 2) | one(len - 1)),
        len @ 4..=8 => Some(four(text.first_chunk()?) << (8 * (8 - len)) | four(text.last_chunk()?) << 32),
        _ => None,
    }
}

#[inline(never)]
fn long(cell: &[u8]) -> Option<(f64, Option<usize>)> {
    Some((plain(cell)?, cell.iter().position(|&byte| byte == b'.')))
}

fn examine_untidy(cell: &[u8]) -> Option<(f64, Shows)> {
    // A date, or a word.
    if matches!(cell, [_, _, _, b'0'..=b'9', b'-', _, _, b'-', ..]) || cell.first()?.is_ascii_alphabetic() {
        return boolean(cell).map(|number| (number, Shows::Nothing));
    }
    match (tidied(cell, b'.', b','), tidied(cell, b',', b'.')) {
        (Some(point), Some(comma)) if point == comma => Some((point, Shows::Nothing)),
        (Some(_), Some(comma)) if cell.contains(&b',') => Some((comma, Shows::CommaOrThousands)),
        (Some(point), Some(_)) => Some((point, Shows::PointOrThousands)),
        (Some(point), None) => Some((point, Shows::Point)),
        (None, Some(comma)) => Some((comma, Shows::Comma)),
        (None, None) => None,
    }
}

#[inline]
fn plain(cell: &[u8]) -> Option<f64> {
    fast_float2::parse(cell).ok()
}

fn boolean(cell: &[u8]) -> Option<f64> {
    let is = |word: &[u8]| cell.eq_ignore_ascii_case(word);
    is(b"true").then_some(1.0).or(is(b"false").then_some(0.0))
}

fn tidied(cell: &[u8], decimal: u8, group: u8) -> Option<f64> {
    let mut buffer = [0; TIDY_BYTES_MAX];
    plain(tidied_digits(cell, decimal, group, &mut buffer)?)
}

/// The same number as a program would write it.
fn tidied_digits<'a>(cell: &[u8], decimal: u8, group: u8, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    let mut len = 0;
    let mut push = |byte: u8| {
        len += 1;
        buffer.get_mut(len - 1).map(|slot| *slot = byte)
    };
    let mut rest = cell;
    if let Some((sign, after)) = sign(rest) {
        push(sign)?;
        rest = after;
    }
    let (starts_with_zero, mut is_first) = (rest.starts_with(b"0"), true);
    loop {
        let (digits, after) = rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
        digits.iter().try_for_each(|&digit| push(digit))?;
        let next = match after.first() {
            None => None,
            Some(&mark) if mark == decimal => None,
            Some(&mark) if mark == group => Some(&after[1..]),
            Some(_) => GROUP_MARKS.iter().find_map(|mark| after.strip_prefix(*mark)),
        };
        let fits = match (is_first, next.is_some()) {
            (true, true) => (1..=3).contains(&digits.len()) && !starts_with_zero,
            (true, false) => true,
            // India's groups are of two, but for the last.
            (false, true) => digits.len() == 3 || (digits.len() == 2 && after[0] == b','),
            (false, false) => digits.len() == 3,
        };
        fits.then_some(())?;
        (rest, is_first) = (next.unwrap_or(after), false);
        if next.is_none() {
            break;
        }
    }
    let has_fraction = rest.first() == Some(&decimal);
    while let [byte, after @ ..] = rest {
        let (byte, after) = match byte {
            b'0'..=b'9' | b'e' | b'E' => (*byte, after),
            // Fortran's exponent.
            b'd' | b'D' if has_fraction => (b'e', after),
            _ if *byte == decimal => (b'.', after),
            _ => sign(rest)?,
        };
        push(byte)?;
        rest = after;
    }
    Some(&buffer[..len])
}

fn sign(text: &[u8]) -> Option<(u8, &[u8])> {
    match text {
        [sign @ (b'+' | b'-'), rest @ ..] => Some((*sign, rest)),
        // Unicode's minus, and an en dash in UTF-8 and in Windows-1252.
        [0xe2, 0x88, 0x92, rest @ ..] | [0xe2, 0x80, 0x93, rest @ ..] | [0x96, rest @ ..] => Some((b'-', rest)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_numbers_are_those_of_the_standard_library() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..100_000 {
            let cell: String =
                (0..rng.usize(1..16)).map(|_| char::from(b"01234567890123456789..-+e"[rng.usize(..25)])).collect();
            let Ok(expected) = cell.parse::<f64>() else {
                assert!(parse(cell.as_bytes(), false).is_none(), "{cell}");
                continue;
            };
            let (number, shows) = examine(cell.as_bytes()).unwrap();
            assert_eq!(
                [number, parse(cell.as_bytes(), false).unwrap()].map(f64::to_bits),
                [expected.to_bits(); 2],
                "{cell}"
            );
            let may_have_comma = parse(cell.as_bytes(), true).is_some();
            assert!(shows == Shows::Point || may_have_comma, "{cell}");
        }
    }
}
