//! The server's one port, as an HTTP client sees it.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use dunlin_common::services::Services;
use fastrand::Rng;
use serde_json::{Value, json};

use super::harness::{Shell, Site, deal, eventually, federation};
use crate::fixtures;

pub fn request(method: &str, url: &str, token: Option<&str>, body: &str) -> (u16, Vec<u8>) {
    let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().into();
    let request = token.iter().fold(ureq::http::Request::builder().method(method).uri(url), |request, token| {
        request.header("authorization", format!("Bearer {token}"))
    });
    let response = agent.run(request.header("content-type", "application/json").body(body).unwrap()).unwrap();
    (response.status().as_u16(), response.into_body().read_to_vec().unwrap())
}

/// Sends bytes as they are, and leaves the connection open.
pub fn send(url: &str, bytes: &str) -> TcpStream {
    let mut stream = TcpStream::connect(url.split_once("://").unwrap().1).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream.write_all(bytes.as_bytes()).unwrap();
    stream
}

/// The answer has that status, and is the API's JSON error with those words in it.
#[track_caller]
pub fn assert_refused(mut stream: TcpStream, status: u16, words: &str) {
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").unwrap_or_else(|| panic!("{answer:?}"));
    assert!(head.starts_with(&format!("HTTP/1.1 {status} ")), "{answer}");
    assert!(head.contains("x-content-type-options: nosniff") && !head.contains("access-control"), "{head}");
    assert!(serde_json::from_str::<Value>(body).unwrap()["error"].as_str().unwrap().contains(words), "{body}");
}

/// All of a request's head but its blank line.
fn head(line: &str, sender: &Shell) -> String {
    format!(
        "{line} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {}\r\ncontent-type: application/json\r\n",
        sender.token()
    )
}

fn answers(stream: &mut TcpStream) -> bool {
    let mut start = [0; 12];
    stream.read_exact(&mut start).is_ok() && start == *b"HTTP/1.1 200"
}

