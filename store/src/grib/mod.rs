//! GRIB, editions 1 and 2: which of a file's fields are meant, and the array that they make.

mod clash;
mod codecs;
mod complex;
mod cube;
mod edition1;
mod edition2;
mod field;
mod grid;
mod names;
mod octets;
mod packing;
mod product;
mod projection;
mod scan;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use dunlin_common::select::Condition;
use dunlin_common::{Error, Result, text};

pub use self::cube::Cube;
use self::field::{Field, KEYS};
pub use self::scan::is_grib;
use crate::file::DataFile;
use crate::formats::{Choice, Contents, Wanted};
use crate::source::{Source, Variable};

pub fn describe(file: &DataFile, wanted: Wanted<'_>) -> Result<Variable> {
    let is_named = |field: &Field, name: &str| {
        field.parameter.name == name || field.parameter.aliases.iter().any(|alias| alias == name)
    };
    let (mut names, mut fields, mut obscure) = (BTreeSet::new(), Vec::<Field>::new(), Vec::new());
    each_meeting(file, &wanted.options.conditions, |field| {
        names.insert(field.parameter.name.clone());
        if wanted.variable.map_or(names.len() == 1, |name| is_named(&field, name)) {
            fields.push(field);
        } else if field.level.is_none() {
            obscure.push(field);
        }
    })?;
    let names: Vec<String> = names.into_iter().collect();
    match wanted.variable {
        None if names.len() > 1 => {
            return Err(Error::invalid("it is not clear which variable to read")
                .remedy(format!("add `#VARIABLE` to the pattern: {}", text::choose_from("", "variables", &names))));
        }
        Some(name) if fields.iter().any(|field| field.parameter.name == name) => {
            fields.retain(|field| field.parameter.name == name);
        }
        _ => {}
    }
    // Without its level a field has only its plain name, so an unreadable `t` may be a `2t`.
    let codes: BTreeSet<&str> = fields.iter().map(|field| field.parameter.code.as_str()).collect();
    if let Some((field, Err(error))) =
        obscure.iter().find(|field| codes.contains(&*field.parameter.code)).map(|field| (field, &field.timing))
    {
        return Err(field.blame(error));
    }
    if fields.is_empty() {
        return lacking(wanted, &names);
    }
    let fields: Vec<&Field> = fields.iter().collect();
    match clash::find(&fields) {
        Some(clash) => Err(clash.explain(&fields)),
        None => cube::assemble(&fields),
    }
}

/// Conditions may rule out a whole file, as when each holds one level. A name alone may not.
fn lacking(wanted: Wanted<'_>, names: &[String]) -> Result<Variable> {
    let name = wanted.variable.unwrap_or_default();
    if !wanted.options.conditions.is_empty() {
        return Ok(cube::empty(name));
    }
    Err(Error::not_found(format!("there is no variable `{name}`")).remedy(text::choose_from(name, "variables", names)))
}

/// Refuses conditions that have ruled out all the files.
pub fn check_some_field<'a>(mut sources: impl ExactSizeIterator<Item = &'a Source>, wanted: Wanted<'_>) -> Result<()> {
    if sources.len() == 0 || !sources.all(|source| matches!(source, Source::Grib(cube) if cube.is_empty())) {
        return Ok(());
    }
    let conditions: Vec<String> = wanted.options.conditions.iter().map(|condition| format!("`{condition}`")).collect();
    let name = wanted.variable.map(|name| format!(" of `{name}`")).unwrap_or_default();
    Err(Error::not_found(format!("no GRIB field{name} meets {}", conditions.join(" and ")))
        .remedy("`dunlin inspect FILE` lists each variable, with the `--where` that it needs"))
}

/// Each variable, with the conditions that make it one array.
pub fn contents(file: &DataFile, conditions: &[Condition]) -> Result<Contents> {
    let mut by_name: BTreeMap<String, Vec<Field>> = BTreeMap::new();
    each_meeting(file, conditions, |field| by_name.entry(field.parameter.name.clone()).or_default().push(field))?;
    let mut choices = Vec::new();
    for (name, fields) in by_name {
        divide(
            &fields.iter().collect::<Vec<_>>(),
            Choice { variable: Some(name), conditions: Vec::new() },
            &mut choices,
        );
    }
    Ok(Contents { format: "GRIB".into(), choices })
}

fn divide(fields: &[&Field], choice: Choice, choices: &mut Vec<Choice>) {
    let key = clash::find(fields).map(|clash| clash.key).filter(|key| *key != "count");
    let Some(key) = key else { return choices.push(choice) };
    let mut by_value: BTreeMap<String, Vec<&Field>> = BTreeMap::new();
    fields.iter().for_each(|field| by_value.entry(field.get(key).to_string()).or_default().push(field));
    for wanted in clash::values(fields, key) {
        let (fields, mut choice) = (&by_value[&wanted], choice.clone());
        choice.conditions.push(Condition { name: key.into(), wanted });
        divide(fields, choice, choices);
    }
}

fn each_meeting(file: &DataFile, conditions: &[Condition], mut visit: impl FnMut(Field)) -> Result<()> {
    if let Some(Condition { name, .. }) = conditions.iter().find(|condition| !KEYS.contains(&&*condition.name)) {
        let guess = text::closest(name, KEYS).map(|key| format!("did you mean `{key}`? ")).unwrap_or_default();
        return Err(Error::invalid(format!("`--where` does not know the GRIB key `{name}`"))
            .remedy(format!("{guess}the keys are {}", KEYS.join(", "))));
    }
    scan::each_field(file, |field| {
        if conditions.iter().try_fold(true, |meets, condition| Ok::<_, Error>(meets && field.meets(condition)?))? {
            visit(field);
        }
        Ok(())
    })
}

fn unsupported(what: impl Display) -> Error {
    Error::invalid(format!("{what} is not supported"))
        .remedy("convert it with `grib_set` or `cdo`, or leave it out with `--where`")
}

fn about(what: String, error: &Error) -> Error {
    let about = Error::new(error.kind(), format!("{what}: {}", error.message()));
    error.hint().into_iter().fold(about, Error::remedy)
}

fn attributes(pairs: &[(&str, &str)]) -> Vec<(String, String)> {
    pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
}
