use dunlin_common::calendar::Calendar;
use dunlin_common::options::Winner;
use dunlin_common::pieces::{Form, Piece};

use super::*;

const DAY: f64 = 86_400.0;

fn numbers(name: &str, dims: &[&str], shape: &[usize], labels: &[f64], units: &str) -> Coord {
    let attrs = Vec::from_iter((!units.is_empty()).then(|| ("units".to_owned(), units.to_owned())));
    let dims = dims.iter().map(|&dim| dim.into()).collect();
    Coord {
        name: name.into(),
        dims,
        shape: shape.into(),
        labels: Labels::Numbers(labels.into()),
        calendar: None,
        bounds: Vec::new(),
        attrs,
    }
}

fn axis(name: &str, labels: &[f64]) -> Coord {
    numbers(name, &[name], &[labels.len()], labels, "")
}

fn scalar(name: &str, label: f64, units: &str) -> Coord {
    numbers(name, &[], &[], &[label], units)
}

fn days(days: &[f64]) -> Coord {
    Coord { calendar: Some(Calendar::Standard), ..axis("time", &days.iter().map(|day| day * DAY).collect::<Vec<_>>()) }
}

/// Files whose dimensions are those of their coordinates, in the order met. A folder is a `{member}`.
fn part(along: &[&str], files: Vec<(&str, Vec<Coord>)>) -> Part {
    let mut listing = Listing { along: along.iter().map(|&dim| dim.into()).collect(), ..Listing::default() };
    for (name, coords) in files {
        let (mut dims, mut shape) = (Vec::new(), Vec::new());
        for (dim, &len) in coords.iter().flat_map(|coord| coord.dims.iter().zip(&coord.shape)) {
            if number_of(&mut dims, dim.clone()) == shape.len() {
                shape.push(len);
            }
        }
        let labels = Vec::from_iter(name.split_once('/').map(|(folder, _)| folder.to_owned()));
        listing.label_dims = labels.iter().map(|_| "member".into()).collect();
        let form = number_of(&mut listing.forms, Form { variable: "tas".into(), dims, ..Form::default() });
        let coords = coords.into_iter().map(|coord| number_of(&mut listing.coords, Arc::new(coord))).collect();
        listing.pieces.push(Piece { file: name.into(), file_bytes: 1, form, shape, coords, labels });
    }
    Part { server: ServerId([1; 32]), site: "oxford".into(), digest: Digest::of(&[]), listing: Arc::new(listing) }
}

fn fitted(along: &[&str], files: Vec<(&str, Vec<Coord>)>) -> Result<Fitted> {
    fit(
        DatasetId { owner: ServerId([1; 32]), name: "tas".into() },
        &[part(along, files)],
        &[],
        &mut Arrivals::default(),
    )
}

#[track_caller]
fn refused(files: Vec<(&str, Vec<Coord>)>, words: &[&str]) {
    let error = fitted(&[], files).unwrap_err().to_string();
    assert!(words.iter().all(|word| error.contains(word)) && error.contains("hint: "), "{error}");
}

fn labels(fitted: &Fitted, name: &str) -> Vec<String> {
    let coord = fitted.source.grid.coord(name).unwrap();
    (0..coord.labels.len()).map(|at| coord.label(at)).collect()
}

#[test]
fn the_first_piece_by_coordinates_gives_the_layout() {
    let fitted = fitted(
        &[],
        vec![
            ("a", vec![axis("lat", &[1.5, 0.5]), days(&[2.0])]),
            ("b", vec![days(&[0.0, 1.0]), axis("lat", &[0.5, 1.5005])]),
        ],
    )
    .unwrap();
    let source = &fitted.source;
    assert_eq!((source.grid.describe(), &source.along[..]), ("time: 3, lat: 2".into(), &[0][..]));
    assert_eq!(labels(&fitted, "lat"), ["0.5", "1.5005"]);
    assert_eq!(source.ranges.iter().map(|range| range.pieces.start).collect::<Vec<_>>(), [1, 0]);
    assert_eq!(
        source.orientations[source.ranges[1].orientation],
        Orientation { file_axes: vec![Some(1), Some(0)], reversed: vec![1], crops: Vec::new() }
    );
}

