//! Starts servers and runs commands.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use dunlin_common::Array;
use rustix::process::{Pid, Signal};
use serde_json::Value;
use tempfile::TempDir;

use crate::fixtures;

pub const SITES: [&str; 3] = ["oxford", "leeds", "exeter"];
pub const DUNLIN: &str = env!("CARGO_BIN_EXE_dunlin");

/// Someone at a terminal, with a server's home or without one.
pub struct Shell {
    pub folder: TempDir,
    /// The network namespace that its commands run in.
    pub namespace: Option<String>,
}

pub struct Said {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Shell {
    pub fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), namespace: None }
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.folder.path().join(path)
    }

    pub fn command(&self, args: &[&str]) -> Command {
        // A soak is worth running on a release build.
        let dunlin = std::env::var("DUNLIN_BINARY").unwrap_or(DUNLIN.into());
        let mut command = Command::new(if self.namespace.is_some() { "ip" } else { &dunlin });
        command.args(self.namespace.iter().flat_map(|namespace| ["netns", "exec", namespace, &dunlin]));
        command.args(args).current_dir(&self.folder).env("DUNLIN_HOME", self.path("home"));
        command
    }

    pub fn attempt(&self, args: &[&str]) -> Said {
        let output = self.command(args).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Said { status: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> String {
        let said = self.attempt(args);
        assert_eq!(said.status, Some(0), "dunlin {args:?}: {}", said.stderr);
        said.stdout.trim().into()
    }

    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.ok(&[args, &["--json"]].concat())).unwrap()
    }

    /// Runs a workflow, and writes its outputs where `output` finds them.
    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Value {
        _ = std::fs::remove_dir_all(self.path("out"));
        let run = self.json(&[&["run"], args, &["--out", "out"]].concat());
        assert_eq!(run["state"], "complete");
        run
    }

    /// An output of the last `run`, scalar or not.
    pub fn output(&self, run: &Value, name: &str) -> Array {
        let output = &run["outputs"][name];
        match output["file"].as_str() {
            Some(file) => fixtures::read(&self.path(file)),
            None if output["kind"] == "scalar" => Array::scalar(output["value"].as_f64().unwrap_or(f64::NAN)),
            None => panic!("no output {name} in {run}"),
        }
    }

    /// The command exits 1 with one error that has all these words, and prints no result.
    #[track_caller]
    pub fn fails(&self, args: &[&str], words: &[&str]) {
        let said = self.attempt(args);
        assert_eq!((said.status, &*said.stdout), (Some(1), ""), "dunlin {args:?}: {}", said.stderr);
        assert_eq!(said.stderr.matches("error: ").count(), 1, "{}", said.stderr);
        assert!(words.iter().all(|word| said.stderr.contains(word)), "{words:?} are not all in: {}", said.stderr);
    }

    /// As `fails` for a run, which also writes nothing and says the same in JSON.
    #[track_caller]
    pub fn run_fails(&self, args: &[&str], words: &[&str]) {
        let args = [&["run"], args, &["--out", "never"]].concat();
        self.fails(&args, words);
        let said = self.attempt(&[&args[..], &["--json"]].concat());
        let run: Value = serde_json::from_str(&said.stdout).unwrap();
        assert_eq!((said.status, &run["state"], &run["outputs"]), (Some(1), &"failed".into(), &serde_json::json!({})));
        assert!(
            words.iter().all(|word| run["error"].as_str().unwrap().contains(word)),
            "{words:?} are not all in: {run}"
        );
        assert!(!self.path("never").exists());
    }

    /// The token in the home, of a server or of a login.
    pub fn token(&self) -> String {
        std::fs::read_to_string(self.path("home/token")).unwrap()
    }

    pub fn save(&self, name: &str, text: &str) {
        std::fs::write(self.path(name), text).unwrap();
    }
}

pub struct Site {
    // Declared first, so that the server stops before its home is removed.
    server: Option<Server>,
    shell: Shell,
    pub url: String,
}

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let died = self.0.try_wait().unwrap();
        _ = self.0.kill();
        self.0.wait().unwrap();
        assert!(died.is_none() || std::thread::panicking(), "a server ended unasked: {died:?}");
    }
}

impl std::ops::Deref for Site {
    type Target = Shell;

    fn deref(&self) -> &Shell {
        &self.shell
    }
}

impl Site {
    pub fn start(name: &str, roles: &str) -> Self {
        Self::start_with(&["--name", name, "--listen", "127.0.0.1:0", "--roles", roles])
    }

