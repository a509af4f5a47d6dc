//! What a watcher has yet to hear, and waiting until it has dealt with that.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use dunlin_common::Result;
use notify::event::{AccessKind, AccessMode, ModifyKind, RenameMode};
use notify::{Event, EventKind};
use parking_lot::{Condvar, Mutex};
use tokio::sync::{oneshot, watch};

use super::examine::Reason;
use crate::entry::Entry;
use crate::file::Stamp;

/// The longest that a run waits for changes that came just before it.
const SETTLING_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Inbox {
    post: Mutex<Post>,
    arrived: Condvar,
    /// When the oldest change was heard of that is neither in the listing nor known to be held up.
    unsettled: watch::Sender<Option<Instant>>,
}

#[derive(Default)]
pub struct Post {
    /// By path below the pattern's root. The empty one stands for everything.
    pub heard: BTreeMap<String, Heard>,
    pub verdicts: Vec<Verdict>,
    /// Requests to stop listing what is lost, to be answered with those files' names.
    pub withdrawals: Vec<oneshot::Sender<Result<Vec<String>>>>,
    pub is_closed: bool,
}

/// The events at one path.
#[derive(Clone, Copy)]
pub struct Heard {
    pub first: Instant,
    pub is_written: bool,
    /// The last event that says anything of a writer.
    pub sign: Option<Sign>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Sign {
    Created,
    Written,
    Closed,
    MovedIn,
}

pub struct Verdict {
    pub file: String,
    /// As it was when it was sent to be examined.
    pub stamp: Stamp,
    pub outcome: Result<Entry, Reason>,
}

impl Inbox {
    pub fn send(&self, add: impl FnOnce(&mut Post)) {
        add(&mut self.post.lock());
        self.arrived.notify_one();
    }

    pub fn close(&self) {
        self.send(|post| post.is_closed = true);
        self.unsettled.send_replace(None);
    }

    pub fn look_at(&self, path: &str, sign: Option<Sign>) {
        let now = Instant::now();
        self.send(|post| {
            let heard = post.heard.entry(path.into()).or_insert(Heard { first: now, is_written: false, sign });
            heard.sign = sign.or(heard.sign);
            heard.is_written |= sign == Some(Sign::Written);
            self.unsettled.send_if_modified(|since| since.is_none() && since.replace(now).is_none());
        });
    }

    pub fn hear(&self, root: &Path, event: notify::Result<Event>) {
        let Some(event) = event.ok().filter(|event| !event.need_rescan()) else { return self.look_at("", None) };
        let sign = match event.kind {
            EventKind::Create(_) => Some(Sign::Created),
            EventKind::Modify(ModifyKind::Data(_)) => Some(Sign::Written),
            EventKind::Access(AccessKind::Close(AccessMode::Write)) => Some(Sign::Closed),
            EventKind::Modify(ModifyKind::Name(RenameMode::To)) => Some(Sign::MovedIn),
            _ => None,
        };
        for path in &event.paths {
            match path.strip_prefix(root) {
                Ok(below) => self.look_at(&below.to_string_lossy(), sign),
                Err(_) if root.starts_with(path) => self.look_at("", None),
                Err(_) => {}
            }
        }
    }

    /// What has come, as soon as there is anything or by the deadline.
    pub fn collect(&self, deadline: Instant) -> Post {
        let mut post = self.post.lock();
        let is_empty = |post: &mut Post| {
            post.heard.is_empty() && post.verdicts.is_empty() && post.withdrawals.is_empty() && !post.is_closed
        };
        self.arrived.wait_while_until(&mut post, is_empty, deadline);
        let is_closed = post.is_closed;
        std::mem::replace(&mut post, Post { is_closed, ..Post::default() })
    }

    /// The watcher has dealt with all that it collected, but for changes from `since` on.
    pub fn settle(&self, since: Option<Instant>) {
        let post = self.post.lock();
        self.unsettled.send_replace(post.heard.values().map(|heard| heard.first).chain(since).min());
    }

    pub async fn settled(&self) {
        let (now, mut unsettled) = (Instant::now(), self.unsettled.subscribe());
        if unsettled.borrow().is_some() {
            let settled = unsettled.wait_for(|since| since.is_none_or(|since| since > now));
            _ = tokio::time::timeout(SETTLING_PATIENCE, settled).await;
        }
    }
}
