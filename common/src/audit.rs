//! The record that a server keeps of who used what there.

use serde::{Deserialize, Serialize};

use crate::access::User;
use crate::transport::Transport;
use crate::{Result, RunId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// `USER@SITE`, as the site was called then.
    pub user: String,
    /// The site's key, which unlike its name cannot be taken by another.
    pub site_key: String,
    /// A verb, such as `compute`, `fetch` or `publish`.
    pub action: String,
    pub object: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<RunId>,
    /// Why it was refused or failed, if it was or did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refused: Option<String>,
}

pub trait Audit: Send + Sync {
    fn record(&self, event: Event);
}

impl Event {
    pub fn new<T>(
        transport: &dyn Transport,
        user: &User,
        action: &str,
        object: impl Into<String>,
        outcome: &Result<T>,
    ) -> Self {
        Self {
            user: user.label(&transport.members()),
            site_key: user.site.to_string(),
            action: action.into(),
            object: object.into(),
            run: None,
            refused: outcome.as_ref().err().map(|error| error.message().into()),
        }
    }
}

/// Kept for as long as the process lasts: for runs on local files, and the simulator.
impl Audit for parking_lot::Mutex<Vec<Event>> {
    fn record(&self, event: Event) {
        self.lock().push(event);
    }
}
