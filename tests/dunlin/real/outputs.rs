//! Outputs as the data of later runs, by URI and by name.

use fastrand::Rng;
use serde_json::json;

use super::harness::{deal, federation};
use crate::fixtures::{assert_close, cube, reference, split};

#[test]
fn a_published_output_is_a_data_set_under_its_own_rule() {
    let (mut sites, mut rng) = (federation(), Rng::with_seed(8));
    let whole = cube(&mut rng, [300, 4, 5], 0.1);
    deal(&sites, "tas", "nc", &split(&mut rng, &whole, 0, 6), |piece| piece % 3);
    let [oxford, leeds, _] = &sites;
    let (alice, bob) = (leeds.user("alice", "researcher"), leeds.user("bob", "researcher"));
    let negate = "workflow w(data: distributed) { return (minus: map p in data { -p }) }";
    [&alice, &bob].iter().for_each(|user| user.save("w.flow", negate));
    let first = alice.json(&["run", "w.flow", "data=tas", "--publish", "cold"]);
    assert_eq!(
        (&first["outputs"]["minus"]["published"], &first["stats"]["bytes_between_sites"]),
        (&json!("leeds/cold"), &json!(0))
    );

    let want: Vec<f64> = reference("min", &whole.slice(0, 10..20).unwrap(), &["time"]).iter().map(|x| -x).collect();
    let later = ["max", "data=cold", "--select", "time=1970-01-11..1970-01-20"];
    assert_close(bob.output(&bob.run(&later), "max").values(), &want, 0.0, "by name");
    let whole_run = bob.run(&["max", "data=leeds/cold"]);
    assert!(whole_run["stats"]["bytes_between_sites"].as_u64().unwrap() < 1000);
    assert_eq!(bob.json(&["datasets", "cold"])["sites"], json!(["exeter", "leeds", "oxford"]));

    let by_uri = format!("data={}", first["outputs"]["minus"]["uri"].as_str().unwrap());
    alice.run(&["max", &by_uri]);
    bob.run_fails(&["max", &by_uri], &["for you"]);
    bob.run_fails(&["w.flow", "data=tas", "--publish", "cold"], &["`cold` already"]);
    oxford.run_fails(&["mean", "data=tas", "--publish", "tas"], &["`tas` already"]);
    leeds.fails(&["publish", "cold", "tas/*"], &["a run's output"]);
    oxford.run_fails(&later, &["no data set `cold`"]);
    leeds.ok(&["access", "cold", "--allow", "oxford"]);

    sites[1].kill();
    sites[1].serve();
    let [oxford, leeds, _] = &sites;
    assert_close(oxford.output(&oxford.run(&later), "max").values(), &want, 0.0, "from another site, after a restart");
    assert!(oxford.ok(&["datasets"]).contains("leeds/cold"));
    leeds.ok(&["unpublish", "cold"]);
    oxford.run_fails(&later, &["no data set `cold`"]);
}
