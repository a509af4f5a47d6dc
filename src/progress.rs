//! Shows on standard error how the indexing of files is getting on, once it turns out to be long.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use dunlin_common::api::Indexing;

/// Work that ends sooner shows nothing.
const FIRST_AFTER: Duration = Duration::from_secs(1);
const TERMINAL_INTERVAL: Duration = Duration::from_millis(200);
const LOG_INTERVAL: Duration = Duration::from_secs(5);

/// Goes back to the start of the line, and clears it.
const CLEAR: &str = "\r\x1b[K";

pub fn while_indexing<T>(ask: impl Fn() -> Option<Indexing> + Send, work: impl FnOnce() -> T) -> T {
    let (_working, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        let _working = _working;
        scope.spawn(move || {
            let (is_terminal, mut pause) = (io::stderr().is_terminal(), FIRST_AFTER);
            while ended.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                pause = if is_terminal { TERMINAL_INTERVAL } else { LOG_INTERVAL };
                let Some(line) = ask().map(words) else { continue };
                if is_terminal { eprint!("{CLEAR}{line}") } else { eprintln!("{line}") }
            }
            if pause == TERMINAL_INTERVAL {
                eprint!("{CLEAR}");
            }
        });
        work()
    })
}

fn words(Indexing { done, files }: Indexing) -> String {
    if files == 0 { "indexing: looking for files".into() } else { format!("indexing: {done} of {files} files") }
}