#[test]
fn every_uri_answers() {
    let (sites, rng) = (federation(), &mut Rng::with_seed(10));
    let oxford = &sites[0];
    deal(&sites, "tas", "nc", &[fixtures::cube(rng, [4, 2, 3], 0.0)], |_| 0);
    let run = oxford.run(&["mean", "data=tas"]);
    let output = run["outputs"]["mean"]["uri"].as_str().unwrap();
    let at = |path: &str| format!("{}{path}", oxford.url);

    let mut readable: Vec<String> = ["/services.xml", "/functions/core/sum", "/data/tas"].map(at).into();
    readable.extend(["peers", "datasets", "functions", "workflows", "runs"].map(|path| at(&format!("/api/{path}"))));
    readable.extend([
        output.into(),
        at(&format!("/api/runs/{}", run["run"].as_str().unwrap())),
        at(&format!("/api/value?uri={output}")),
    ]);
    let get = |url: &str| request("GET", url, Some(&oxford.token()), "");
    readable.iter().for_each(|url| assert_eq!(get(url).0, 200, "{url}"));
    assert_eq!(get(output).1, std::fs::read(oxford.path("out/mean.nc")).unwrap());
    assert_eq!(get(&at("/functions/core/nothing")).0, 404);

    let xml = String::from_utf8(get(&at("/services.xml")).1).unwrap();
    assert_eq!(Services::from_xml(&xml).unwrap().functions, dunlin_kernels::describe());
    assert!(xml.contains(r#"<function name="add" namespace="core" commutative="true" cellwise="true">"#), "{xml}");
    assert!(xml.contains(r#"<argument name="result" access="write" type="array""#), "{xml}");
}

#[test]
fn secrets_are_their_owners_alone_and_looser_modes_are_repaired() {
    let mut site = Site::start("oxford", "coordinator");
    let laptop = site.user("alice", "viewer");
    let mut secrets = ["home", "home/token", "home/key", "home/certificate.key"].map(|path| site.path(path)).to_vec();
    secrets.extend(["home", "home/token"].map(|path| laptop.path(path)));
    let check = |paths: &[std::path::PathBuf]| {
        for path in paths {
            let mode = std::fs::metadata(path).unwrap().permissions().mode() & 0o777;
            assert_eq!(mode, if path.is_dir() { 0o700 } else { 0o600 }, "{path:?}");
        }
    };
    check(&secrets);
    check(&[site.path("home/audit.jsonl")]);
    site.kill();
    for path in &secrets {
        std::fs::set_permissions(path, PermissionsExt::from_mode(if path.is_dir() { 0o755 } else { 0o644 })).unwrap();
    }
    site.serve();
    assert!(laptop.attempt(&["peers"]).stderr.contains("token was open to other users"));
    check(&secrets);
}

#[test]
fn only_the_servers_own_names_and_origin_are_answered() {
    let site = Site::start("oxford", "coordinator");
    let get = |headers: &str| {
        let token = site.token();
        send(&site.url, &format!("GET /api/peers HTTP/1.1\r\nauthorization: Bearer {token}\r\n{headers}\r\n"))
    };
    let own = site.url.trim_start_matches("http://");
    for headers in
        [format!("host: {own}\r\norigin: {}\r\n", site.url), "host: LocalHost:1\r\n".into(), "host: [::1]\r\n".into()]
    {
        assert!(answers(&mut get(&headers)), "{headers}");
    }
    for host in ["host: evil.example\r\n", "host: localhost.evil.example\r\n", "host: 192.0.2.1\r\n", ""] {
        assert_refused(get(host), 403, "Host");
    }
    for origin in ["http://evil.example", "null", "http://127.0.0.1:1", &format!("https://{own}")] {
        assert_refused(get(&format!("host: {own}\r\norigin: {origin}\r\n")), 403, "origin");
    }
    let preflight = "origin: http://evil.example\r\naccess-control-request-method: POST\r\n\r\n";
    assert_refused(
        send(&site.url, &format!("OPTIONS /api/plan HTTP/1.1\r\nhost: {own}\r\n{preflight}")),
        403,
        "origin",
    );
}

#[test]
fn oversized_truncated_and_nested_requests_are_refused_in_little_memory() {
    /// Half the size of the largest body that is sent.
    const PEAK_BYTES_MAX: usize = 100_000_000;
    let site = Site::start("oxford", "coordinator,store,processor");
    let (plan, url) = (head("POST /api/plan", &site) + "connection: close\r\n", &site.url);
    let post = |body: &str| send(url, &format!("{plan}content-length: {}\r\n\r\n{body}", body.len()));
    let cut = |text: &str| {
        let stream = send(url, text);
        stream.shutdown(Shutdown::Write).unwrap();
        stream
    };
    let slow = [send(url, &plan), send(url, &format!("{plan}content-length: 9\r\n\r\n{{"))];

    assert_refused(send(url, &format!("{plan}content-length: 1000000000000\r\n\r\n")), 413, "limit of 1000000 bytes");
    assert_refused(post(&" ".repeat(5_000_000)), 413, "limit");
    let mut endless = send(url, &format!("{plan}transfer-encoding: chunked\r\n\r\nffffffff\r\n"));
    let answer = endless.try_clone().unwrap();
    let refused = std::thread::spawn(|| assert_refused(answer, 413, "limit"));
    _ = (0..2 * PEAK_BYTES_MAX / 100_000).try_for_each(|_| endless.write_all(&[b' '; 100_000]));
    refused.join().unwrap();
    assert_refused(
        send(url, "POST /api/login HTTP/1.1\r\nhost: localhost\r\ncontent-length: 1001\r\n\r\n"),
        413,
        "limit",
    );
    assert_refused(send(url, &format!("{plan}x: {}", "x".repeat(1_000_000))), 431, "head");
    assert_refused(send(url, &format!("{plan}{}\r\n", "x: x\r\n".repeat(97))), 431, "headers");

    assert_refused(cut(&plan), 400, "cut short");
    assert_refused(cut(&format!("{plan}content-length: 9\r\n\r\n{{")), 400, "cut short");
    assert_refused(post(r#"{"workflow": "me"#), 400, "EOF");

    assert_refused(post(&"[".repeat(900_000)), 422, "invalid type");
    assert_refused(post(&format!(r#"{{"arguments": {}"#, r#"{"a":"#.repeat(150_000))), 422, "invalid type");
    let workflow = |body: &str| json!({"workflow": "x", "text": format!("workflow x() {{\n{body}\n}}")}).to_string();
    for (start, opening, closing) in
        [("a = ", "(", ")"), ("a = ", "[", "]"), ("a = ", "-", ""), ("a = ", "f(", ")"), ("", "if true {\n", "}")]
    {
        let nest = format!("{start}{}1{}", opening.repeat(20_000), closing.repeat(20_000));
        assert_refused(post(&workflow(&nest)), 400, "nested");
    }
    assert_refused(post(&workflow(&"a = 1\n".repeat(100_000))), 400, "256 kB");
    slow.into_iter().for_each(|stream| assert_refused(stream, 408, "within 10 s"));

    assert_eq!(site.json(&["peers"])[0]["name"], "oxford");
    let peak = site.memory_bytes("VmHWM");
    assert!(peak < PEAK_BYTES_MAX as u64, "{peak} bytes");
}

#[test]
fn connections_are_limited_and_strangers_cannot_crowd_users_out() {
    let site = Site::start("oxford", "coordinator");
    let alice = site.user("alice", "viewer");
    let peers = head("GET /api/peers", &alice) + "\r\n";
    let mut seated = vec![send(&site.url, &peers)];
    assert!(answers(&mut seated[0]));
    let strangers: Vec<TcpStream> = (0..300).map(|_| send(&site.url, "GET /")).collect();
    alice.ok(&["peers"]);
    // One that had been left to time out would have been told so.
    assert!(!(&strangers[0]).read(&mut [0]).is_ok_and(|count| count > 0));
    drop(strangers);

    while seated.len() <= 512 {
        let mut stream = send(&site.url, &peers);
        if !answers(&mut stream) {
            break;
        }
        seated.push(stream);
    }
    assert_eq!(seated.len(), 512);
    assert_refused(send(&site.url, &peers), 503, "too many connections");
    site.ok(&["user", "list"]);
    drop(seated);
    eventually("there is room again", || alice.attempt(&["peers"]).status == Some(0));
}

#[test]
fn silent_and_garbled_connections_hold_nobody_up() {
    let site = Site::start("oxford", "coordinator");
    let connect = || std::net::TcpStream::connect(site.url.trim_start_matches("http://")).unwrap();
    let _silent = connect();
    for garbage in
        [&b"\x13/multistream/1.0.0\n\xff\xff\xff\xff\xff"[..], b"\x00\x01\x02\r\n\r\n", b"GET / HTTP/1.1\r\n"]
    {
        connect().write_all(garbage).unwrap();
    }
    assert_eq!(site.json(&["peers"])[0]["name"], "oxford");
}
