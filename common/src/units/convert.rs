//! The factor and offset between two units of one quantity.

use std::f64::consts::PI;

use super::{Powers, same};
use crate::{Error, Result};

/// Powers of metre, kilogram, second, kelvin, mole and radian.
type Quantity = [i64; 6];

const NUMBER: Quantity = [0; 6];
const LENGTH: Quantity = [1, 0, 0, 0, 0, 0];
const MASS: Quantity = [0, 1, 0, 0, 0, 0];
const TIME: Quantity = [0, 0, 1, 0, 0, 0];
const TEMPERATURE: Quantity = [0, 0, 0, 1, 0, 0];
const ANGLE: Quantity = [0, 0, 0, 0, 0, 1];
const PRESSURE: Quantity = [-1, 1, -2, 0, 0, 0];
const SPEED: Quantity = [1, 0, -1, 0, 0, 0];

/// The standard calendar's mean.
const YEAR_SECONDS: f64 = 365.2425 * 86_400.0;

/// Each unit's spellings, its size in SI units, and whether it takes prefixes.
const UNITS: &[(&[&str], f64, Quantity, bool)] = &[
    (&["m"], 1.0, LENGTH, true),
    (&["g"], 1e-3, MASS, true),
    (&["s"], 1.0, TIME, true),
    (&["mol"], 1.0, [0, 0, 0, 0, 1, 0], true),
    (&["Pa"], 1.0, PRESSURE, true),
    (&["bar"], 1e5, PRESSURE, true),
    (&["N"], 1.0, [1, 1, -2, 0, 0, 0], true),
    (&["J"], 1.0, [2, 1, -2, 0, 0, 0], true),
    (&["W"], 1.0, [2, 1, -3, 0, 0, 0], true),
    (&["L", "l"], 1e-3, [3, 0, 0, 0, 0, 0], true),
    (&["K", "degC"], 1.0, TEMPERATURE, false),
    (&["degF"], 5.0 / 9.0, TEMPERATURE, false),
    (&["min", "minute", "minutes"], 60.0, TIME, false),
    (&["h"], 3600.0, TIME, false),
    (&["d"], 86_400.0, TIME, false),
    (&["year", "years", "yr"], YEAR_SECONDS, TIME, false),
    (&["decade"], 10.0 * YEAR_SECONDS, TIME, false),
    (&["century"], 100.0 * YEAR_SECONDS, TIME, false),
    (&["in", "inch", "inches"], 0.0254, LENGTH, false),
    (&["ft", "foot", "feet"], 0.3048, LENGTH, false),
    (&["knot", "knots", "kt", "kts"], 1852.0 / 3600.0, SPEED, false),
    (&["mph"], 0.44704, SPEED, false),
    (&["atm"], 101_325.0, PRESSURE, false),
    (&["%"], 1e-2, NUMBER, false),
    (&["ppm"], 1e-6, NUMBER, false),
    (&["ppb"], 1e-9, NUMBER, false),
    (&["rad", "radian", "radians"], 1.0, ANGLE, false),
    (&["degree", "deg", "degrees_north", "degrees_east"], PI / 180.0, ANGLE, false),
];

