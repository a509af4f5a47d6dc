//! What a site shares and with whom, how it takes that back, and sites of several servers.

use fastrand::Rng;
use serde_json::{Value, json};

use super::harness::{Site, deal, eventually, federation};
use crate::fixtures::{self, ENDLESS, assert_close, reference};
use crate::{in_project, python};

const ALL: &str = "coordinator,store,processor";

fn services(site: &Site, path: &str) -> String {
    let token = std::fs::read_to_string(site.path("home/token")).unwrap();
    let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    agent
        .get(format!("{}{path}", site.url))
        .header("authorization", format!("Bearer {token}"))
        .call()
        .unwrap()
        .into_body()
        .read_to_string()
        .unwrap()
}

fn offered_at(site: &Site, function: &str) -> Value {
    site.json(&["functions"])
        .as_array()
        .unwrap()
        .iter()
        .find(|entry| entry["name"] == function)
        .map_or(json!([]), |entry| entry["sites"].clone())
}

#[test]
fn a_site_computes_on_its_store_only_server_and_sends_one_partial_result() {
    let (oxford, leeds, rng) =
        (Site::start("oxford", ALL), Site::start("leeds", "coordinator,processor"), &mut Rng::with_seed(20));
    leeds.join(&oxford);
    let [vault, cruncher] = [("vault", "store"), ("cruncher", "processor")].map(|(name, role)| Site::start(name, role));
    for server in [&vault, &cruncher] {
        server.ok(&["join", &leeds.ok(&["invite", "--same-site"])]);
    }
    // The pieces have several blocks each, and oxford has the most, so it leads.
    let cube = fixtures::cube(rng, [240, 60, 50], 0.1);
    let pieces = fixtures::split(rng, &cube, 0, 12);
    let sites = [oxford, vault];
    deal(&sites, "tas", "nc", &pieces, |number| number % 2);
    let [oxford, vault] = sites;

    for statistic in ["sum", "std"] {
        let run = oxford.run(&[statistic, "data=tas"]);
        assert_close(
            oxford.output(&run, statistic).values(),
            &reference(statistic, &cube, &["time"]),
            1e-12,
            statistic,
        );
        assert_eq!(
            (&run["stats"]["sites"], &run["stats"]["coordinator_messages"]),
            (&json!(["leeds", "oxford"]), &json!(4))
        );
        assert!(statistic != "sum" || run["stats"]["bytes_between_sites"] == 60 * 50 * 8 + "time".len(), "{run}");
    }
    leeds.save("whole.flow", "workflow whole(data: distributed) { return (twice: map p in data { 2 * p }) }");
    let twice = leeds.output(&leeds.run(&["whole.flow", "data=oxford/tas"]), "twice");
    assert_close(twice.values(), &cube.values().iter().map(|x| 2.0 * x).collect::<Vec<_>>(), 0.0, "twice");

    // The store applies its own rules, whatever its site's processors are asked to do.
    oxford.save("loop.flow", ENDLESS);
    let run = oxford.ok(&["run", "loop.flow", "data=tas", "--detach"]);
    eventually("every piece has been read", || oxford.json(&["status", &run])["stats"]["steps"].as_u64() > Some(100));
    vault.ok(&["access", "tas", "--allow", "none"]);
    oxford.fails(&["wait", &run], &["site leeds", "may not read"]);
    oxford.run_fails(&["sum", "data=tas"], &["site leeds", "may not read"]);
    std::fs::remove_file(vault.path("tas/part3.nc")).unwrap();
    leeds.run_fails(&["sum", "data=tas"], &["site leeds", "part3.nc", "vanished"]);
}

#[test]
fn a_sites_servers_publish_to_one_data_set() {
    let (first, second, rng) = (Site::start("oxford", ALL), Site::start("annex", ALL), &mut Rng::with_seed(21));
    second.ok(&["join", &first.ok(&["invite", "--same-site"])]);
    for (server, name) in [(&second, "a.npy"), (&first, "b.npy")] {
        fixtures::write(&fixtures::matrix(rng, 3, 2), &server.path(name));
        server.ok(&["publish", "m", name]);
    }
    let run = first.run(&["count", "data=oxford/m"]);
    assert_eq!(first.output(&run, "count").values(), [6.0, 6.0]);
    assert_eq!((&run["stats"]["sites"], &run["stats"]["bytes_between_sites"]), (&json!(["oxford"]), &json!(0)));
}