    pub fn start_with(init: &[&str]) -> Self {
        Self::start_in(Shell::new(), init)
    }

    pub fn start_in(shell: Shell, init: &[&str]) -> Self {
        let mut site = Self { server: None, shell, url: String::new() };
        site.ok(&[&["init"], init].concat());
        // The simulator waits the whole default, in no time.
        site.set_limit("holder_wait_seconds", "2");
        site.serve();
        site
    }

    fn set_limit(&self, name: &str, value: &str) {
        let config = std::fs::read_to_string(self.path("home/config.toml")).unwrap();
        let others: String =
            config.lines().filter(|line| !line.starts_with(name)).map(|line| format!("{line}\n")).collect();
        self.save("home/config.toml", &others.replace("[limits]\n", &format!("[limits]\n{name} = {value}\n")));
    }

    /// Restarts it with another limit.
    pub fn configure(&mut self, name: &str, value: &str) {
        self.kill();
        self.set_limit(name, value);
        self.serve();
    }

    /// For a server that has been sent a signal.
    pub fn await_exit(&mut self) {
        let mut server = std::mem::ManuallyDrop::new(self.server.take().unwrap());
        let _stdin = server.0.stdin.take();
        assert!(server.0.wait().unwrap().code().is_none_or(|code| code == 0));
    }

    /// The processor time that it has used.
    pub fn processor_ticks(&self) -> u64 {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.pid())).unwrap();
        stat.split_whitespace().skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
    }

    pub fn serve(&mut self) {
        let log = std::fs::File::options().create(true).append(true).open(self.path("log")).unwrap();
        let mut serve = self.command(&["serve", "--until-stdin-closes"]);
        let mut server = Server(serve.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log).spawn().unwrap());
        let greeting = BufReader::new(server.0.stdout.take().unwrap()).lines().next();
        self.url = greeting.unwrap_or_else(|| panic!("{}", self.log())).unwrap().strip_prefix("ready ").unwrap().into();
        self.server = Some(server);
    }

    /// Starts it at another loopback address.
    pub fn serve_elsewhere(&mut self) {
        let config = std::fs::read_to_string(self.path("home/config.toml")).unwrap();
        self.save("home/config.toml", &config.replace("127.0.0.1", "127.0.0.2"));
        self.serve();
    }

    pub fn kill(&mut self) {
        self.server = None;
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.server.as_ref().unwrap().0), signal).unwrap();
    }

    pub fn pid(&self) -> u32 {
        self.server.as_ref().unwrap().0.id()
    }

    /// Adds a user, who logs in from a machine of their own.
    pub fn user(&self, name: &str, role: &str) -> Shell {
        let laptop = Shell::new();
        laptop.ok(&["login", &self.ok(&["user", "add", name, "--role", role])]);
        laptop
    }

    pub fn join(&self, member: &Self) {
        self.ok(&["join", &member.ok(&["invite"])]);
    }

    /// A line of the server's /proc status, such as `VmHWM`.
    pub fn memory_bytes(&self, name: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        status.split_once(name).unwrap().1.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() * 1024
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.path("log")).unwrap()
    }
}

/// Three servers with every role. Each joins the one before, so the first and last meet by gossip.
pub fn federation() -> [Site; 3] {
    let sites = SITES.map(|name| Site::start(name, "coordinator,store,processor"));
    sites.windows(2).for_each(|pair| pair[1].join(&pair[0]));
    sites
}

/// Puts each piece in a file at the site that `holder` says, and publishes them as oxford/NAME.
pub fn deal(sites: &[Site], name: &str, extension: &str, pieces: &[Array], holder: impl Fn(usize) -> usize) {
    for (number, piece) in pieces.iter().enumerate() {
        fixtures::write(piece, &sites[holder(number)].path(&format!("{name}/part{number}.{extension}")));
    }
    publish(sites, name, &format!("{name}/*"), &[]);
}

/// Publishes at each site that has a folder of that name. The first site must have one.
pub fn publish(sites: &[Site], name: &str, files: &str, options: &[&str]) {
    sites[0]
        .ok(&[&["publish", name, files, "--allow", "federation", "--contributors", "federation"], options].concat());
    for site in sites[1..].iter().filter(|site| site.path(name).exists()) {
        site.ok(&[&["publish", &format!("oxford/{name}"), files, "--allow", "federation"], options].concat());
    }
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !holds() {
        assert!(Instant::now() < deadline, "it never came true that {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}