#[test]
fn equal_pieces_in_a_row_are_one_range() {
    let names: Vec<String> = (0..500).map(|day| format!("day{day}")).collect();
    let fitted =
        fitted(&[], names.iter().zip(0..).map(|(name, day)| (&**name, vec![days(&[f64::from(day)])])).collect())
            .unwrap();
    assert_eq!((fitted.source.ranges.len(), fitted.source.pieces(), fitted.warnings.len()), (1, 500, 0));
}

#[test]
fn overlaps_and_other_grids_name_both_files() {
    let two = |a: Vec<Coord>, b: Vec<Coord>| vec![("a.nc", a), ("b.nc", b)];
    refused(two(vec![days(&[0.0, 1.0])], vec![days(&[1.0, 2.0])]), &["a.nc", "overlaps", "b.nc", "1970-01-02"]);
    refused(two(vec![days(&[0.0, 2.0])], vec![days(&[1.0, 3.0])]), &["a.nc", "b.nc", "neither match nor follow"]);
    refused(two(vec![days(&[0.0, 0.0])], vec![days(&[1.0])]), &["a.nc", "repeat"]);
    refused(
        two(vec![days(&[0.0]), axis("lat", &[0.5, 1.5])], vec![days(&[1.0]), axis("lat", &[0.51, 1.51])]),
        &["a.nc", "b.nc", "`lat`"],
    );
    refused(
        two(vec![days(&[0.0]), axis("lat", &[0.5])], vec![days(&[1.0]), axis("lat", &[7.5])]),
        &["a.nc", "b.nc", "every combination"],
    );
    refused(
        two(vec![days(&[0.0])], vec![Coord { calendar: Some(Calendar::NoLeap), ..days(&[1.0]) }]),
        &["standard", "noleap"],
    );
    refused(
        two(vec![numbers("z", &["z"], &[1], &[5.0], "m")], vec![numbers("z", &["z"], &[1], &[6.0], "km")]),
        &["in m", "in km"],
    );
    refused(
        two(vec![days(&[0.0]), scalar("height", 2.0, "m")], vec![days(&[1.0]), scalar("height", 10.0, "m")]),
        &["height", "every combination"],
    );
}

#[test]
fn whole_numbers_must_be_equal_however_far_apart_they_lie() {
    let stations = |day: f64, ids: &[f64]| vec![days(&[day]), axis("station", ids)];
    refused(
        vec![("a", stations(0.0, &[3772.0, 10384.0, 72503.0])), ("b", stations(1.0, &[3772.0, 10382.0, 72505.0]))],
        &["station"],
    );
}

#[test]
fn the_two_gregorian_calendars_agree_only_since_1582() {
    let pair = |day: f64| {
        vec![
            ("a", vec![days(&[day])]),
            ("b", vec![Coord { calendar: Some(Calendar::ProlepticGregorian), ..days(&[day + 1.0]) }]),
        ]
    };
    assert_eq!(labels(&fitted(&[], pair(-141_427.0)).unwrap(), "time"), ["1582-10-15", "1582-10-16"]);
    refused(pair(-141_428.0), &["proleptic_gregorian"]);
}

#[test]
fn a_file_without_a_coordinate_does_not_excuse_the_others() {
    let grid = |shift: f64| numbers("lat", &["y", "x"], &[1, 2], &[shift, shift + 0.5], "");
    let bare = numbers("other", &["y", "x"], &[1, 2], &[0.0, 0.0], "");
    refused(
        vec![
            ("a", vec![days(&[0.0]), bare]),
            ("b", vec![days(&[1.0]), grid(0.0)]),
            ("c", vec![days(&[2.0]), grid(30.0)]),
        ],
        &["b and c", "`lat`"],
    );
    let level = |day: f64, level: f64| vec![days(&[day]), scalar("plev", level, "hPa")];
    refused(
        vec![("a", level(0.0, 500.0)), ("b", vec![days(&[1.0])]), ("c", level(2.0, 850.0))],
        &["a and c", "`plev`"],
    );
}