#[test]
fn namesakes_stay_distinct_and_gain_nothing() {
    let ([first, second, leeds], rng) =
        (["oxford", "oxford", "leeds"].map(|name| Site::start(name, ALL)), &mut Rng::with_seed(22));
    leeds.join(&first);
    for (site, rows) in [(&first, 3), (&second, 5), (&leeds, 7)] {
        fixtures::write(&fixtures::matrix(rng, rows, 1), &site.path("m.npy"));
    }
    leeds.ok(&["publish", "own", "m.npy", "--allow", "oxford"]);
    second.join(&leeds);
    first.run(&["count", "data=leeds/own"]);
    second.run_fails(&["count", "data=leeds/own"], &["no data set"]);
    leeds.fails(&["access", "own", "--allow", "oxford"], &["could mean", "oxford~"]);

    for site in [&first, &second] {
        site.ok(&["publish", "m", "m.npy", "--allow", "federation"]);
    }
    leeds.run_fails(&["count", "data=oxford/m"], &["could mean", "oxford~"]);
    let datasets = leeds.json(&["datasets"]);
    let mut counts = Vec::new();
    for dataset in datasets.as_array().unwrap().iter().filter(|dataset| dataset["name"] != "leeds/own") {
        for way in ["name", "uri"] {
            counts.push(
                leeds
                    .output(&leeds.run(&["count", &format!("data={}", dataset[way].as_str().unwrap())]), "count")
                    .values()[0],
            );
        }
    }
    counts.sort_by(f64::total_cmp);
    assert_eq!(counts, [3.0, 3.0, 5.0, 5.0]);
}

#[test]
fn publishing_can_be_undone_part_by_part() {
    let (mut sites, rng) = (federation(), &mut Rng::with_seed(23));
    deal(&sites, "m", "npy", &[1, 2, 4].map(|rows| fixtures::matrix(rng, rows, 1)), |number| number);
    let rows = |site: &Site| site.output(&site.run(&["count", "data=oxford/m"]), "count").values()[0];
    assert_eq!(rows(&sites[0]), 7.0);
    assert_eq!(
        sites[0].json(&["access"]),
        json!([{"name": "oxford/m", "allow": ["federation"], "contributors": ["federation"]}])
    );

    // With the owner away the part closes at once, and no run quietly goes without it.
    sites[0].kill();
    sites[1].fails(&["unpublish", "oxford/m"], &["now closed", "again"]);
    sites[0].serve();
    sites[0].run_fails(&["count", "data=m"], &["site leeds", "may not read"]);
    sites[1].ok(&["unpublish", "m"]);
    assert_eq!(rows(&sites[1]), 5.0);
    assert!(sites[1].path("m/part1.npy").exists());

    sites[2].kill();
    sites[0].fails(&["unpublish", "m", "--part", "leeds"], &["no part", "exeter"]);
    sites[0].ok(&["unpublish", "m", "--part", "exeter"]);
    assert_eq!(rows(&sites[1]), 1.0);

    sites[1].ok(&["publish", "oxford/m", "m/*", "--allow", "federation"]);
    sites[0].ok(&["unpublish", "m"]);
    assert_eq!(sites[1].json(&["datasets"]), json!([]));
    sites[0].ok(&["publish", "m", "m/*"]);
    assert_eq!(rows(&sites[0]), 1.0, "a new data set does not inherit the old one's contributors");
}

