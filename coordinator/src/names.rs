//! The outputs that were published at this coordinator with `run --publish`, and who may use them.

use std::collections::BTreeMap;
use std::sync::Arc;

use dunlin_common::access::{Rule, User};
use dunlin_common::kept::{Claim, Named};
use dunlin_common::shelf::Shelf;
use dunlin_common::transport::Transport;
use dunlin_common::{Error, Result, RunId, ServerId, ids, text};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// Its key on the shelf, beside the runs' records.
pub const KEY: &str = "names";

#[derive(Clone, Serialize, Deserialize)]
pub struct Name {
    pub author: User,
    pub run: RunId,
    pub lead: ServerId,
    pub output: String,
    pub allow: Rule,
}

pub struct Names {
    shelf: Arc<dyn Shelf>,
    names: Mutex<BTreeMap<String, Name>>,
}

impl Names {
    pub(crate) fn open(shelf: Arc<dyn Shelf>) -> Result<Self> {
        Ok(Self { names: Mutex::new(shelf.load(KEY)?.unwrap_or_default()), shelf })
    }

    /// A lone output takes the name itself, and each of several `NAME.OUTPUT`. Returns those names.
    pub(crate) fn publish(&self, name: &str, outputs: Vec<Name>) -> Result<Vec<String>> {
        if outputs.is_empty() {
            return Err(Error::invalid("`--publish` needs an output that is an array or a set"));
        }
        let full =
            |output: &Name| if outputs.len() == 1 { name.to_owned() } else { format!("{name}.{}", output.output) };
        let all: Vec<String> = outputs.iter().map(full).collect();
        self.edit(|names| {
            for (name, output) in all.iter().zip(outputs) {
                ids::check_name("data set", name)?;
                let author = output.author.clone();
                if names.insert(name.clone(), output).is_some_and(|old| old.author != author) {
                    return Err(
                        Error::invalid(format!("another user has published `{name}`")).remedy("choose another name")
                    );
                }
            }
            Ok(())
        })?;
        Ok(all)
    }

    pub(crate) fn shown_to(&self, user: &User, transport: &dyn Transport) -> Vec<Named> {
        let show = |(name, entry): (&String, &Name)| Named {
            name: name.clone(),
            lead: entry.lead,
            output: entry.output.clone(),
            claim: Claim::own(entry.author.clone(), entry.run).passed_to(user, transport),
        };
        self.names.lock().iter().filter(|(_, entry)| entry.allow.admits(user, entry.author.site)).map(show).collect()
    }

    pub fn all(&self) -> BTreeMap<String, Name> {
        self.names.lock().clone()
    }

    /// With no rule, the name goes. The output itself stays its author's.
    pub fn change(&self, name: &str, allow: Option<Rule>) -> Result<()> {
        self.edit(|names| {
            let entry = names.remove(name).ok_or_else(|| {
                Error::not_found(format!("no output is published here as `{name}`")).remedy(text::choose_from(
                    name,
                    "published outputs",
                    &Vec::from_iter(names.keys()),
                ))
            })?;
            names.extend(allow.map(|allow| (name.to_owned(), Name { allow, ..entry })));
            Ok(())
        })
    }

    fn edit(&self, edit: impl FnOnce(&mut BTreeMap<String, Name>) -> Result<()>) -> Result<()> {
        let mut names = self.names.lock();
        let mut edited = names.clone();
        edit(&mut edited)?;
        self.shelf.save(KEY, &edited)?;
        *names = edited;
        Ok(())
    }
}
