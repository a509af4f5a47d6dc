//! Fields that share a name but cannot be one array, and the key that tells them apart.

use std::collections::{HashMap, HashSet};

use dunlin_common::{Error, text};

use super::field::{Field, KEYS};

/// What one variable has throughout.
const CONSTANT_KEYS: [&str; 4] = ["paramId", "typeOfLevel", "stepType", "gridType"];

/// The values of `dataType` that are states of a model or an ensemble's members, and so may be mixed.
const STATES: [&str; 8] = ["an", "fc", "af", "cf", "pf", "cp", "fg", "4v"];

pub struct Clash<'a> {
    pub key: &'static str,
    pair: [&'a Field; 2],
    problem: &'static str,
}

/// All that fields must share besides their grid, which is also what files must share.
pub fn title(field: &Field) -> String {
    let mut words = vec![field.get("typeOfLevel").to_string()];
    words.extend(Some(field.get("stepType").to_string()).filter(|step_type| step_type != "instant"));
    words.extend(statistic(field).map(|data_type| format!("dataType={data_type}")));
    words.extend(field.labels.qualifiers.iter().map(|(key, number)| format!("{key}={number}")));
    format!("{} ({})", field.parameter.name, words.join(", "))
}

/// The type of data, if it is such as an ensemble's mean or spread.
fn statistic(field: &Field) -> Option<&'static str> {
    field.labels.data_type.filter(|data_type| !STATES.contains(data_type))
}

/// `fields` has at least one.
pub fn find<'a>(fields: &[&'a Field]) -> Option<Clash<'a>> {
    let first = fields[0];
    let unlike = |key, other: &'a Field| Clash { key, pair: [first, other], problem: "are not the same kind of field" };
    for key in CONSTANT_KEYS {
        let value = first.get(key);
        if let Some(other) = fields.iter().find(|other| other.get(key) != value) {
            return Some(unlike(key, other));
        }
    }
    for &field in fields {
        let (ours, theirs) = (&first.labels, &field.labels);
        let qualifiers = || ours.qualifiers.iter().chain(&theirs.qualifiers).map(|(key, _)| *key);
        let key = (qualifiers().find(|key| first.get(key) != field.get(key)))
            .or((statistic(first) != statistic(field)).then_some("dataType"))
            .or((ours.number.is_some() != theirs.number.is_some()).then_some("number"));
        if let Some(key) = key {
            return Some(unlike(key, field));
        }
        if first.grid.geometry != field.grid.geometry {
            let keys = ["numberOfPoints", "latitudeOfFirstGridPointInDegrees", "longitudeOfFirstGridPointInDegrees"];
            return Some(Clash::by(&keys, [first, field], "are on different grids"));
        }
    }
    let (mut places, mut layers) = (HashMap::new(), HashMap::new());
    for &field in fields {
        let (Some(level), Ok(timing)) = (&field.level, &field.timing) else { continue };
        let layer: &Field = layers.entry(level.value.to_bits()).or_insert(field);
        if layer.level.as_ref().is_some_and(|other| (other.top, other.bottom) != (level.top, level.bottom)) {
            return Some(Clash::by(&["topLevel", "bottomLevel"], [layer, field], "are different layers at one level"));
        }
        if let Some(other) =
            places.insert((field.labels.number, timing.reference, timing.end, level.value.to_bits()), field)
        {
            return Some(Clash::by(&KEYS, [other, field], "are for the same time, step, level and member"));
        }
    }
    None
}

impl<'a> Clash<'a> {
    /// Failing all of `keys`, their positions in the file tell them apart.
    fn by(keys: &[&'static str], pair: [&'a Field; 2], problem: &'static str) -> Self {
        Self { key: keys.iter().find(|key| pair[0].get(key) != pair[1].get(key)).unwrap_or(&"count"), pair, problem }
    }

    pub fn explain(&self, fields: &[&Field]) -> Error {
        let Self { key, pair: [a, b], problem } = self;
        let message = format!("fields {} and {} are both `{}`, but {problem}", a.count, b.count, a.parameter.name);
        if *key == "count" {
            let remedy =
                format!("remove one, or choose fields by their position, as in `--where count=..{}`", b.count - 1);
            return Error::invalid(message).remedy(remedy);
        }
        let values = values(fields, key);
        Error::invalid(format!("{message}: `{key}` is {} and {}", a.get(key), b.get(key))).remedy(format!(
            "choose with `--where {key}={}`; its values are {}",
            a.get(key),
            text::list(&values)
        ))
    }
}

/// Those that a key has, as they are met.
pub fn values(fields: &[&Field], key: &str) -> Vec<String> {
    let mut seen = HashSet::new();
    fields.iter().map(|field| field.get(key).to_string()).filter(|value| seen.insert(value.clone())).collect()
}
