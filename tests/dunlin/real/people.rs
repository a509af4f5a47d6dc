//! Users: logging in, what each may see, removal, several servers of a site, and the audit log.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use dunlin_common::transport::{Role, Router, Service, Transport};
use dunlin_common::{Kind, Result, codec, naming};
use dunlin_network::{Identity, Network, Settings};
use fastrand::Rng;
use serde_json::{Value, json};

use super::harness::{Shell, Site, eventually};
use super::http::{assert_refused, request, send};
use crate::fixtures;

const ALL_ROLES: &str = "coordinator,store,processor";
const ENDLESS: [&str; 3] = ["run", "endless.flow", "--detach"];

fn oxford_with_data() -> Site {
    let oxford = Site::start("oxford", ALL_ROLES);
    fixtures::write(&fixtures::cube(&mut Rng::with_seed(1), [4, 2, 3], 0.0), &oxford.path("tas.nc"));
    oxford.ok(&["publish", "tas", "tas.nc"]);
    oxford
}

fn start_endless(shell: &Shell, options: &[&str]) -> String {
    shell.save("endless.flow", "workflow endless() {\nn = 0.0\nwhile n >= 0 {\nn = n + 1\n}\nreturn (n: n)\n}");
    shell.ok(&[&ENDLESS, options].concat())
}

fn status_with(token: &str, site: &Site) -> u16 {
    request("GET", &format!("{}/api/session", site.url), Some(token), "").0
}

#[test]
fn a_user_works_from_a_machine_with_no_server() {
    let (oxford, alice) = (oxford_with_data(), Shell::new());
    let link = oxford.ok(&["user", "add", "alice"]);
    assert!(alice.ok(&["login", &link]).contains("alice@oxford, with the role researcher"));
    assert_eq!(alice.json(&["datasets"])[0]["name"], "oxford/tas");
    assert_eq!(alice.json(&["peers"])[0]["name"], "oxford");
    assert!(alice.ok(&["functions"]).contains("sum("));
    assert_eq!(alice.json(&["plan", "mean", "data=tas"])["pieces"], 1);
    let run = alice.run(&["mean", "data=tas"]);
    let expected = fixtures::reference("mean", &fixtures::read(&oxford.path("tas.nc")), &["time"]);
    alice.ok(&["get", run["outputs"]["mean"]["uri"].as_str().unwrap(), "--out", "got.csv"]);
    let csv = std::fs::read_to_string(alice.path("got.csv")).unwrap();
    let got: Vec<f64> = csv.lines().skip(1).map(|row| row.rsplit(',').next().unwrap().parse().unwrap()).collect();
    fixtures::assert_close(&got, &expected, 1e-12, "the mean");
    assert_eq!(alice.json(&["wait", run["run"].as_str().unwrap()])["user"], "alice");

    // Her globs are read on her own machine, and the server takes no path from her.
    std::fs::rename(alice.path("out/mean.nc"), alice.path("mine.nc")).unwrap();
    assert!(
        alice.run(&["mean", "data=mine.nc", "over=lat"])["outputs"]["mean"]["uri"]
            .as_str()
            .unwrap()
            .starts_with("file:")
    );
    let path = oxford.path("tas.nc").display().to_string();
    alice.fails(&["publish", "mine", &path], &["needs the role admin"]);
    let submission = json!({"workflow": "mean", "arguments": {"data": format!("{path}#tas")}}).to_string();
    assert_eq!(request("POST", &format!("{}/api/plan", oxford.url), Some(&alice.token()), &submission).0, 404);

    let token = alice.token();
    for secret in [&*token, link.split_once('#').unwrap().1] {
        let grep = std::process::Command::new("grep").args(["-rq", secret]).arg(oxford.folder.path()).status();
        assert_eq!(grep.unwrap().code(), Some(1));
    }
    alice.ok(&["logout"]);
    assert_eq!(status_with(&token, &oxford), 401);
    alice.fails(&["runs"], &["dunlin login"]);
}

#[test]
fn a_link_works_once_whole_and_in_time() {
    let (mut oxford, laptop) = (Site::start("oxford", "coordinator"), Shell::new());
    let replaced = oxford.ok(&["user", "add", "alice"]);
    let link = oxford.ok(&["user", "link", "alice"]);
    let brief = oxford.ok(&["user", "add", "bob", "--expires", "1s"]);
    std::thread::sleep(Duration::from_secs(1));
    let (most, last) = link.split_at(link.len() - 1);
    laptop.fails(&["login", most], &["not a whole login link"]);
    for useless in [&replaced, &brief, &format!("{most}{}", if last == "0" { 1 } else { 0 })] {
        laptop.fails(&["login", useless], &["has been used, has expired", "dunlin user link"]);
    }
    oxford.fails(&["login", &link], &["a server has its home here"]);

    let rivals: Vec<Shell> = (0..6).map(|_| Shell::new()).collect();
    let racing: Vec<_> = rivals.iter().map(|rival| rival.command(&["login", &link])).collect();
    let wins = std::thread::scope(|scope| {
        let threads: Vec<_> =
            racing.into_iter().map(|mut login| scope.spawn(move || login.output().unwrap())).collect();
        threads.into_iter().filter_map(|thread| thread.join().unwrap().status.success().then_some(())).count()
    });
    assert_eq!(wins, 1);
    oxford.kill();
    oxford.serve();
    laptop.fails(&["login", &link], &["has been used"]);
    let listed = json!([{"name": "alice", "role": "researcher", "logins": 1}, {"name": "bob", "role": "researcher", "logins": 0}]);
    assert_eq!(oxford.json(&["user", "list"]), listed);

    let winner = rivals.iter().find(|rival| rival.path("home/token").exists()).unwrap();
    winner.ok(&["runs"]);
    oxford.ok(&["user", "logout", "alice"]);
    winner.fails(&["runs"], &["revoked"]);
    winner.ok(&["login", &oxford.ok(&["user", "link", "alice"])]);
    winner.ok(&["runs"]);
    for (name, words) in [("Admin", "own token"), ("alice", "already"), ("a@b", "cannot be the name")] {
        oxford.fails(&["user", "add", name], &[words]);
    }
}

