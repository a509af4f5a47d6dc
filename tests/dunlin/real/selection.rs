//! `--select`, `--overlap` and `--as file`.

use fastrand::Rng;

use super::harness::{Shell, deal, federation, publish};
use crate::fixtures::{assert_close, cube, cut_at_random, reference, write};

const COPY: &str = "workflow copy(data: distributed) { return (copy: map p in data { p }) }";

#[test]
fn a_selection_of_any_cut_is_that_slice_of_the_whole() {
    let mut rng = Rng::with_seed(21);
    for round in 0..12 {
        let (shell, whole) = (Shell::new(), cube(&mut rng, [20, 6, 7], 0.1));
        for (number, piece) in cut_at_random(&mut rng, &whole).iter().enumerate() {
            let piece = if number > 0 && rng.bool() { piece.reversed(1).unwrap() } else { piece.clone() };
            write(&piece, &shell.path(&format!("data/{number}.nc")));
        }
        let (first, last, south) = (rng.usize(..10), rng.usize(10..20), rng.usize(..5));
        let time = format!("time=1970-01-{}..1970-01-{}", first + 1, last + 1);
        let lat = format!("lat={}..", -60.5 + 1.25 * south as f64);
        let want = whole.slice(0, first..last + 1).and_then(|part| part.slice(1, south..6)).unwrap();
        let select = ["data=data/*.nc", "--select", &time, "--select", &lat];
        shell.save("copy.flow", COPY);
        let mut got = shell.output(&shell.run(&[&["copy.flow"], &select[..]].concat()), "copy");
        if !got.grid().coord("lat").unwrap().matches(want.grid().coord("lat").unwrap()) {
            got = got.reversed(1).unwrap();
        }
        assert_close(got.values(), want.values(), 0.0, &format!("round {round}"));
        assert_eq!(got.grid().coord("time").unwrap().labels, want.grid().coord("time").unwrap().labels);
        let got = shell.output(&shell.run(&[&["max", "over=time,lat"], &select[..]].concat()), "max");
        assert_close(got.values(), &reference("max", &want, &["time", "lat"]), 0.0, &format!("round {round}"));
    }
}

#[test]
fn longitudes_across_the_meridian_run_from_the_west() {
    let (shell, whole) = (Shell::new(), cube(&mut Rng::with_seed(1), [1, 1, 144], 0.0));
    write(&whole, &shell.path("a.nc"));
    let got = shell.output(&shell.run(&["mean", "data=a.nc", "--select", "lon=-5..2.5"]), "mean");
    assert_eq!(got.values(), [142, 143, 0, 1].map(|at| whole.values()[at]));
    assert_eq!(got.grid().coord("lon").unwrap().labels.numbers().unwrap()[..], [-5.0, -2.5, 0.0, 2.5]);
    shell.run_fails(&["mean", "data=a.nc", "--select", "long=0..5"], &["no `long`", "did you mean `lon`"]);
    shell.run_fails(&["mean", "data=a.nc", "--select", "time=1999"], &["nothing meets", "1970-01-01"]);
}

#[test]
fn longitudes_run_from_the_west_wherever_they_are_cut() {
    let (shell, whole) = (Shell::new(), cube(&mut Rng::with_seed(1), [1, 1, 144], 0.0));
    let select = "workflow w(data: distributed) { return (copy: select(data, \"lon=-7.5..2.5\")) }";
    shell.save("copy.flow", COPY);
    shell.save("select.flow", select);
    for seam in [1, 70, 142] {
        write(&whole.slice(2, 0..seam).unwrap(), &shell.path("data/a.nc"));
        write(&whole.slice(2, seam..144).unwrap(), &shell.path("data/b.nc"));
        for args in [&["copy.flow", "data=data/*", "--select", "lon=-7.5..2.5"][..], &["select.flow", "data=data/*"]] {
            let got = shell.output(&shell.run(args), "copy");
            assert_eq!(got.values(), [141, 142, 143, 0, 1].map(|at| whole.values()[at]), "{seam} {args:?}");
            assert_eq!(got.grid().coord("lon").unwrap().labels.numbers().unwrap()[..], [-7.5, -5.0, -2.5, 0.0, 2.5]);
        }
    }
}

#[test]
fn pieces_outside_a_selection_are_never_opened() {
    let (sites, whole) = (federation(), cube(&mut Rng::with_seed(2), [9, 2, 2], 0.0));
    deal(&sites, "tas", "nc", &[0..3, 3..6, 6..9].map(|days| whole.slice(0, days).unwrap()), |piece| piece);
    std::fs::remove_file(sites[2].path("tas/part2.nc")).unwrap();
    let run = sites[2].run(&["mean", "data=tas", "--select", "time=1970-01-02..1970-01-05"]);
    let want = reference("mean", &whole.slice(0, 1..5).unwrap(), &["time"]);
    assert_close(sites[2].output(&run, "mean").values(), &want, 1e-14, "the mean");
    assert_eq!(run["stats"]["sites"], serde_json::json!(["leeds", "oxford"]));
    sites[2].run_fails(&["mean", "data=tas"], &["exeter", "part2.nc", "vanished"]);
}

#[test]
fn an_overlap_is_refused_until_a_winner_is_named() {
    let (shell, mut rng) = (Shell::new(), Rng::with_seed(3));
    let (old, new) = (cube(&mut rng, [6, 1, 1], 0.0), cube(&mut rng, [6, 1, 1], 0.0));
    write(&old.slice(0, 0..4).unwrap(), &shell.path("data/old.nc"));
    write(&new.slice(0, 2..6).unwrap(), &shell.path("data/new.nc"));
    shell.save("copy.flow", COPY);
    shell.run_fails(&["copy.flow", "data=data/*"], &["old.nc", "new.nc", "--overlap"]);
    for (winner, seam) in [("earlier", 4), ("later", 2)] {
        let got = shell.output(&shell.run(&["copy.flow", "data=data/*", "--overlap", winner]), "copy");
        assert_eq!(got.values(), [&old.values()[..seam], &new.values()[seam..]].concat());
    }
}

#[test]
fn opaque_files_are_pieces_in_name_order() {
    let sites = federation();
    for (site, (name, text)) in sites.iter().zip([("b10", "third"), ("b2", "2nd"), ("a", "\0first\n")]) {
        std::fs::create_dir(site.path("logs")).unwrap();
        site.save(&format!("logs/{name}.bin"), text);
    }
    sites[0].fails(&["publish", "logs", "logs/*#x", "--as", "file"], &["whole file"]);
    publish(&sites, "logs", "logs/*", &["--as", "file"]);
    sites[1].save(
        "w.flow",
        "workflow w(data: distributed) { return (sizes: map f in data { size(f) }, first: tree a, b in data { a }) }",
    );
    let run = sites[1].run(&["w.flow", "data=logs"]);
    assert_eq!(sites[1].output(&run, "sizes").values(), [7.0, 3.0, 5.0]);
    assert_eq!(std::fs::read(sites[1].path("out/first")).unwrap(), b"\0first\n");
    sites[1].run_fails(&["mean", "data=logs", "over=piece"], &["a file"]);
}
