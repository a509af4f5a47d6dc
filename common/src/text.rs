//! Wording that errors and reports share, and the order of file names.

use std::cmp::Ordering;

/// The candidate that `wanted` is most likely a slip for.
pub fn closest<'a>(wanted: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let wanted = wanted.to_lowercase();
    candidates
        .into_iter()
        .map(|name| (strsim::osa_distance(&wanted, &name.to_lowercase()), name))
        .filter(|(distance, _)| *distance <= (wanted.chars().count() + 1) / 3)
        .min()
        .map(|(_, name)| name)
}

/// The remedy for a name that was not found among `candidates`, which are `things`.
pub fn choose_from(wanted: &str, things: &str, candidates: &[impl AsRef<str>]) -> String {
    if candidates.is_empty() {
        return format!("there are no {things}");
    }
    let guess = closest(wanted, candidates.iter().map(AsRef::as_ref));
    let guess = guess.map(|name| format!("did you mean `{name}`? ")).unwrap_or_default();
    format!("{guess}the {things} are {}", list(candidates))
}

/// `a, b, c`, cut short when there are too many to read.
pub fn list(items: &[impl AsRef<str>]) -> String {
    const SHOWN_MAX: usize = 30;
    let shown: Vec<&str> = items.iter().take(SHOWN_MAX).map(AsRef::as_ref).collect();
    match items.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// `1 piece`, `2 pieces`
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `221 kB`
pub fn bytes(bytes: u64) -> String {
    let mut size = bytes as f64;
    for unit in ["B", "kB", "MB", "GB", "TB"] {
        if size < 999.5 {
            let decimals = usize::from(size < 99.95 && unit != "B");
            return format!("{size:.decimals$} {unit}");
        }
        size /= 1000.0;
    }
    format!("{size:.1} PB")
}

/// Compares with digits read as numbers, so that `r2` comes before `r10`.
pub fn natural_order(a: &str, b: &str) -> Ordering {
    fn tokens(text: &str) -> impl Iterator<Item = (u8, usize, &[u8])> {
        text.as_bytes().chunk_by(|x, y| x.is_ascii_digit() && y.is_ascii_digit()).map(|token| {
            if !token[0].is_ascii_digit() {
                return (token[0], 0, &token[..0]);
            }
            let digits = &token[token.iter().take_while(|&&digit| digit == b'0').count()..];
            (b'0', digits.len(), digits)
        })
    }
    tokens(a).cmp(tokens(b)).then_with(|| a.cmp(b))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_order_as_numbers() {
        let mut names = ["r10.npy", "r2.npy", "r02b.npy", "q99.npy", "r1_10.npy", "r1_9.npy"];
        names.sort_by(|a, b| natural_order(a, b));
        assert_eq!(names, ["q99.npy", "r1_9.npy", "r1_10.npy", "r2.npy", "r02b.npy", "r10.npy"]);
    }

    #[test]
    fn only_near_names_are_suggested() {
        assert_eq!(closest("tiem", ["lat", "time"]), Some("time"));
        assert_eq!(closest("depth", ["lat", "time"]), None);
    }
}