#[test]
fn runs_and_results_are_their_users_and_an_operator_only_sees_and_cancels() {
    let oxford = oxford_with_data();
    let [alice, bob, olga] = [("alice", "researcher"), ("bob", "researcher"), ("olga", "operator")]
        .map(|(name, role)| oxford.user(name, role));
    let (done, endless) = (alice.run(&["mean", "data=tas"]), start_endless(&alice, &[]));
    let (id, uri) = (done["run"].as_str().unwrap(), done["outputs"]["mean"]["uri"].as_str().unwrap());
    let scalar = alice.run(&["mean", "data=tas", "over=time,lat,lon"]);
    assert!(scalar["outputs"]["mean"]["value"].is_f64());

    assert_eq!(bob.json(&["runs"]), json!([]));
    for command in ["status", "wait", "cancel"] {
        bob.fails(&[command, &endless], &["you have no run"]);
    }
    let taken = request("PUT", &format!("{}/api/runs/{id}", oxford.url), Some(&bob.token()), r#"{"workflow": "mean"}"#);
    assert_eq!(taken.0, 404);
    let reuse = |shell: &Shell| {
        shell.save("reuse.flow", "workflow reuse(x: array) {\nreturn (total: sum(x))\n}");
        shell.attempt(&["run", "reuse.flow", &format!("x={uri}")]).status
    };
    assert_eq!(reuse(&alice), Some(0));
    for other in [&bob, &olga, &oxford] {
        assert_eq!(other.attempt(&["get", uri, "--out", "theirs.nc"]).status, Some(1));
        assert_eq!(reuse(other), Some(1));
        assert!([403, 404].contains(&request("GET", uri, Some(&other.token()), "").0));
        assert!(!other.ok(&["runs", "--json"]).contains(&scalar["outputs"]["mean"]["value"].to_string()));
    }
    assert_eq!(olga.json(&["status", scalar["run"].as_str().unwrap()])["outputs"], json!({}));
    assert_eq!(olga.attempt(&["wait", id, "--out", "theirs"]).status, Some(1));
    assert_eq!(olga.json(&["status", &endless])["state"], "running");
    assert_eq!(olga.json(&["cancel", &endless])["state"], "cancelled");

    oxford.ok(&["user", "role", "alice", "viewer"]);
    alice.fails(&ENDLESS, &["needs the role researcher"]);
}

#[test]
fn removal_ends_tokens_links_and_runs_and_retires_the_name() {
    let oxford = Site::start("oxford", ALL_ROLES);
    let alice = oxford.user("alice", "admin");
    let (run, link) = (start_endless(&alice, &[]), oxford.ok(&["user", "link", "alice"]));
    let body = r#"{"name": "mole", "role": "admin"}"#;
    let head = format!("POST /api/users HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {}\r\n", alice.token());
    let mut held_back =
        send(&oxford.url, &format!("{head}content-type: application/json\r\ncontent-length: {}\r\n\r\n", body.len()));

    oxford.ok(&["user", "remove", "alice"]);
    held_back.write_all(body.as_bytes()).unwrap();
    assert_refused(held_back, 401, "revoked");
    alice.fails(&["runs"], &["revoked"]);
    alice.fails(&["login", &link], &["login link"]);
    eventually("her run is cancelled", || oxford.json(&["status", &run])["state"] == "cancelled");
    oxford.fails(&["user", "add", "alice"], &["cannot be used again"]);
    assert_eq!(oxford.json(&["user", "list"]), json!([]));
}

#[test]
fn a_sites_servers_share_its_users_and_one_that_was_down_catches_up() {
    let [mut first, mut second, leeds] = ["oxford", "oxford2", "leeds"].map(|name| Site::start(name, ALL_ROLES));
    let alice = first.user("alice", "researcher");
    leeds.join(&first);
    second.ok(&["join", &first.ok(&["invite", "--same-site"])]);
    assert_eq!([&second, &leeds].map(|site| status_with(&alice.token(), site)), [200, 401]);
    assert_eq!(leeds.json(&["user", "list"]), json!([]));
    let run = start_endless(&alice, &["--server", "oxford2"]);
    assert!([&first, &second].iter().all(|site| site.json(&["runs"])[0]["user"] == "alice"));
    alice.fails(&["runs", "--server", "leeds"], &["no coordinator `leeds`", "oxford, oxford2"]);

    let (link, bob) = (second.ok(&["user", "add", "bob"]), Shell::new());
    bob.fails(&["login", &link.replace(&second.url, &first.url)], &["not made here"]);
    bob.ok(&["login", &link]);
    assert_eq!(status_with(&bob.token(), &first), 200);
    first.ok(&["user", "remove", "alice"]);
    assert_eq!(status_with(&alice.token(), &second), 401);
    eventually("her run there is cancelled", || second.json(&["status", &run])["state"] == "cancelled");

    // Each changes carol while the other is down.
    let carol = first.user("carol", "viewer");
    second.kill();
    assert!(bob.attempt(&["runs"]).stderr.contains("oxford2 does not answer, so oxford is being used"));
    assert!(first.attempt(&["user", "remove", "carol"]).stderr.contains("oxford2 could not be told"));
    first.ok(&["user", "role", "bob", "operator"]);
    first.kill();
    second.serve();
    second.ok(&["user", "role", "carol", "admin"]);
    first.serve();
    eventually("removal wins", || status_with(&carol.token(), &second) == 401);
    for site in [&first, &second] {
        assert_eq!(site.json(&["user", "list"]), json!([{"name": "bob", "role": "operator", "logins": 1}]));
    }
}

/// Takes a stopped server's place on the network, and tells oxford that alice has been removed.
fn claim_removal(server: &Site) -> Option<Kind> {
    let settings = Settings {
        identity: Identity::from_bytes(&std::fs::read(server.path("home/key")).unwrap()).unwrap(),
        name: "claimant".into(),
        roles: Role::ALL.into(),
        url: server.url.clone(),
        certificate: None,
        shelf: Arc::new(dunlin_store::Folder::open(&server.path("home/members")).unwrap()),
    };
    let directory = BTreeMap::from([(String::from("alice"), None::<()>)]);
    let reply = tokio::runtime::Runtime::new().unwrap().block_on(async {
        let (network, listener) =
            (Network::open(settings).unwrap(), tokio::net::TcpListener::bind("127.0.0.1:0").await);
        network.serve(listener.unwrap(), Arc::new(Router::default())).unwrap();
        let oxford = naming::find_server(&network.members(), "oxford").unwrap();
        network.call(oxford, codec::encode(&(Service::Users, directory))).await.unwrap()
    });
    codec::decode::<Result<BTreeMap<String, Option<()>>>>(&reply).unwrap().err().map(|error| error.kind())
}

#[test]
fn only_a_server_of_the_site_is_believed_about_its_users() {
    let [oxford, mut second, mut leeds] = ["oxford", "oxford2", "leeds"].map(|name| Site::start(name, ALL_ROLES));
    let alice = oxford.user("alice", "researcher");
    leeds.join(&oxford);
    second.ok(&["join", &oxford.ok(&["invite", "--same-site"])]);
    leeds.kill();
    second.kill();
    assert_eq!((claim_removal(&leeds), status_with(&alice.token(), &oxford)), (Some(Kind::Forbidden), 200));
    assert_eq!((claim_removal(&second), status_with(&alice.token(), &oxford)), (None, 401));
}

#[test]
fn the_audit_log_says_who_did_what_and_outlasts_a_restart() {
    let mut oxford = oxford_with_data();
    let alice = oxford.user("alice", "researcher");
    let run = alice.run(&["mean", "data=tas"]);
    alice.fails(&["audit"], &["needs the role admin"]);
    alice.attempt(&["run", "mean", "data=\x1bc\nforged"]);
    let size = || std::fs::metadata(oxford.path("home/audit.jsonl")).unwrap().len();
    let before = size();
    assert_eq!(status_with("guess", &oxford), 401);
    assert_eq!(request("POST", &format!("{}/api/login", oxford.url), None, r#"{"secret": "guess"}"#).0, 403);
    assert_eq!(size(), before);
    oxford.kill();
    oxford.serve();

    let hers: Vec<Value> = serde_json::from_value(oxford.json(&["audit", "--user", "alice"])).unwrap();
    assert!(hers.iter().all(|entry| entry["user"] == "alice@oxford" && entry["time"].is_string()));
    let mut actions = hers.iter().map(|entry| entry["action"].as_str().unwrap());
    assert!(
        ["login", "run", "compute", "fetch", "request", "run"].iter().all(|action| actions.any(|next| next == *action)),
        "{hers:#?}"
    );
    assert_eq!(hers[1]["run"], run["run"]);
    let table = oxford.ok(&["audit"]);
    assert!(table.contains("add-user") && table.contains(r"data=\u{1b}c\nforged"), "{table}");
    assert_eq!(oxford.json(&["audit", "--last", "1"]).as_array().unwrap().len(), 1);
}
