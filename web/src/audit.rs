//! The audit log: JSON Lines in the server's home, only ever appended to, and rotated.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use dunlin_common::api::AuditEntry;
use dunlin_common::audit::{Audit, Event};
use dunlin_common::{Result, text};
use parking_lot::Mutex;

/// Together, about a million entries.
const FILE_BYTES_MAX: u64 = 32_000_000;
const FILES_MAX: usize = 8;
/// Keeps one request from pushing many others out of the log.
const FIELD_CHARS_MAX: usize = 1_000;

pub struct AuditLog {
    folder: PathBuf,
    file_bytes_max: u64,
    /// How many entries could not be written since the last that was. Held while writing.
    lost: Mutex<usize>,
}

/// With whatever could steer a terminal, or start a line, spelt out as an escape.
pub fn printable(text: &str) -> String {
    let mut shown = String::new();
    for character in text.chars() {
        match character {
            '"' | '\'' | '\\' => shown.push(character),
            _ => shown.extend(character.escape_debug()),
        }
    }
    shown
}

fn field(text: &str) -> String {
    match text.char_indices().nth(FIELD_CHARS_MAX) {
        Some((end, _)) => printable(&text[..end]) + "…",
        None => printable(text),
    }
}

impl AuditLog {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.into(), file_bytes_max: FILE_BYTES_MAX, lost: Mutex::new(0) }
    }

    /// The `last` entries, oldest first. `user` is `USER@SITE`, or `USER` at any site.
    pub fn read(&self, user: Option<&str>, last: usize) -> Result<Vec<AuditEntry>> {
        let mut files = Vec::new();
        // Opened together, so that a rotation cannot hide one or show it twice.
        let writing = self.lost.lock();
        for age in 0..FILES_MAX {
            files.extend(unless_absent(File::open(self.path(age)))?);
        }
        drop(writing);
        let is_wanted = |entry: &AuditEntry| {
            user.is_none_or(|user| entry.event.user == user || entry.event.user.split('@').next() == Some(user))
        };
        let mut entries = VecDeque::new();
        for file in files {
            let (room, mut older) = (last - entries.len(), VecDeque::new());
            if room == 0 {
                break;
            }
            for line in BufReader::new(file).split(b'\n') {
                // A line that a full disk cut short is passed over.
                older.extend(serde_json::from_slice(&line?).ok().filter(is_wanted));
                if older.len() > room {
                    older.pop_front();
                }
            }
            older.append(&mut entries);
            entries = older;
        }
        Ok(entries.into())
    }

    fn path(&self, age: usize) -> PathBuf {
        self.folder.join(if age == 0 { "audit.jsonl".into() } else { format!("audit.{age}.jsonl") })
    }

    /// Opens the file afresh each time, so that it can be moved away while the server runs.
    fn append(&self, event: Event) -> io::Result<()> {
        let mut file = File::options().create(true).read(true).append(true).mode(0o600).open(self.path(0))?;
        let size = file.metadata()?.len();
        if size >= self.file_bytes_max {
            for age in (1..FILES_MAX).rev() {
                unless_absent(fs::rename(self.path(age - 1), self.path(age)))?;
            }
            return self.append(event);
        }
        let mut ending = *b"\n";
        file.read_at(&mut ending, size.saturating_sub(1))?;
        let mut line = if ending == *b"\n" { Vec::new() } else { vec![b'\n'] };
        serde_json::to_writer(&mut line, &AuditEntry { time: format!("{:.3}", jiff::Timestamp::now()), event })?;
        line.push(b'\n');
        file.write_all(&line)
    }
}

fn unless_absent<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

impl Audit for AuditLog {
    fn record(&self, event: Event) {
        let refused = event.refused.as_deref().map(field);
        let event = Event { user: field(&event.user), object: field(&event.object), refused, ..event };
        let mut lost = self.lost.lock();
        if *lost > 0 {
            let (user, site_key, object) = (String::new(), String::new(), text::count(*lost, "event"));
            if self.append(Event { user, site_key, action: "lost".into(), object, run: None, refused: None }).is_ok() {
                *lost = 0;
            }
        }
        if let Err(error) = self.append(event) {
            if *lost == 0 {
                tracing::error!("the audit log cannot be written, so uses are going unrecorded: {error}");
            }
            *lost += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(user: &str, object: impl ToString) -> Event {
        let (site_key, action) = ("key".into(), "run".into());
        Event { user: user.into(), site_key, action, object: object.to_string(), run: None, refused: None }
    }

    fn objects(log: &AuditLog, user: Option<&str>, last: usize) -> Vec<String> {
        log.read(user, last).unwrap().into_iter().map(|entry| entry.event.object).collect()
    }

    #[test]
    fn rotation_bounds_the_log_and_keeps_the_newest_in_order() {
        let folder = tempfile::tempdir().unwrap();
        let log = AuditLog { file_bytes_max: 1_000, ..AuditLog::new(folder.path()) };
        (0..500).for_each(|number| log.record(event(["al@x", "alice@x"][number % 2], number)));
        let sizes: Vec<u64> =
            fs::read_dir(&folder).unwrap().map(|file| file.unwrap().metadata().unwrap().len()).collect();
        assert!(sizes.len() == FILES_MAX && sizes.iter().all(|size| *size < 1_200), "{sizes:?}");
        assert_eq!(objects(&log, None, 35), (465..500).map(|number| number.to_string()).collect::<Vec<_>>());
        assert_eq!(objects(&log, Some("al"), 2), ["496", "498"]);
        assert_eq!(objects(&log, Some("alice@x"), 1), ["499"]);
        assert!(objects(&log, Some("alice@y"), 1).is_empty());
    }

    #[test]
    fn a_full_disk_costs_entries_and_the_log_says_how_many() {
        let folder = tempfile::tempdir().unwrap();
        let log = AuditLog::new(folder.path());
        std::os::unix::fs::symlink("/dev/full", log.path(0)).unwrap();
        (0..3).for_each(|number| log.record(event("a@x", number)));
        fs::remove_file(log.path(0)).unwrap();
        fs::write(log.path(0), r#"{"time":"cut sho"#).unwrap();
        log.record(event("a@x", "é\x1b[2J\u{9b}\u{202e}\n\"x\""));
        assert_eq!(objects(&log, None, 9), ["3 events", r#"é\u{1b}[2J\u{9b}\u{202e}\n"x""#]);
    }
}
