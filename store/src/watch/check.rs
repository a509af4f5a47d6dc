//! Runs the site's own program on a file, which may join only if that succeeds.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use dunlin_common::api::Check;
use dunlin_common::{Error, Result};
use rustix::process::{Pid, Signal, kill_process_group};

/// The end of a check's output, in which its last line is looked for.
const TAIL_BYTES_MAX: usize = 1000;

/// A process that the check left behind may keep its output open.
const OUTPUT_PATIENCE: Duration = Duration::from_secs(1);

/// Why the file failed, if it did; an error if the program could not be run. `path` is absolute, so
/// it cannot be taken for an option.
pub fn run(check: &Check, path: &Path) -> Result<Option<String>> {
    let (program, arguments) =
        check.command.split_first().ok_or_else(|| Error::invalid("`--check` needs a command"))?;
    let folder = Path::new(&check.folder);
    let attempt = || -> io::Result<_> {
        let (output, input) = io::pipe()?;
        let mut child = Command::new(if program.contains('/') { folder.join(program) } else { program.into() })
            .args(arguments)
            .arg(path)
            .current_dir(folder)
            .stdin(Stdio::null())
            .stdout(input.try_clone()?)
            .stderr(input)
            .process_group(0)
            .spawn()?;
        let group = Pid::from_child(&child);
        let (said, ended) = (aside(move || last_line(output)), aside(move || child.wait()));
        let Ok(status) = ended.recv_timeout(Duration::from_secs(check.seconds_max)) else {
            _ = kill_process_group(group, Signal::KILL);
            return Ok(Some(format!("it was stopped at the limit of {} s", check.seconds_max)));
        };
        let status = status?;
        let reason = || said.recv_timeout(OUTPUT_PATIENCE).ok().flatten().unwrap_or_else(|| status.to_string());
        Ok((!status.success()).then(reason))
    };
    attempt().map_err(|error| {
        Error::internal(format!("the check `{program}` cannot be run in {}: {error}", check.folder))
            .remedy("give `--check` a program that the server's user may execute; no shell is involved")
    })
}

fn aside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> mpsc::Receiver<T> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(work()));
    receiver
}

fn last_line(mut output: impl Read) -> Option<String> {
    let (mut tail, mut buffer) = (Vec::new(), [0; 8192]);
    while let Ok(count @ 1..) = output.read(&mut buffer) {
        tail.extend_from_slice(&buffer[..count]);
        tail.drain(..tail.len().saturating_sub(TAIL_BYTES_MAX));
    }
    let line = String::from_utf8_lossy(&tail).lines().map(str::trim).rfind(|line| !line.is_empty())?.to_owned();
    Some(line.replace(char::is_control, " "))
}
