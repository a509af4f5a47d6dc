//! Which functions this processor offers, and to whom.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use dunlin_common::access::{Grantee, Rule, User};
use dunlin_common::services::{CORE, Function};
use dunlin_common::shelf::Shelf;
use dunlin_common::{Error, Result, ServerId, text};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

const KEY: &str = "functions";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub allow: Rule,
    /// Set once it is removed. It is then in no description, but runs that were planned with it
    /// can call it until this time.
    pub callable_until: Option<SystemTime>,
}

/// Built-in functions touch nothing but their arguments, so they start open to every member.
impl Default for Offer {
    fn default() -> Self {
        Self { allow: Rule(vec![Grantee::Federation]), callable_until: None }
    }
}

pub struct Offers {
    shelf: Arc<dyn Shelf>,
    /// Those that differ from the default, by full name.
    changed: RwLock<BTreeMap<String, Offer>>,
}

impl Offers {
    pub fn open(shelf: Arc<dyn Shelf>) -> Result<Self> {
        Ok(Self { changed: RwLock::new(shelf.load(KEY)?.unwrap_or_default()), shelf })
    }

    pub fn changed(&self) -> BTreeMap<String, Offer> {
        self.changed.read().clone()
    }

    /// `name` is as in a workflow, or `namespace/name`.
    pub fn change(&self, name: &str, change: impl FnOnce(&mut Offer)) -> Result<(String, Offer)> {
        let name = if name.contains(['.', '/']) { name.replace('/', ".") } else { format!("{CORE}.{name}") };
        let known: Vec<String> = dunlin_kernels::describe().iter().map(Function::full_name).collect();
        if !known.contains(&name) {
            return Err(Error::not_found(format!("this processor has no function `{name}`"))
                .remedy(text::choose_from(&name, "functions", &known)));
        }
        let mut changed = self.changed.write();
        let mut next = changed.clone();
        let mut offer = next.remove(&name).unwrap_or_default();
        change(&mut offer);
        next.extend((offer != Offer::default()).then(|| (name.clone(), offer.clone())));
        self.shelf.save(KEY, &next)?;
        *changed = next;
        Ok((name, offer))
    }

    pub(crate) fn visible(&self, user: &User, own_site: ServerId) -> Vec<Function> {
        let changed = self.changed.read();
        let is_open = |offer: &Offer| offer.callable_until.is_none() && offer.allow.admits(user, own_site);
        dunlin_kernels::describe()
            .into_iter()
            .filter(|function| changed.get(&function.full_name()).is_none_or(is_open))
            .collect()
    }

    pub(crate) fn check_callable(&self, name: &str, user: &User, own_site: ServerId) -> Result<()> {
        let is_callable =
            |offer: &Offer| offer.grace().is_none_or(|left| !left.is_zero()) && offer.allow.admits(user, own_site);
        if self.changed.read().get(name).is_none_or(is_callable) {
            return Ok(());
        }
        Err(Error::forbidden(format!("its processor does not offer you the function `{name}`"))
            .remedy("`dunlin functions` says what is offered where"))
    }
}

impl Offer {
    /// What is left of the grace period of a function that was removed.
    pub fn grace(&self) -> Option<Duration> {
        self.callable_until.map(|until| until.duration_since(SystemTime::now()).unwrap_or_default())
    }
}