const PREFIXES: [(&str, f64); 11] = [
    ("n", 1e-9),
    ("u", 1e-6),
    ("µ", 1e-6),
    ("m", 1e-3),
    ("c", 1e-2),
    ("d", 1e-1),
    ("h", 1e2),
    ("k", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
];

/// Rain is given by mass or by depth, and this is liquid water's density in kg m-3.
const WATER_DENSITY: f64 = 1000.0;

/// `x * scale + offset` is in the units `to`. A lone temperature counts as a reading, not a difference.
pub fn conversion(from: &str, to: &str) -> Result<(f64, f64)> {
    if same(from, to) {
        return Ok((1.0, 0.0));
    }
    let (ours, theirs) = (Measure::of(from)?, Measure::of(to)?);
    let is_rain = |mass: &Measure, depth: &Measure| {
        let rate = mass.quantity[2];
        matches!(rate, 0 | -1) && mass.quantity == [-2, 1, rate, 0, 0, 0] && depth.quantity == [1, 0, rate, 0, 0, 0]
    };
    let density = match () {
        () if ours.quantity == theirs.quantity && ours.is_like(&theirs) => 1.0,
        () if is_rain(&ours, &theirs) => 1.0 / WATER_DENSITY,
        () if is_rain(&theirs, &ours) => WATER_DENSITY,
        () => {
            return Err(Error::invalid(format!(
                "`{from}` cannot be converted to `{to}`: they measure different things"
            ))
            .remedy("multiply by what relates them, and name the result's units with `with_units`"));
        }
    };
    let scale = ours.size / theirs.size * density;
    Ok((scale, theirs.freezing - ours.freezing * scale))
}

struct Measure {
    size: f64,
    quantity: Quantity,
    /// Which of the base units its symbols are made of, even where they cancel.
    made_of: [bool; 6],
    /// For a lone temperature, the reading at which water freezes.
    freezing: f64,
}

impl Measure {
    fn of(text: &str) -> Result<Self> {
        let totals = Powers::read(text).totals();
        let freezing = match Vec::from_iter(totals.iter().map(|(symbol, power)| (*symbol, *power)))[..] {
            [("K", 1)] => 273.15,
            [("degF", 1)] => 32.0,
            _ => 0.0,
        };
        let mut measure = Self { size: 1.0, quantity: NUMBER, made_of: [false; 6], freezing };
        for (symbol, power) in totals {
            let (size, quantity) = look_up(symbol).ok_or_else(|| {
                Error::invalid(format!("the unit `{symbol}` has no size that Dunlin knows"))
                    .remedy("multiply by the factor yourself, and name the result's units with `with_units`")
            })?;
            measure.size *= size.powf(power as f64);
            for (base, exponent) in quantity.into_iter().enumerate() {
                measure.quantity[base] += exponent * power;
                measure.made_of[base] |= exponent != 0;
            }
        }
        Ok(measure)
    }

    /// A ratio by mass is not one by volume.
    fn is_like(&self, other: &Self) -> bool {
        self.quantity != NUMBER
            || self.made_of == other.made_of
            || [self, other].iter().any(|side| side.made_of == [false; 6])
    }
}

fn look_up(symbol: &str) -> Option<(f64, Quantity)> {
    let unit = |name: &str| UNITS.iter().find(|(names, ..)| names.contains(&name));
    let prefixed = |&(prefix, factor): &(&str, f64)| {
        let &(_, size, quantity, takes_prefixes) = unit(symbol.strip_prefix(prefix)?)?;
        takes_prefixes.then_some((size * factor, quantity))
    };
    let plain = unit(symbol).map(|&(_, size, quantity, _)| (size, quantity));
    let factor = || Some((symbol.parse().ok().filter(|factor: &f64| factor.is_normal())?, NUMBER));
    plain.or_else(|| PREFIXES.iter().find_map(prefixed)).or_else(factor)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_pairs_convert_both_ways() {
        for (x, from, y, to) in [
            (303.15, "K", 30.0, "degC"),
            (212.0, "degF", 100.0, "Celsius"),
            (-40.0, "degF", 233.15, "kelvin"),
            (1.0, "K s-1", 86_400.0, "degC/day"),
            (0.02, "K year-1", 0.2, "degC/decade"),
            (1013.25, "hPa", 1.0, "atm"),
            (850.0, "millibars", 85_000.0, "Pa"),
            (10.0, "m s**-1", 36.0, "km/h"),
            (1e-5, "kg m-2 s-1", 0.864, "mm/day"),
            (0.002, "m", 2.0, "kg m-2"),
            (0.012, "kg kg-1", 12.0, "g/kg"),
            (0.5, "1", 50.0, "%"),
            (35.0, "1e-3", 3.5, "%"),
            (1.0, "W m-2", 0.0864, "MJ m-2 d-1"),
            (180.0, "degrees_east", PI, "rad"),
        ] {
            for (x, from, y, to) in [(x, from, y, to), (y, to, x, from)] {
                let (scale, offset) = conversion(from, to).unwrap();
                assert!((x * scale + offset - y).abs() < 1e-12 * y.abs(), "{x} {from} is {} {to}", x * scale + offset);
            }
        }
    }

    #[test]
    fn unlike_things_do_not_convert() {
        for (from, to) in [("K", "m"), ("kg/kg", "mol/mol"), ("mm/month", "mm/day"), ("C", "K"), ("kg", "m3")] {
            assert!(conversion(from, to).is_err(), "{from} to {to}");
        }
    }
}