#[test]
fn functions_are_offered_by_right_and_removed_with_grace() {
    let (mut sites, rng) = (federation(), &mut Rng::with_seed(24));
    deal(&sites, "m", "npy", &[(); 3].map(|()| fixtures::matrix(rng, 2, 2)), |number| number);
    sites[0].ok(&["function", "access", "min", "--allow", "leeds"]);
    sites[0].kill();
    sites[0].serve();
    let [oxford, leeds, exeter] = &sites;
    assert_eq!(
        [offered_at(leeds, "min"), offered_at(exeter, "min")],
        [json!(["exeter", "leeds", "oxford"]), json!(["exeter", "leeds"])]
    );
    leeds.run(&["min", "data=m"]);
    exeter.run_fails(&["min", "data=m"], &["site oxford", "does not offer you `min("]);
    // The same document, asked for on behalf of two users.
    let key = oxford.json(&["peers"])[2]["key"].as_str().unwrap().to_owned();
    assert_eq!(
        [leeds, exeter].map(|site| services(site, &format!("/via/{key}/services.xml")).contains(r#"name="min""#)),
        [true, false]
    );

    leeds.save("loop.flow", ENDLESS);
    let run = leeds.ok(&["run", "loop.flow", "data=m", "--detach"]);
    oxford.ok(&["function", "remove", "count"]);
    assert!(!services(oxford, "/services.xml").contains(r#"<function name="count""#));
    leeds.run_fails(&["count", "data=m"], &["site oxford", "does not offer"]);
    let steps = || leeds.json(&["status", &run])["stats"]["steps"].as_u64().unwrap();
    for _ in 0..2 {
        let before = steps();
        eventually("the planned run goes on", || steps() > before);
    }
    oxford.ok(&["function", "remove", "count", "--grace", "0s"]);
    leeds.fails(&["wait", &run], &["site oxford", "core.count"]);
    oxford.ok(&["function", "restore", "count"]);
    leeds.run(&["count", "data=m"]);
    oxford.fails(&["function", "remove", "cuont"], &["core.count"]);
}

#[test]
fn the_service_description_fits_its_schema() {
    let Some(mut python) = python() else { return };
    let site = Site::start("oxford", ALL);
    site.save("services.xsd", &services(&site, "/services.xsd"));
    site.save("services.xml", &services(&site, "/services.xml"));
    site.save("sum.xml", &services(&site, "/functions/core/sum"));
    let verdict =
        python.arg(in_project("tests/dunlin/real/against_schema.py")).current_dir(&site.folder).output().unwrap();
    assert!(verdict.status.success(), "{}", String::from_utf8_lossy(&verdict.stderr));
}

#[test]
fn a_run_takes_no_more_out_of_a_site_than_its_cap() {
    let (mut sites, rng) = (federation(), &mut Rng::with_seed(25));
    let config = std::fs::read_to_string(sites[1].path("home/config.toml")).unwrap();
    sites[1].save("home/config.toml", &config.replace("export_bytes_max = 1000000000", "export_bytes_max = 5000"));
    sites[1].kill();
    sites[1].serve();
    // Each site has 6,400 bytes of values, and exeter leads.
    deal(&sites, "m", "npy", &[(); 6].map(|()| fixtures::matrix(rng, 100, 4)), |number| number % 3);
    let [oxford, leeds, _] = &sites;
    let save = |site: &Site, body: &str| site.save("w.flow", &format!("workflow w(data: distributed) {{\n{body}\n}}"));
    let over = ["site leeds", "5.0 kB", "export_bytes_max"];
    assert_eq!(
        oxford.json(&["plan", "mean", "data=m"])["exports"]["leeds"],
        json!({"bytes_at_least": 0, "bytes_max": 5000})
    );
    oxford.run(&["mean", "data=m"]);

    for foreseen in ["return (x: max(gather(data)))", "return (x: gather(map p in data { (y: sqrt(p * 2)) }))"] {
        save(oxford, foreseen);
        oxford.fails(&["plan", "w.flow", "data=m"], &over);
        oxford.run_fails(&["w.flow", "data=m"], &over);
    }
    let drip = "n = 0\nwhile n < 1000 { n = n + max(tree a, b in map p in data { count(p, \"dim_0\") } { a + b }) / 600 }\nreturn (n: n)";
    for unforeseen in [drip, "return (x: gather(map p in data { max(p, []) }))", "return (x: tree a, b in data { b })"]
    {
        save(oxford, unforeseen);
        oxford.ok(&["plan", "w.flow", "data=m"]);
        oxford.run_fails(&["w.flow", "data=m"], &over);
    }
    // A distributed output may be of any size, as long as it stays where it is.
    save(oxford, "return (x: data)");
    let kept = oxford.json(&["run", "w.flow", "data=m"]);
    let uri = kept["outputs"]["x"]["uri"].as_str().unwrap();
    assert!(kept["warnings"][0].as_str().unwrap().contains("cannot be fetched"));
    oxford.fails(&["get", uri, "--out", "x.nc"], &over);
    oxford.run(&["mean", &format!("data={uri}")]);
    save(oxford, "return (x: max(gather(data)))");
    oxford.run_fails(&["w.flow", &format!("data={uri}")], &over);
    // What stays within the site is not capped.
    leeds.ok(&["publish", "own", "m/*"]);
    save(leeds, "return (x: data)");
    leeds.run(&["w.flow", "data=own"]);
}
