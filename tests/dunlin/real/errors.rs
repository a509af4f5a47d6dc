//! Each kind of mistake gives one clear error and no output, and costs the server nothing.

use fastrand::Rng;

use super::harness::{Shell, Site, deal, eventually, federation};
use crate::fixtures::{self, assert_close, reference};

#[test]
fn mistakes_are_named_and_the_servers_go_on() {
    let (mut sites, rng) = (federation(), &mut Rng::with_seed(8));
    let cube = fixtures::cube(rng, [12, 3, 4], 0.0);
    deal(&sites, "tas", "nc", &fixtures::split(rng, &cube, 0, 6), |number| number % 3);
    let still_serves = |site: &Site| {
        assert_close(
            site.output(&site.run(&["mean", "data=tas"]), "mean").values(),
            &reference("mean", &cube, &["time"]),
            1e-12,
            "the mean",
        )
    };
    let [oxford, leeds, _] = &sites;

    oxford.save(
        "typo.flow",
        "workflow typo(data: distributed) {\n    parts = map p in data { summ(p) }\n    return (x: parts)\n}",
    );
    oxford.run_fails(&["typo.flow", "data=oxford/tas"], &["typo.flow:2:29", "summ(p)", "`sum`"]);
    oxford.save("open.flow", "workflow open(data: distributed) {\n    return (x: 1 + )\n}");
    oxford.run_fails(&["open.flow", "data=oxford/tas"], &["open.flow:2:"]);
    oxford.save(
        "clash.flow",
        "workflow clash(data: distributed) {\n    return (n: 1, x: tree a, b in data { a + b })\n}",
    );
    oxford.run_fails(&["clash.flow", "data=tas"], &["clash.flow:2:", "`time`"]);
    oxford.run_fails(&["meen", "data=tas"], &["no workflow `meen`", "`mean`"]);
    oxford.run_fails(&["mean"], &["`data`"]);
    oxford.run_fails(&["std", "data=tas", "ddof=one"], &["ddof", "one"]);
    oxford.run_fails(&["mean", "data=tas", "over=tiem"], &["no dimension `tiem`", "`time`"]);
    leeds.run_fails(&["mean", "data=oxford/tsa"], &["no data set `oxford/tsa`", "oxford/tas"]);
    leeds.run_fails(&["mean", "data=oxfrod/tas"], &["oxfrod", "`oxford`"]);
    leeds.fails(&["publish", "pr", "tas/*.nc#pr"], &["site leeds", "part1.nc", "`pr`", "tas"]);
    leeds.fails(&["publish", "pr", "nothing/*.nc"], &["no file matches"]);
    leeds.fails(&["status", "00000000-0000-4000-8000-000000000000"], &["no run"]);
    assert_eq!(leeds.attempt(&["run", "mean", "tas"]).status, Some(2));
    still_serves(leeds);

    let (file, whole) = (leeds.path("tas/part4.nc"), std::fs::read(leeds.path("tas/part4.nc")).unwrap());
    let publish = ["publish", "oxford/tas", "tas/*.nc", "--allow", "federation"];
    std::fs::write(&file, &whole[..whole.len() - 40]).unwrap();
    oxford.run_fails(&["mean", "data=tas"], &["site leeds", "part4.nc", "publish"]);
    leeds.fails(&publish, &["site leeds", "part4.nc"]);
    std::fs::remove_file(&file).unwrap();
    oxford.run_fails(&["mean", "data=tas"], &["site leeds", "part4.nc"]);
    std::fs::write(&file, &whole).unwrap();
    leeds.ok(&publish);
    still_serves(oxford);

    sites[2].kill();
    sites[1].run_fails(&["mean", "data=oxford/tas"], &["site exeter", "does not answer", &sites[2].url]);
    eventually("exeter shows as down", || sites[0].json(&["peers"])[0]["alive"] == false);
    sites[2].fails(&["peers"], &["does not answer", "dunlin serve"]);
    sites[2].serve();
    sites.iter().for_each(still_serves);
}

#[test]
fn a_ticket_works_once() {
    let [oxford, leeds, exeter] = ["oxford", "leeds", "exeter"].map(|name| Site::start(name, "coordinator"));
    let ticket = oxford.ok(&["invite"]);
    leeds.ok(&["join", &ticket]);
    exeter.fails(&["join", &ticket], &["used", "dunlin invite"]);
    exeter.fails(&["join", &ticket[..ticket.len() - 9]], &["ticket"]);
    assert_eq!([&oxford, &exeter].map(|site| site.json(&["peers"]).as_array().unwrap().len()), [2, 1]);
    exeter.join(&oxford);
}

#[test]
fn local_mistakes_are_named() {
    let (shell, rng) = (Shell::new(), &mut Rng::with_seed(9));
    let cube = fixtures::cube(rng, [4, 2, 2], 0.0);
    fixtures::write(&cube, &shell.path("r1.nc"));
    fixtures::write(&fixtures::cube(rng, [4, 2, 2], 0.0), &shell.path("r2.nc"));
    shell.run(&["mean", "data=r1.nc#tas"]);
    assert!(
        String::from_utf8_lossy(&std::fs::read(shell.path("out/mean.nc")).unwrap())
            .contains("dunlin run mean data=r1.nc#tas")
    );
    shell.run_fails(&["mean", "data=r*.nc"], &["r1.nc", "r2.nc", "--along member"]);
    shell.run_fails(&["mean", "data=r1.nc#tos"], &["r1.nc", "`tos`", "tas"]);
    shell.run_fails(&["mean", "data=tas"], &["no server", "dunlin init"]);
    shell.save("r3.nc", "CDF\x01 and then nonsense");
    shell.run_fails(&["mean", "data=r*.nc", "--along", "member"], &["r3.nc"]);
    shell.fails(&["run", "mean", "data=r1.nc", "--out", "r2.nc/out"], &["r2.nc/out", "cannot be written"]);

    // The first output could be written, but the second cannot, so neither is.
    shell.save("two.flow", "workflow two(data: array) { return (good: data, bad: [\"text\"]) }");
    shell.fails(&["run", "two.flow", "data=r1.nc", "--out", "both", "--format", "npy"], &[".npy"]);
    assert!(!shell.path("both").exists());
}
