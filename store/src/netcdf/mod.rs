//! NetCDF files by the CF conventions: which variable is meant, and what its coordinates are.

mod classic;
mod contents;
mod hdf5;
mod packing;
pub mod time;

use std::sync::Arc;

use dunlin_common::pieces::Form;
use dunlin_common::{Coord, Error, Grid, Labels, Result, text};
use netcdf_reader::{NcAttribute, NcFormat, NcGroup, NcType, NcVariable};

use crate::file::DataFile;
use crate::source::{Source, Variable, check_exact};
pub use contents::{format_name, variables};
pub use hdf5::read_strings;

/// The attributes of a coordinate that still hold in a result.
const DESCRIPTIVE: [&str; 5] = ["units", "standard_name", "long_name", "axis", "positive"];

/// The attributes by which a variable names others that only describe it.
const REFERRING: [&str; 5] = ["coordinates", "bounds", "climatology", "grid_mapping", "cell_measures"];

pub enum Container {
    Classic(classic::Classic),
    Hdf5(hdf5::Hdf5),
}

impl Container {
    /// `None` if `head` is not the start of a NetCDF file.
    pub fn open(file: &DataFile, head: &[u8]) -> Result<Option<Self>> {
        let format = match head {
            [b'C', b'D', b'F', 1, ..] => NcFormat::Classic,
            [b'C', b'D', b'F', 2, ..] => NcFormat::Offset64,
            [b'C', b'D', b'F', 5, ..] => NcFormat::Cdf5,
            [0x89, b'H', b'D', b'F', ..] => return Ok(Some(Self::Hdf5(hdf5::Hdf5::open(file)?))),
            _ => return Ok(None),
        };
        Ok(Some(Self::Classic(classic::Classic::open(file, format)?)))
    }

    /// The group at a path such as `a/b`, with its subgroups' names.
    fn scope(&self, path: &str) -> Result<Scope> {
        let (group, subgroups) = match self {
            Self::Classic(classic) if path.is_empty() => (classic.root.clone(), Vec::new()),
            Self::Classic(_) => unreachable!("only subgroups that were listed are opened"),
            Self::Hdf5(hdf5) => hdf5.group(path)?,
        };
        Ok(Scope { path: path.into(), group, subgroups })
    }

    fn source(&self, file: &DataFile, scope: &Scope, variable: &NcVariable) -> Result<Source> {
        match self {
            Self::Classic(classic) => classic.source(variable),
            Self::Hdf5(hdf5) => hdf5.source(file, &scope.qualify(&variable.name), variable),
        }
    }
}

struct Scope {
    path: String,
    group: NcGroup,
    subgroups: Vec<String>,
}

impl Scope {
    fn qualify(&self, name: &str) -> String {
        if self.path.is_empty() { name.into() } else { format!("{}/{name}", self.path) }
    }

    fn variable(&self, name: &str) -> Option<&NcVariable> {
        self.group.variables.iter().find(|variable| name_of(variable) == name)
    }

    /// The variables that are data in their own right.
    fn candidates(&self, as_set: bool) -> Vec<&NcVariable> {
        let variables = &self.group.variables;
        let attributes = variables.iter().map(|variable| &variable.attributes).chain([&self.group.attributes]);
        let references: Vec<String> =
            attributes.flat_map(|attributes| REFERRING.map(|key| text_attribute(attributes, key))).flatten().collect();
        let is_crs = |variable: &NcVariable| variable.attribute("grid_mapping_name").is_some();
        let is_data = |variable: &&NcVariable| {
            let name = name_of(variable);
            let is_text = matches!(variable.dtype, NcType::Char | NcType::String);
            let labels_a_dimension = variable.dimensions.first().is_some_and(|dim| dim.name == name);
            let referred_to = references.iter().flat_map(|names| names.split_whitespace()).any(|word| word == name);
            (as_set || !is_text) && !labels_a_dimension && !referred_to && !is_crs(variable)
        };
        variables.iter().filter(is_data).collect()
    }

    fn choose(&self, wanted: Option<&str>, as_set: bool) -> Result<&NcVariable> {
        if let Some(variable) = wanted.and_then(|name| self.variable(name)) {
            return Ok(variable);
        }
        let candidates = self.candidates(as_set);
        let mut names: Vec<String> = candidates.iter().map(|variable| self.qualify(name_of(variable))).collect();
        names.extend(self.subgroups.iter().map(|group| self.qualify(group) + "/..."));
        match (wanted, &candidates[..]) {
            (Some(name), _) => Err(Error::not_found(format!("there is no variable `{}`", self.qualify(name)))
                .remedy(text::choose_from(&self.qualify(name), "variables", &names))),
            (None, [only]) => Ok(only),
            (None, _) => {
                if names.is_empty() {
                    names.extend(self.group.variables.iter().map(|variable| self.qualify(name_of(variable))));
                }
                Err(Error::invalid("it is not clear which variable to read")
                    .remedy(format!("add `#VARIABLE` to the pattern: {}", text::choose_from("", "variables", &names))))
            }
        }
    }
}

