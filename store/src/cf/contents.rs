//! Lists the variables of a NetCDF file or Zarr store, in all its groups.

use dunlin_common::{Error, Result};

use super::{Container, name_of};

/// Links can make a file's groups endless.
const GROUPS_MAX: usize = 10_000;

/// Those that are data in their own right, as `#` names them.
pub fn variables(container: &dyn Container, as_set: bool) -> Result<Vec<String>> {
    let (mut groups, mut names, mut next) = (vec![String::new()], Vec::new(), 0);
    while let Some(path) = groups.get(next) {
        let scope = container.scope(path)?;
        names.extend(scope.candidates(as_set).into_iter().map(|variable| scope.qualify(name_of(variable))));
        groups.extend(scope.subgroups.iter().map(|group| scope.qualify(group)));
        if groups.len() > GROUPS_MAX {
            return Err(Error::invalid(format!("the file is over the limit of {GROUPS_MAX} groups that are listed"))
                .remedy("name one variable, as in `#GROUP/VARIABLE`"));
        }
        next += 1;
    }
    Ok(names)
}
