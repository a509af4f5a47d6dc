//! Files of one variable, units and grid may still hold different things, and may say so.

use std::collections::{HashMap, HashSet};

use dunlin_common::{Error, Result};

use super::files::File;

/// A file that does not state a trait agrees with any other.
pub fn compare(files: &[File<'_>]) -> Result<()> {
    let (mut forms, mut stated) = (HashSet::new(), HashMap::new());
    for file in files.iter().filter(|file| forms.insert(std::ptr::from_ref(file.form()))) {
        for theirs in &file.form().traits {
            let (ours, first) = *stated.entry(&theirs.name).or_insert((theirs, file));
            if !ours.agrees_with(theirs) {
                return Err(Error::invalid(format!(
                    "{} is `{}` in {first}, but `{}` in {file}",
                    ours.name, ours.value, theirs.value
                ))
                .remedy("leave some out of the glob or, if they do hold the same thing, make the files agree"));
            }
        }
    }
    Ok(())
}