pub fn describe(file: &DataFile, container: &Container, wanted: Option<&str>, as_set: bool) -> Result<Variable> {
    let mut steps = wanted.unwrap_or_default().trim_start_matches('/').split('/');
    let wanted = steps.next_back().filter(|name| !name.is_empty());
    // The variable's own group first, then those around it: the order in which names are looked up.
    let mut scopes = vec![container.scope("")?];
    for step in steps {
        if !scopes[0].subgroups.iter().any(|group| group == step) {
            return Err(Error::not_found(format!("there is no group `{}`", scopes[0].qualify(step)))
                .remedy(text::choose_from(step, "groups", &scopes[0].subgroups)));
        }
        scopes.insert(0, container.scope(&scopes[0].qualify(step))?);
    }
    let variable = scopes[0].choose(wanted, as_set)?;
    let source = container.source(file, &scopes[0], variable)?;
    let mut grid = grid_of(variable, &[]);

    let auxiliary = text_attribute(&variable.attributes, "coordinates").unwrap_or_default();
    let own = grid.dims.iter().map(|dim| (dim.as_str(), true));
    let mut coords: Vec<Arc<Coord>> = Vec::new();
    for (name, must_be_own) in own.chain(auxiliary.split_whitespace().map(|name| (name, false))) {
        let found = scopes.iter().find_map(|scope| Some((scope, scope.variable(name)?)));
        let Some((scope, labels)) = found.filter(|_| coords.iter().all(|coord| coord.name != name)) else { continue };
        let Grid { dims, shape, .. } = grid_of(labels, &grid.dims);
        let fits = dims.iter().zip(&shape).all(|(dim, &len)| grid.axis(dim).is_some_and(|at| grid.shape[at] == len));
        if fits && (!must_be_own || dims == [name]) {
            let coord = Coord { dims, shape, ..Coord::along(name, Labels::Positions(0..0)) };
            let coord = read_coord(file, container.source(file, scope, labels)?, &labels.attributes, coord);
            coords.push(Arc::new(coord?));
        }
    }
    grid.coords = coords;
    grid.check().map_err(|error| error.remedy("give each dimension of the variable a name of its own"))?;
    let units = text_attribute(&variable.attributes, "units");
    let form = Form { variable: name_of(variable).into(), dims: grid.dims, units, columns: Vec::new() };
    Ok(Variable { form, shape: grid.shape, coords: grid.coords, source, warnings: Vec::new() })
}

/// Gives `coord` its labels, calendar and attributes.
fn read_coord(file: &DataFile, source: Source, attributes: &[NcAttribute], mut coord: Coord) -> Result<Coord> {
    let attribute = |key: &str| Some((key.to_owned(), text_attribute(attributes, key)?));
    coord.attrs = DESCRIPTIVE.into_iter().filter_map(attribute).collect();
    let Source::Numbers(stored) = &source else {
        coord.labels = Labels::Texts(source.read_texts(file)?);
        // Where characters run along one of the data's dimensions, each is a label.
        if let (Source::Characters(stored), false) = (&source, coord.is_well_formed()) {
            let codes = stored.read_whole(file)?;
            coord.labels = Labels::Texts(codes.iter().map(|&code| char::from(code as u8).into()).collect());
        }
        return Ok(coord);
    };
    let about = |error: Error| {
        Error::invalid(format!("the coordinate `{}` cannot be used: {}", coord.name, error.message()))
            .remedy("correct it in the file, for example with `ncatted` or `ncap2`")
    };
    let calendar = text_attribute(attributes, "calendar");
    let clock = time::Clock::parse(coord.attr("units").unwrap_or_default(), calendar.as_deref()).map_err(about)?;
    let mut numbers = stored.read_whole(file)?;
    if let Some(clock) = &clock {
        for number in &mut numbers {
            *number = clock.seconds(*number).map_err(about)?;
        }
    } else {
        check_exact(stored, &numbers).map_err(about)?;
        // Without it, a result's reader might take these numbers for dates after all.
        coord.attrs.extend(attribute("calendar"));
    }
    Ok(Coord { labels: Labels::Numbers(numbers), calendar: clock.map(|clock| clock.calendar), ..coord })
}

/// A variable's dimensions, without that of its characters unless it is one of `kept`.
fn grid_of(variable: &NcVariable, kept: &[String]) -> Grid {
    let dims = match (&variable.dtype, variable.dimensions.split_last()) {
        (NcType::Char, Some((last, others))) if !kept.contains(&last.name) => others,
        _ => &variable.dimensions,
    };
    let (dims, shape) = dims.iter().map(|dim| (dim.name.clone(), dim.size as usize)).unzip();
    Grid { dims, shape, coords: Vec::new() }
}

/// The shape as it is stored, where even a lone character has an axis.
fn stored_shape(variable: &NcVariable) -> Vec<usize> {
    let shape: Vec<usize> = variable.dimensions.iter().map(|dim| dim.size as usize).collect();
    if shape.is_empty() && variable.dtype == NcType::Char { vec![1] } else { shape }
}

/// NetCDF-4 stores a variable under a prefix if a dimension has its name.
fn name_of(variable: &NcVariable) -> &str {
    variable.name.strip_prefix("_nc4_non_coord_").unwrap_or(&variable.name)
}

fn text_attribute(attributes: &[NcAttribute], key: &str) -> Option<String> {
    let text = attributes.iter().find(|attribute| attribute.name == key)?.value.as_string()?;
    Some(text.trim_matches(|c: char| c == '\0' || c.is_whitespace()).to_owned()).filter(|text| !text.is_empty())
}
