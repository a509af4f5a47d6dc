//! Finds out what some files hold, so that each thing can be indexed over the files that have it.

use std::path::{Path, PathBuf};

use dunlin_common::options::FileOptions;
use dunlin_common::select::Condition;
use dunlin_common::{Error, Result};

use crate::entry::Numbered;
use crate::file::Stamp;
use crate::formats::{Choice, contents};
use crate::index::{self, Indexed, Origin, Progress};
use crate::pattern::Pattern;
use crate::walk::{self, Found};

#[derive(Default)]
pub struct Survey {
    pub files: usize,
    pub bytes: u64,
    pub subjects: Vec<Subject>,
    pub unreadable: Vec<Error>,
}

/// One variable or table, in all the files that have it.
pub struct Subject {
    pub variable: Option<String>,
    /// Those that it needs besides the ones that were given.
    pub conditions: Vec<Condition>,
    pub formats: Vec<String>,
    /// How many of the readable files lack it.
    pub lacking: usize,
    pattern: Pattern,
    options: FileOptions,
    found: Vec<Found>,
}

impl Subject {
    pub fn files(&self) -> usize {
        self.found.len()
    }

    pub fn index(&self, progress: &Progress) -> Result<Indexed> {
        let pattern = Pattern { variable: self.variable.clone(), ..self.pattern.clone() };
        let mut options = self.options.clone();
        options.conditions.extend(self.conditions.iter().cloned());
        index::index_found(Origin::new(pattern, options), &self.found, progress)
    }
}

/// Patterns with the same `#` and labels are taken together, as a shell may have made them of one.
pub fn survey(globs: &[String], options: &FileOptions, progress: &Progress) -> Result<Survey> {
    let mut groups = Numbered::default();
    for glob in globs {
        let (pattern, found) = index::find(glob)?;
        let group = groups.number((pattern.variable.clone(), pattern.labels.clone()), Vec::new);
        groups.items[group].push((pattern, found));
    }
    let mut survey = Survey::default();
    groups.items.into_iter().try_for_each(|group| survey.add(under_one_root(group), options, progress))?;
    Ok(survey)
}

fn under_one_root(group: Vec<(Pattern, Vec<Found>)>) -> (Pattern, Vec<Found>) {
    let is_above_all = |folder: &&Path| group.iter().all(|(pattern, _)| pattern.root.starts_with(folder));
    let root: PathBuf = group[0].0.root.ancestors().find(is_above_all).expect("roots are absolute").into();
    let (first, mut all) = (group[0].0.clone(), Vec::new());
    for (pattern, found) in group {
        let folder = pattern.root.strip_prefix(&root).expect("it is above them all");
        let lower = |found: Found| Found { file: folder.join(&found.file).to_string_lossy().into(), ..found };
        all.extend(found.into_iter().map(lower));
    }
    (Pattern { root, ..first }, walk::each_once(all))
}

impl Survey {
    fn add(
        &mut self,
        (pattern, found): (Pattern, Vec<Found>),
        options: &FileOptions,
        progress: &Progress,
    ) -> Result<()> {
        let looks = progress.each(&found, |found| {
            let path = pattern.root.join(&found.file);
            Ok((Stamp::at(&path)?.bytes, contents(&path, options)))
        })?;
        let (mut subjects, mut readable) = (Numbered::default(), 0);
        for (found, (bytes, contents)) in found.into_iter().zip(looks) {
            (self.files, self.bytes) = (self.files + 1, self.bytes + bytes);
            let (format, choices) = match contents {
                Ok(contents) => (contents.format, narrowed(contents.choices, pattern.variable.as_ref())),
                Err(error) => {
                    self.unreadable.push(error.in_file(&found.file));
                    continue;
                }
            };
            readable += 1;
            for Choice { variable, conditions } in choices {
                // An array without a name is not the same thing as a table.
                let is_unnamed_array = variable.is_none() && format == ".npy";
                let key = (variable.clone(), conditions.iter().map(ToString::to_string).collect::<Vec<_>>());
                let number = subjects.number((key, is_unnamed_array), || Subject {
                    variable,
                    conditions,
                    formats: Vec::new(),
                    lacking: 0,
                    pattern: pattern.clone(),
                    options: options.clone(),
                    found: Vec::new(),
                });
                let subject = &mut subjects.items[number];
                subject.found.push(found.clone());
                if !subject.formats.contains(&format) {
                    subject.formats.push(format.clone());
                }
            }
        }
        let counted =
            |subject: Subject| Subject { lacking: readable.max(subject.files()) - subject.files(), ..subject };
        self.subjects.extend(subjects.items.into_iter().map(counted));
        Ok(())
    }
}

/// A `#` that is none of the choices is tried all the same: it may name a coordinate, or some
/// columns, and otherwise its reader has the best words for the mistake.
fn narrowed(mut choices: Vec<Choice>, wanted: Option<&String>) -> Vec<Choice> {
    choices.retain(|choice| wanted.is_none() || choice.variable.as_ref() == wanted);
    if choices.is_empty() { vec![Choice { variable: wanted.cloned(), conditions: Vec::new() }] } else { choices }
}
