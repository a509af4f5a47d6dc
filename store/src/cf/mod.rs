//! The CF conventions, for NetCDF and Zarr alike: which variable is meant, and what describes it.

mod contents;
mod coords;
pub mod packing;
pub mod time;
mod traits;

use std::collections::HashMap;
use std::rc::Rc;

use dunlin_common::pieces::Form;
use dunlin_common::{Error, Grid, Result, text};
use netcdf_reader::{NcAttribute, NcType, NcVariable};

use crate::file::DataFile;
use crate::source::{Source, Variable};
pub use contents::variables;

/// The attributes by which a variable names others that only describe it.
const REFERRING: [&str; 5] = ["coordinates", "bounds", "climatology", "grid_mapping", "cell_measures"];

/// Groups of variables, in NetCDF's data model.
pub trait Container {
    /// As people know it.
    fn format(&self) -> &'static str;

    /// The root, or a subgroup that was listed, by a path such as `a/b`.
    fn scope(&self, path: &str) -> Result<Scope>;

    /// `path` includes the variable's name.
    fn source(&self, file: &DataFile, path: &str, variable: &NcVariable) -> Result<Source>;

    /// What its user should know about how a variable is read.
    fn warnings(&self, _path: &str, _source: &Source) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

#[derive(Clone, Default)]
pub struct Scope {
    pub path: String,
    pub variables: Vec<NcVariable>,
    pub attributes: Vec<NcAttribute>,
    pub subgroups: Vec<String>,
}

impl Scope {
    pub fn qualify(&self, name: &str) -> String {
        if self.path.is_empty() { name.into() } else { format!("{}/{name}", self.path) }
    }

    fn variable(&self, name: &str) -> Option<&NcVariable> {
        self.variables.iter().find(|variable| name_of(variable) == name)
    }

    /// The variables that are data in their own right.
    fn candidates(&self, as_set: bool) -> Vec<&NcVariable> {
        let variables = &self.variables;
        let attributes = variables.iter().map(|variable| &variable.attributes).chain([&self.attributes]);
        let references: Vec<String> =
            attributes.flat_map(|attributes| REFERRING.map(|key| text_attribute(attributes, key))).flatten().collect();
        let is_crs = |variable: &NcVariable| variable.attribute("grid_mapping_name").is_some();
        let is_data = |variable: &&NcVariable| {
            let name = name_of(variable);
            let is_text = matches!(variable.dtype, NcType::Char | NcType::String);
            let labels_a_dimension = variable.dimensions.first().is_some_and(|dim| dim.name == name);
            let referred_to = references
                .iter()
                .flat_map(|names| names.split_whitespace())
                .any(|word| word.rsplit('/').next() == Some(name));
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
                    names.extend(self.variables.iter().map(|variable| self.qualify(name_of(variable))));
                }
                Err(Error::invalid("it is not clear which variable to read")
                    .remedy(format!("add `#VARIABLE` to the pattern: {}", text::choose_from("", "variables", &names))))
            }
        }
    }

    /// Fails if one of `dims` is a list of places or samples, which only another variable can sort out.
    fn check_rectangular(&self, dims: &[String]) -> Result<()> {
        for other in &self.variables {
            let attribute = |key| text_attribute(&other.attributes, key);
            let lies_along = matches!(&other.dimensions[..], [only] if dims.contains(&only.name));
            let how = if lies_along && attribute("compress").is_some() && dims.contains(&other.name) {
                "is compressed by gathering"
            } else if (lies_along && attribute("instance_dimension").is_some())
                || attribute("sample_dimension").is_some_and(|dim| dims.contains(&dim))
            {
                "is a ragged array"
            } else {
                continue;
            };
            return Err(Error::invalid(format!("the variable {how} (see `{}`), which is not supported", other.name))
                .remedy("write it out as a full array, with missing values in the gaps"));
        }
        Ok(())
    }
}

/// A container that is being described.
struct Survey<'a> {
    file: &'a DataFile,
    container: &'a dyn Container,
    scopes: HashMap<String, Rc<Scope>>,
    warnings: Vec<String>,
}

/// A variable, and the group that it is in.
struct Member {
    scope: Rc<Scope>,
    variable: NcVariable,
}

impl Member {
    fn path(&self) -> String {
        self.scope.qualify(&self.variable.name)
    }

