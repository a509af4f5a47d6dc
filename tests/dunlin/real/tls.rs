//! Certificates: the server's own, which is pinned, and an institution's.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::harness::{Shell, Site, text};
use super::http::{assert_refused, send};
use crate::skipped;

/// Restarts the server with one text in its config.toml replaced by another.
fn reconfigure(site: &mut Site, old: &str, new: &str) {
    site.kill();
    site.save("home/config.toml", &fs::read_to_string(site.path("home/config.toml")).unwrap().replace(old, new));
    site.serve();
}

#[test]
fn a_link_pins_the_certificate_and_the_pin_outlasts_a_move() {
    let (mut oxford, alice) = (Site::start("oxford", "coordinator,processor"), Shell::new());
    reconfigure(&mut oxford, "http://", "https://");
    let link = oxford.ok(&["user", "add", "alice"]);
    let (unpinned, _) = link.rsplit_once('.').unwrap();
    alice.fails(&["login", &format!("{unpinned}.{}", "0".repeat(64))], &["nothing was sent", "pinned"]);
    alice.fails(&["login", unpinned], &["nothing was sent", "root certificates"]);
    alice.ok(&["login", &link]);
    assert!(alice.ok(&["functions"]).contains("sum("));

    reconfigure(&mut oxford, "https://127.0.0.1", "https://localhost");
    alice.ok(&["runs", "--server", &oxford.url]);
    assert!(fs::read_to_string(alice.path("home/login.toml")).unwrap().contains(&oxford.url));
    alice.ok(&["runs"]);

    // A second server's pin reaches her through its signed record.
    let mut second = Site::start("oxford2", "coordinator");
    reconfigure(&mut second, "http://", "https://");
    second.ok(&["join", &oxford.ok(&["invite", "--same-site"])]);
    alice.ok(&["runs", "--server", "oxford2"]);
    second.kill();

    fs::remove_file(oxford.path("home/certificate.pem")).unwrap();
    oxford.kill();
    oxford.serve();
    alice.fails(&["runs"], &["nothing was sent", "pinned"]);
}

#[test]
fn an_institutions_certificate_is_checked_against_the_systems_roots() {
    let (files, alice) = (Shell::new(), Shell::new());
    let [root_key, key] = [(); 2].map(|()| rcgen::KeyPair::generate().unwrap());
    let mut root = rcgen::CertificateParams::default();
    root.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    root.distinguished_name.push(rcgen::DnType::CommonName, "A root");
    let (issuer, root) = (rcgen::Issuer::new(root.clone(), &root_key), root.self_signed(&root_key).unwrap());
    let issued = rcgen::CertificateParams::new(["localhost".into()]).unwrap().signed_by(&key, &issuer);
    let [roots, chain, key, wrong_key] =
        [root.pem(), issued.unwrap().pem(), key.serialize_pem(), root_key.serialize_pem()].map(|pem| {
            let file = tempfile::NamedTempFile::new().unwrap();
            fs::write(&file, pem).unwrap();
            file.into_temp_path()
        });
    let init = |key| ["--name", "oxford", "--address", "localhost", "--certificate", text(&chain), "--key", key];
    files.fails(&[&["init"], &init(text(&wrong_key))[..]].concat(), &["cannot be served"]);
    let oxford = Site::start_with(&init(text(&key)));

    let link = oxford.ok(&["user", "add", "alice"]);
    assert!(link.starts_with("https://localhost:") && !link.contains('.'), "{link}");
    alice.fails(&["login", &link], &["root certificates"]);
    let trusting = |args: &[&str]| alice.command(args).env("SSL_CERT_FILE", &roots).output().unwrap().status.success();
    assert!(!trusting(&["login", &link.replace("localhost", "127.0.0.1")]));
    assert!(trusting(&["login", &link]) && trusting(&["runs"]));

    fs::set_permissions(&key, PermissionsExt::from_mode(0o640)).unwrap();
    files.fails(&[&["init"], &init(text(&key))[..]].concat(), &["can be read by other users"]);
}

/// Runs itself again in a network namespace of its own, where these addresses lead nowhere else.
#[test]
fn off_loopback_there_is_tls_with_no_setting_and_no_plain_http() {
    const INSIDE: &str = "DUNLIN_TEST_IN_NAMESPACE";
    if std::env::var_os(INSIDE).is_none() {
        let namespace = |then: &str| {
            let script =
                format!("ip link set lo up; ip address add 192.0.2.1 dev lo; ip address add 192.0.2.2 dev lo; {then}");
            let mut unshare = Command::new("unshare");
            unshare.args(["--net", "sh", "-ec", &script]).arg(std::env::current_exe().unwrap());
            unshare.arg(std::thread::current().name().unwrap()).env(INSIDE, "1").output()
        };
        if !namespace("true").is_ok_and(|output| output.status.success()) {
            return skipped("making a network namespace needs root, `unshare` and `ip`");
        }
        let printed = String::from_utf8(namespace(r#"exec "$0" --exact "$1""#).unwrap().stdout).unwrap();
        return assert!(printed.contains("ok. 1 passed"), "{printed}");
    }
    let mut oxford = Site::start_with(&["--name", "oxford", "--listen", "192.0.2.1:0"]);
    let leeds = Site::start_with(&["--name", "leeds", "--listen", "0.0.0.0:0", "--address", "192.0.2.2"]);
    let mut exeter = Site::start("exeter", "coordinator");
    reconfigure(&mut exeter, "127.0.0.1", "192.0.2.2");
    for site in [&oxford, &leeds, &exeter] {
        assert!(site.url.starts_with("https://192.0.2."), "{}", site.url);
        site.user("bob", "viewer").ok(&["peers"]);
        assert_refused(send(&site.url, "GET /api/peers HTTP/1.1\r\nhost: localhost\r\n\r\n"), 403, "use https://");
    }
    leeds.join(&oxford);

    let (link, alice) = (oxford.ok(&["user", "add", "alice"]), Shell::new());
    alice.fails(&["login", &link.replace("https:", "http:")], &["nothing was sent", "not encrypted"]);
    alice.ok(&["login", &link]);
    reconfigure(&mut oxford, "192.0.2.1", "192.0.2.2");
    alice.fails(&["peers"], &["does not answer"]);
    alice.ok(&["peers", "--server", &oxford.url]);
    assert_eq!(alice.json(&["peers"]).as_array().unwrap().len(), 2);
}