#[test]
fn scalars_make_dimensions_unless_they_only_accompany_one() {
    let step = |hours: f64| {
        vec![
            scalar("step", hours, "hours"),
            Coord { calendar: Some(Calendar::Standard), ..scalar("time", hours * 3600.0, "") },
        ]
    };
    let forecast = fitted(&[], vec![("a", step(24.0)), ("b", step(0.0))]).unwrap();
    assert_eq!(
        (forecast.source.grid.describe(), labels(&forecast, "step")),
        ("time: 2".into(), vec!["0".into(), "24".into()])
    );

    let member = |number: f64, day: f64| vec![days(&[day]), scalar("realization", number, "")];
    let files = vec![
        ("r10/a", member(10.0, 0.0)),
        ("r10/b", member(10.0, 1.0)),
        ("r2/a", member(2.0, 0.0)),
        ("r2/b", member(2.0, 1.0)),
    ];
    let ensemble = fitted(&[], files.clone()).unwrap();
    assert_eq!(ensemble.source.grid.describe(), "member: 2, time: 2");
    assert_eq!([labels(&ensemble, "member"), labels(&ensemble, "realization")], [["r2", "r10"], ["2", "10"]]);

    // One site may hold any part of an ensemble, but the whole must have no hole.
    assert_eq!(check_part(part(&[], files[..3].to_vec())), Ok(()));
    refused(files[..3].to_vec(), &["member and time", "r2/a", "r10/b"]);
}

#[test]
fn an_auxiliary_time_stands_in_for_a_counter() {
    let file = |day: f64| {
        vec![axis("step", &[0.0]), Coord { name: "centre".into(), dims: vec!["step".into()], ..days(&[day]) }]
    };
    let fitted = fitted(&[], vec![("a", file(31.0)), ("b", file(0.0))]).unwrap();
    assert_eq!(labels(&fitted, "step"), ["1970-01-01", "1970-02-01"]);
}

#[test]
fn members_are_labelled_by_their_files() {
    let fitted = fitted(&["member"], vec![("r10.nc", vec![days(&[0.0])]), ("r2.nc", vec![days(&[0.0])])]).unwrap();
    assert_eq!(
        (fitted.source.grid.describe(), labels(&fitted, "member")),
        ("member: 2, time: 1".into(), vec!["r2.nc".into(), "r10.nc".into()])
    );
}

#[test]
fn a_gap_in_time_gives_a_warning() {
    let fitted = fitted(
        &[],
        vec![("a", vec![days(&[0.0, 31.0, 59.0])]), ("b", vec![days(&[90.0])]), ("c", vec![days(&[151.0])])],
    )
    .unwrap();
    assert_eq!(fitted.warnings, ["`time` has 1 gap, the first from 1970-04-01 to 1970-06-01, before c"]);
}

fn with_winner(winner: Winner, files: Vec<(&str, Vec<Coord>)>) -> Result<Fitted> {
    let mut part = part(&[], files);
    Arc::make_mut(&mut part.listing).overlap = Some(winner);
    fit(DatasetId { owner: part.server, name: "tas".into() }, &[part], &[], &mut Arrivals::default())
}

/// For each time, the number of the file that gives it and its position there.
fn origins(fitted: &Fitted) -> Vec<(usize, usize)> {
    let positions = |tile: Tile| match &tile.orientation.crops[..] {
        [crop] => crop.stretches.iter().cloned().flatten().map(|at| (tile.number, at)).collect::<Vec<_>>(),
        _ => (0..tile.window[0].len()).map(|at| (tile.number, at)).collect(),
    };
    fitted.tiles().into_iter().flat_map(positions).collect()
}