    fn text(&self, key: &str) -> Option<String> {
        text_attribute(&self.variable.attributes, key)
    }
}

impl Survey<'_> {
    /// The groups from the root along `steps`, as far as they exist.
    fn descend(&mut self, steps: &[&str]) -> Result<Vec<Rc<Scope>>> {
        let mut scopes = vec![self.scope(String::new())?];
        for (depth, step) in steps.iter().enumerate() {
            if !scopes[depth].subgroups.iter().any(|group| group == step) {
                break;
            }
            scopes.push(self.scope(scopes[depth].qualify(step))?);
        }
        Ok(scopes)
    }

    fn scope(&mut self, path: String) -> Result<Rc<Scope>> {
        if !self.scopes.contains_key(&path) {
            self.scopes.insert(path.clone(), Rc::new(self.container.scope(&path)?));
        }
        Ok(self.scopes[&path].clone())
    }

    /// What a reference in the group `from` means: a path, or a name there or in a group around it.
    fn find(&mut self, from: &Scope, reference: &str) -> Result<Option<Member>> {
        let (groups, name) = reference.rsplit_once('/').unwrap_or(("", reference));
        let start = if reference.starts_with('/') { "" } else { &from.path };
        let mut steps = Vec::new();
        for step in start.split('/').chain(groups.split('/')) {
            match step {
                "" | "." => {}
                ".." => drop(steps.pop()),
                _ => steps.push(step),
            }
        }
        let outermost = if name == reference { 0 } else { steps.len() };
        let mut scopes = self.descend(&steps)?.into_iter().skip(outermost).rev();
        Ok(scopes.find_map(|scope| Some(Member { variable: scope.variable(name)?.clone(), scope })))
    }

    fn source(&self, member: &Member) -> Result<Source> {
        self.container.source(self.file, &member.path(), &member.variable)
    }
}

pub fn describe(file: &DataFile, container: &dyn Container, wanted: Option<&str>, as_set: bool) -> Result<Variable> {
    let mut steps: Vec<&str> = wanted.unwrap_or_default().trim_start_matches('/').split('/').collect();
    let wanted = steps.pop().filter(|name| !name.is_empty());
    let mut survey = Survey { file, container, scopes: HashMap::new(), warnings: Vec::new() };
    let scopes = survey.descend(&steps)?;
    let scope = scopes[scopes.len() - 1].clone();
    if let Some(step) = steps.get(scopes.len() - 1) {
        return Err(Error::not_found(format!("there is no group `{}`", scope.qualify(step)))
            .remedy(text::choose_from(step, "groups", &scope.subgroups)));
    }
    let data = Member { variable: scope.choose(wanted, as_set)?.clone(), scope };
    let mut grid = grid_of(&data.variable, &[]);
    if !as_set {
        scopes.iter().try_for_each(|scope| scope.check_rectangular(&grid.dims))?;
    }
    let source = survey.source(&data)?;
    survey.warnings = container.warnings(&data.path(), &source)?;
    grid.coords = survey.coords(&data, &grid)?;
    grid.check().map_err(|error| error.remedy("give each dimension of the variable a name of its own"))?;
    let (variable, units) = (name_of(&data.variable).into(), data.text("units"));
    let traits = survey.traits(&data, &grid)?;
    let form = Form { variable, dims: grid.dims, units, traits, ..Form::default() };
    Ok(Variable { form, shape: grid.shape, coords: grid.coords, source, warnings: survey.warnings })
}

pub fn unsupported_type(variable: &NcVariable, what: &str) -> Error {
    Error::invalid(format!("`{}` has {what}, which is not supported", name_of(variable)))
        .remedy("choose a variable of plain numbers")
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

/// NetCDF-4 stores a variable under a prefix if a dimension has its name.
fn name_of(variable: &NcVariable) -> &str {
    variable.name.strip_prefix("_nc4_non_coord_").unwrap_or(&variable.name)
}

pub fn text_attribute(attributes: &[NcAttribute], key: &str) -> Option<String> {
    let text = attributes.iter().find(|attribute| attribute.name == key)?.value.as_string()?;
    Some(text.trim_matches(|c: char| c == '\0' || c.is_whitespace()).to_owned()).filter(|text| !text.is_empty())
}
