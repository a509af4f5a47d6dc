//! The server's one port, as an HTTP client sees it.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use dunlin_common::services::Services;
use fastrand::Rng;

use super::harness::{Site, deal, federation};
use crate::fixtures;

fn request(method: &str, url: &str, token: Option<&str>) -> (u16, Vec<u8>) {
    let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().into();
    let request = token.iter().fold(ureq::http::Request::builder().method(method).uri(url), |request, token| {
        request.header("authorization", format!("Bearer {token}"))
    });
    let response = agent.run(request.body(()).unwrap()).unwrap();
    (response.status().as_u16(), response.into_body().read_to_vec().unwrap())
}

fn token(site: &Site) -> String {
    std::fs::read_to_string(site.path("home/token")).unwrap()
}

#[test]
fn every_uri_answers_with_the_token_and_only_with_it() {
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
    let changing = ["tickets", "join", "datasets", "plan", "nowhere"].map(|path| ("POST", at(&format!("/api/{path}"))));
    for (method, url) in readable.iter().map(|url| ("GET", url.clone())).chain(changing) {
        for wrong in [None, Some(""), Some(&*token(&sites[1]))] {
            assert_eq!(request(method, &url, wrong).0, 401, "{method} {url}");
        }
    }
    let get = |url: &str| request("GET", url, Some(&token(oxford)));
    readable.iter().for_each(|url| assert_eq!(get(url).0, 200, "{url}"));
    assert_eq!(get(output).1, std::fs::read(oxford.path("out/mean.nc")).unwrap());
    assert_eq!(get(&at("/functions/core/nothing")).0, 404);

    let xml = String::from_utf8(get(&at("/services.xml")).1).unwrap();
    assert_eq!(Services::from_xml(&xml).unwrap().functions, dunlin_kernels::describe());
    assert!(xml.contains(r#"<function name="add" namespace="core" commutative="true">"#), "{xml}");
    assert!(xml.contains(r#"<argument name="result" access="write" type="array""#), "{xml}");

    for (path, mode) in [("home", 0o700), ("home/token", 0o600), ("home/key", 0o600)] {
        assert_eq!(std::fs::metadata(oxford.path(path)).unwrap().permissions().mode() & 0o777, mode, "{path}");
    }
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