#[test]
fn the_winner_of_any_overlap_gives_each_time_once() {
    let mut rng = fastrand::Rng::with_seed(3);
    for _ in 0..300 {
        let spans: Vec<_> = (0..rng.usize(1..6)).map(|_| rng.usize(..12)).collect();
        let spans: Vec<Range<usize>> = spans.into_iter().map(|start| start..start + rng.usize(1..8)).collect();
        let file = |(name, span): (&'static str, &Range<usize>)| {
            (name, vec![days(&span.clone().map(|day| day as f64).collect::<Vec<_>>())])
        };
        for winner in [Winner::Earlier, Winner::Later] {
            let fitted =
                with_winner(winner, ["a", "b", "c", "d", "e"].into_iter().zip(&spans).map(file).collect()).unwrap();
            let origin = |day: usize| {
                let rivals =
                    (0..spans.len()).filter(|&file| spans[file].contains(&day)).map(|file| (spans[file].start, file));
                let (start, file) = if winner == Winner::Earlier { rivals.min() } else { rivals.max() }?;
                Some((file, day - start))
            };
            assert_eq!(origins(&fitted), (0..20).filter_map(origin).collect::<Vec<_>>(), "{spans:?} {winner:?}");
        }
    }
}

#[test]
fn one_period_under_two_dates_is_an_overlap() {
    let bounded = |labels: &[f64], first: f64| {
        let bounds =
            (0..labels.len()).flat_map(|month| [0.0, 30.0].map(|edge| (first + 30.0 * month as f64 + edge) * DAY));
        vec![Coord { bounds: bounds.collect(), ..days(labels) }]
    };
    let by_bounds = vec![("a", bounded(&[0.0, 30.0], 0.0)), ("b", bounded(&[60.0, 90.0], 30.0))];
    let by_steps = vec![("a", vec![days(&[15.0, 45.0])]), ("b", vec![days(&[46.0, 76.0])])];
    for files in [by_bounds, by_steps] {
        refused(files.clone(), &["a (", "overlaps b (", "--overlap"]);
        assert_eq!(origins(&with_winner(Winner::Earlier, files.clone()).unwrap()), [(0, 0), (0, 1), (1, 1)]);
        assert_eq!(origins(&with_winner(Winner::Later, files).unwrap()), [(0, 0), (1, 0), (1, 1)]);
    }
    let running = |day: f64| vec![Coord { bounds: vec![(day - 7.0) * DAY, day * DAY], ..days(&[day]) }];
    assert!(fitted(&[], vec![("a", running(0.0)), ("b", running(1.0))]).unwrap().warnings.is_empty());
    let gap = fitted(&[], vec![("a", bounded(&[15.0], 0.0)), ("b", bounded(&[75.0], 60.0))]).unwrap();
    assert!(gap.warnings[0].contains("1 gap"));
}

