//! Merging, sites, blocking, leaving, moving and `doctor`.

use serde_json::Value;

use super::harness::{Site, eventually, federation};

const ROLES: &str = "coordinator,store,processor";

/// One field of each peer, as `peers --json` has it.
pub fn column(site: &Site, field: &str) -> Vec<String> {
    let cell = |peer: &Value| peer[field].as_str().map_or_else(|| peer[field].to_string(), String::from);
    site.json(&["peers"]).as_array().unwrap().iter().map(cell).collect()
}

pub fn sees_all_alive(site: &Site, count: usize) -> bool {
    column(site, "alive") == vec!["true"; count]
}

fn group(name: &str) -> Vec<Site> {
    let sites: Vec<Site> = (0..8).map(|number| Site::start(&format!("{name}{number}"), ROLES)).collect();
    sites.windows(2).for_each(|pair| pair[1].join(&pair[0]));
    sites
}

#[test]
fn two_groups_of_eight_merge_with_one_ticket_and_outlive_their_bridge() {
    let mut sites: Vec<Site> = ["north", "south"].into_iter().flat_map(group).collect();
    let ticket = sites[8].ok(&["invite"]);
    sites[7].fails(&["join", &ticket], &["north0", "south7", "`federation` access", "--yes"]);
    assert_eq!(column(&sites[8], "name").len(), 8);
    let said = sites[7].attempt(&["join", &ticket, "--yes"]);
    assert!(said.status == Some(0) && said.stderr.contains("south7"), "{}", said.stderr);
    let urls: Vec<String> = sites.iter().map(|site| site.url.clone()).collect();
    eventually("every list agrees", || sites.iter().all(|site| column(site, "url") == urls));

    sites[7..9].iter_mut().for_each(Site::kill);
    eventually("the deaths are seen", || column(&sites[0], "alive")[7..9] == ["false", "false"]);
    sites[7..9].iter_mut().for_each(Site::serve);
    eventually("it is whole again", || sites.iter().all(|site| sees_all_alive(site, 16)));
    // A ticket from its own group merges nothing, so there is nothing to ask.
    sites[0].join(&sites[15]);
}

#[test]
fn a_site_has_several_servers_and_a_namesake_is_not_one_of_them() {
    let [oxford, archive, leeds, namesake] =
        ["oxford", "archive", "leeds", "oxford"].map(|name| Site::start(name, ROLES));
    archive.ok(&["join", &oxford.ok(&["invite", "--same-site"])]);
    leeds.join(&archive);
    assert_eq!(column(&leeds, "site"), ["oxford", "leeds", "oxford"]);
    for server in [&oxford, &archive] {
        server.fails(&["join", &leeds.ok(&["invite", "--same-site"])], &["not alone in the site oxford"]);
    }

    namesake.join(&leeds);
    let mut sites = column(&leeds, "site_label");
    sites.sort();
    sites.dedup();
    assert_eq!(sites.len(), 3);
    assert!(leeds.ok(&["peers"]).contains(&sites[2]) && sites[2].starts_with("oxford~"));
    leeds.fails(&["block", "oxford"], &["could mean", &sites[1], &sites[2]]);
}

#[test]
fn a_block_holds_for_the_whole_site_across_restarts_until_it_is_lifted() {
    let [mut oxford, leeds, exeter] = federation();
    let mut archive = Site::start("archive", "store");
    archive.ok(&["join", &oxford.ok(&["invite", "--same-site"])]);
    assert_eq!(oxford.ok(&["block", "leeds"]), "leeds is blocked; out with it: exeter");
    for server in [&mut oxford, &mut archive] {
        assert_eq!(column(server, "name"), ["archive", "oxford"]);
        server.kill();
        server.serve();
        assert_eq!(column(server, "name"), ["archive", "oxford"]);
        assert_eq!(server.json(&["blocked"])[0]["name"], "leeds");
    }
    for outsider in [&leeds, &exeter] {
        let said = outsider.attempt(&["doctor"]);
        assert_eq!((said.status, said.stdout.matches("does not accept this server").count()), (Some(1), 2));
    }
    oxford.fails(&["block", "oxford"], &["this server itself"]);
    oxford.fails(&["unblock", "exeter"], &["is not blocked"]);

    assert_eq!(archive.ok(&["unblock", "leeds"]), "leeds is no longer blocked; back with it: exeter");
    eventually("all are back", || [&oxford, &archive, &leeds, &exeter].iter().all(|site| sees_all_alive(site, 4)));
}

#[test]
fn the_bridge_leaves_a_whole_group_behind_and_can_come_back() {
    let [oxford, leeds, exeter] = federation();
    let stale = leeds.ok(&["invite"]);
    leeds.ok(&["leave"]);
    assert_eq!(column(&leeds, "name"), ["leeds"]);
    for site in [&oxford, &exeter] {
        assert_eq!(column(site, "name"), ["exeter", "oxford"]);
        site.ok(&["doctor"]);
    }
    leeds.fails(&["peers", "add", &oxford.url], &["not a member", "dunlin invite"]);
    oxford.fails(&["join", &stale], &["does not know this ticket"]);
    leeds.join(&exeter);
    assert_eq!(column(&oxford, "name"), ["exeter", "leeds", "oxford"]);
}

#[test]
fn when_all_have_moved_one_url_is_enough() {
    let mut sites = ["leeds", "oxford"].map(|name| Site::start(name, ROLES));
    sites[1].join(&sites[0]);
    sites.iter_mut().for_each(Site::kill);
    sites.iter_mut().for_each(Site::serve_elsewhere);
    sites[0].ok(&["peers", "add", &sites[1].url]);
    assert!(sites.iter().all(|site| column(site, "url") == sites.each_ref().map(|site| site.url.clone())));
}

#[test]
fn doctor_and_invite_say_what_is_wrong() {
    let [oxford, mut leeds, _exeter] = federation();
    let said = oxford.attempt(&["invite"]);
    assert!(said.stderr.contains("loopback") && said.stdout.lines().count() == 1, "{}", said.stderr);
    for peer in oxford.json(&["doctor"]).as_array().unwrap() {
        assert_eq!((&peer["route"], &peer["version"]), (&"direct".into(), &env!("CARGO_PKG_VERSION").into()));
        let [round_trip, skew] =
            ["round_trip_seconds", "clock_skew_seconds"].map(|field| peer[field].as_f64().unwrap());
        assert!(skew.abs() <= round_trip + 0.01, "one machine has one clock: {peer}");
    }
    leeds.kill();
    let said = oxford.attempt(&["doctor"]);
    assert_eq!(said.status, Some(1));
    assert!(
        ["leeds: it does not answer (connection refused)", &leeds.url].iter().all(|words| said.stdout.contains(words))
    );
}
