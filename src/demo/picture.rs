//! Draws a map in the terminal, two rows to a line.

use std::io::IsTerminal;

/// From cold to warm: places in the 256-colour palette, and characters for where there is none.
const COLOURS: [u8; 12] = [18, 20, 26, 32, 38, 80, 122, 193, 228, 221, 208, 160];
const SHADES: &[u8; 12] = b" .,:-~=+*#%@";

pub fn draw(kelvin: &[f64], columns: usize) -> String {
    let in_colour =
        std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let (low, high) =
        kelvin.iter().fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), &value| (low.min(value), high.max(value)));
    let level = |value: f64| (((value - low) / (high - low) * COLOURS.len() as f64) as usize).min(COLOURS.len() - 1);
    let cell = |upper: usize, lower: usize| match in_colour {
        true => format!("\x1b[38;5;{};48;5;{}m▀\x1b[0m", COLOURS[upper], COLOURS[lower]),
        false => char::from(SHADES[upper.midpoint(lower)]).into(),
    };
    let line = |rows: &[f64]| {
        (0..columns).map(|column| cell(level(rows[column]), level(rows[columns + column]))).collect::<String>() + "\n"
    };
    let scale: String = (0..COLOURS.len()).map(|level| cell(level, level).repeat(2)).collect();
    format!("{}{low:.0} K {scale} {high:.0} K\n", kelvin.chunks_exact(2 * columns).map(line).collect::<String>())
}
