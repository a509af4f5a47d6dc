//! Servers in network namespaces of their own, joined by a bridge, behind real firewalls.

use std::process::Command;

use super::harness::{Shell, Site, eventually, publish};
use super::membership::{column, sees_all_alive};
use crate::{fixtures, skipped};

fn succeeds(line: &str) -> bool {
    let mut words = line.split(' ');
    Command::new(words.next().unwrap()).args(words).output().is_ok_and(|output| output.status.success())
}

#[track_caller]
fn run(line: String) {
    assert!(succeeds(&line), "`{line}` failed");
}

/// Nothing in it has a route to anywhere else.
struct Lab {
    /// The first holds the bridge.
    namespaces: Vec<String>,
}

impl Drop for Lab {
    fn drop(&mut self) {
        for namespace in &self.namespaces {
            succeeds(&format!("ip netns delete {namespace}"));
        }
    }
}

impl Lab {
    fn new() -> Option<Self> {
        let hub = format!("dunlin-{:08x}", fastrand::u32(..));
        if !succeeds("nft --version") || !succeeds(&format!("ip netns add {hub}")) {
            skipped("network namespaces need root, `ip` and `nft`");
            return None;
        }
        let lab = Self { namespaces: vec![hub.clone()] };
        run(format!("ip -n {hub} link add name switch up type bridge"));
        Some(lab)
    }

    /// The first server is at 10.0.0.1, and so on. `rule` is applied to what arrives there.
    fn start(&mut self, name: &str, rule: Option<&str>) -> Site {
        let (hub, number) = (self.namespaces[0].clone(), self.namespaces.len());
        let own = format!("{hub}-{number}");
        run(format!("ip netns add {own}"));
        self.namespaces.push(own.clone());
        run(format!("ip -n {hub} link add name port{number} type veth peer name wire netns {own}"));
        run(format!("ip -n {hub} link set dev port{number} master switch up"));
        run(format!("ip -n {own} address add 10.0.0.{number}/24 dev wire"));
        ["wire", "lo"].iter().for_each(|device| run(format!("ip -n {own} link set dev {device} up")));
        self.nft(number, "add table inet wall");
        self.nft(number, "add chain inet wall arriving { type filter hook input priority 0 ; }");
        rule.inspect(|rule| self.filter(number, rule));
        let shell = Shell { namespace: Some(own), ..Shell::new() };
        Site::start_in(shell, &["--name", name, "--listen", &format!("10.0.0.{number}:7465")])
    }

    fn nft(&self, server: usize, command: &str) {
        run(format!("ip netns exec {} nft {command}", self.namespaces[server]));
    }

    fn filter(&self, server: usize, rule: &str) {
        self.nft(server, &format!("add rule inet wall arriving iifname wire {rule}"));
    }
}

#[test]
fn a_partition_heals_unaided() {
    let Some(mut lab) = Lab::new() else { return };
    let sites = ["a", "b", "c", "d"].map(|name| lab.start(name, None));
    sites[1..].iter().for_each(|site| site.join(&sites[0]));
    for (near, far) in [(1, "3-10.0.0.4"), (2, "3-10.0.0.4"), (3, "1-10.0.0.2"), (4, "1-10.0.0.2")] {
        lab.filter(near, &format!("ip saddr 10.0.0.{far} drop"));
    }
    eventually("a sees the cut", || column(&sites[0], "alive") == ["true", "true", "false", "false"]);
    eventually("d sees the cut", || column(&sites[3], "alive") == ["false", "false", "true", "true"]);
    sites[3].ok(&["leave"]);
    assert_eq!(column(&sites[0], "name"), ["a", "b", "c", "d"]);

    (1..=4).for_each(|server| lab.nft(server, "flush chain inet wall arriving"));
    eventually("both sides agree again", || sites[..3].iter().all(|site| sees_all_alive(site, 3)));
}

#[test]
fn sites_that_accept_no_connection_contribute_to_a_run_through_a_relay() {
    const VALUES: usize = 300_000;
    let Some(mut lab) = Lab::new() else { return };
    let relay = lab.start("relay", None);
    let sites = [
        lab.start("oxford", Some("tcp dport 7465 drop")),
        lab.start("leeds", Some("tcp dport 7465 reject with tcp reset")),
    ];
    let whole = fixtures::matrix(&mut fastrand::Rng::with_seed(1), 2, VALUES);
    for (piece, site) in sites.iter().enumerate() {
        site.join(&relay);
        fixtures::write(&whole.slice(0, piece..piece + 1).unwrap(), &site.path(&format!("rows/part{piece}.npy")));
    }
    let (keys, urls) = (column(&relay, "key"), column(&relay, "url"));
    assert_eq!(urls[..2], [0, 1].map(|hidden| format!("{}/via/{}", relay.url, keys[hidden])));
    let leeds = &sites[0].json(&["doctor"])[0];
    assert_eq!((&leeds["route"], &leeds["relay"]), (&"relayed".into(), &"relay".into()));

    publish(&sites, "rows", "rows/*", &[]);
    let sums = fixtures::reference("sum", &whole, &["dim_0"]);
    for site in [&relay, &sites[0], &sites[1]] {
        let run = site.run(&["sum", "data=oxford/rows"]);
        assert!(run["stats"]["bytes_between_sites"].as_u64().unwrap() >= 8 * VALUES as u64, "{run}");
        fixtures::assert_close(site.output(&run, "sum").values(), &sums, 1e-12, "the sums");
    }
}

#[test]
fn a_link_that_is_cut_in_the_middle_of_a_transfer_heals() {
    const VALUES: usize = 500_000;
    let Some(mut lab) = Lab::new() else { return };
    let mut sites = ["oxford", "leeds"].map(|name| lab.start(name, None));
    sites[0].configure("holder_wait_seconds", "30");
    sites[1].join(&sites[0]);
    let whole = fixtures::matrix(&mut fastrand::Rng::with_seed(2), 3, VALUES);
    for piece in 0..3 {
        fixtures::write(
            &whole.slice(0, piece..piece + 1).unwrap(),
            &sites[piece / 2].path(&format!("rows/part{piece}.npy")),
        );
    }
    publish(&sites, "rows", "rows/*", &[]);
    // Half of the one partial result gets through, and then nothing more.
    lab.filter(1, &format!("ip saddr 10.0.0.2 quota over {} bytes counter drop", 4 * VALUES));
    let run = sites[0].ok(&["run", "sum", "data=rows", "--detach"]);
    let rules = || {
        Command::new("ip")
            .args(["netns", "exec", &lab.namespaces[1], "nft", "list", "ruleset"])
            .output()
            .unwrap()
            .stdout
    };
    eventually("the link is cut", || !String::from_utf8_lossy(&rules()).contains("counter packets 0 "));
    lab.filter(2, "drop");
    std::thread::sleep(std::time::Duration::from_secs(10));
    assert_eq!(sites[0].json(&["status", &run])["state"], "running");
    (1..=2).for_each(|server| lab.nft(server, "flush chain inet wall arriving"));
    let run = sites[0].json(&["wait", &run, "--out", "out"]);
    let sums = fixtures::reference("sum", &whole, &["dim_0"]);
    fixtures::assert_close(sites[0].output(&run, "sum").values(), &sums, 1e-12, "the sums");
}