#[test]
fn a_month_is_one_period_wherever_it_is_stamped() {
    let starts = [0.0, 31.0, 59.0, 90.0, 120.0, 151.0, 181.0];
    let months = |months: Range<usize>, stamp: f64, has_bounds: bool| {
        let edges = || months.clone().map(|month| [starts[month], starts[month + 1]]);
        let bounds = edges().flatten().map(|day| day * DAY).filter(|_| has_bounds).collect();
        vec![Coord { bounds, ..days(&edges().map(|[start, end]| start + stamp * (end - start)).collect::<Vec<_>>()) }]
    };
    for (ours, theirs, has_bounds) in [(0.0, 0.5, false), (0.9, 0.0, false), (1.0, 0.0, true), (0.0, 1.0, true)] {
        let twice = vec![("a", months(0..4, ours, has_bounds)), ("b", months(2..6, theirs, has_bounds))];
        refused(twice.clone(), &["a (", "overlaps b (", "--overlap"]);
        let later = with_winner(Winner::Later, twice).unwrap();
        assert_eq!(origins(&later), [(0, 0), (0, 1), (1, 0), (1, 1), (1, 2), (1, 3)]);
        let once = vec![("a", months(0..3, ours, has_bounds)), ("b", months(3..6, theirs, has_bounds))];
        let once = fitted(&[], once).unwrap();
        assert_eq!(once.source.grid.shape, [6]);
        assert!(once.source.grid.coords[0].labels.numbers().unwrap().is_sorted_by(|a, b| a < b));
    }
    let lone = fitted(&[], vec![("a", months(0..1, 1.0, true)), ("b", months(1..2, 0.0, true))]).unwrap();
    assert_eq!(labels(&lone, "time"), ["1970-01-16T12:00:00", "1970-02-15"]);
    let members = vec![("r1/a", months(0..6, 0.0, false)), ("r2/a", months(0..6, 0.5, false))];
    assert_eq!(fitted(&[], members).unwrap().source.grid.describe(), "member: 2, time: 6");
}

#[test]
fn steps_of_thirty_days_are_not_months() {
    let files = vec![("a", vec![days(&[-120.0, -90.0, -60.0, -30.0, 0.0])]), ("b", vec![days(&[30.0, 60.0])])];
    assert_eq!(fitted(&[], files).unwrap().source.grid.shape, [7]);
}

#[test]
fn one_meridian_under_two_numbers_is_refused() {
    let lon = |labels: &[f64]| vec![numbers("lon", &["lon"], &[labels.len()], labels, "degrees_east")];
    refused(vec![("a", lon(&[-90.0, 0.0])), ("b", lon(&[90.0, 180.0, 270.0]))], &["-90 in a", "270 in b"]);
    assert!(fitted(&[], vec![("a", lon(&[-90.0, 0.0])), ("b", lon(&[90.0, 180.0]))]).is_ok());
}

#[test]
fn a_gap_within_a_file_gives_a_warning_too() {
    let fitted = fitted(&[], vec![("a", vec![days(&[0.0, 1.0, 2.0, 9.0, 10.0])])]).unwrap();
    assert_eq!(fitted.warnings, ["`time` has 1 gap, the first from 1970-01-03 to 1970-01-10, in a"]);
}

#[test]
fn arrivals_count_unless_they_are_on_another_grid_or_overlap_an_older_file() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let names: Vec<String> = (0..rng.usize(2..25)).map(|number| format!("{}-{number}", rng.u8(..))).collect();
        let (mut files, mut taken, mut expected) = (Vec::new(), Vec::new(), Vec::new());
        for (number, name) in names.iter().enumerate() {
            let first = if number == 0 { -5 } else { rng.i32(0..40) };
            let times: Vec<f64> = (first..first + rng.i32(1..4)).map(f64::from).collect();
            let lats: &[f64] = match rng.u8(..12) {
                0 if number > 0 => &[7.0, 8.0],
                1 if number > 0 => &[0.5, 1.5],
                _ => &[0.0, 1.0],
            };
            if lats[0] == 0.0 && times.iter().all(|time| !taken.contains(time)) {
                taken.extend(&times);
            } else {
                expected.push((0, number));
            }
            files.push((&**name, vec![days(&times), axis("lat", lats)]));
        }
        let mut arrivals =
            Arrivals { order: (1..names.len()).map(|number| (0, number)).collect(), ..Default::default() };
        let dataset = DatasetId { owner: ServerId([1; 32]), name: "tas".into() };
        let fitted = fit(dataset, &[part(&[], files)], &[], &mut arrivals).unwrap();
        let mut left_out: Vec<PieceId> = arrivals.misfits.into_keys().chain(arrivals.early.into_keys()).collect();
        left_out.sort_unstable();
        assert_eq!((left_out, &fitted.source.grid.shape[..]), (expected, &[taken.len(), 2][..]), "seed {seed}");
    }
}
