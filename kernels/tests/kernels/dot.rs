//! `dot` against the sum of a product.

use dunlin_common::Value;
use fastrand::Rng;

use crate::support::*;

fn assert_sums_the_product(got: &Value, x: &Value, y: &Value, over: &[&str], case: &str) {
    let wanted = call("sum", &[&call("multiply", &[x, y]), &names(over)]);
    assert_eq!(grid_of(got), grid_of(&wanted), "{case}");
    assert_close(got, &values(&wanted), 1e-12, case);
}

#[test]
fn any_layout_gives_the_sum_of_the_product() {
    for seed in 0..1500 {
        let rng = &mut Rng::with_seed(seed);
        let dims = random_dims(rng);
        let [in_x, in_y] = [(); 2].map(|()| some_of(rng, &dims));
        let [x, y] = [&in_x, &in_y].map(|dims| random_labelled(rng, dims));
        let case = format!("seed {seed}");
        let shared: Vec<&str> = in_x.iter().filter(|dim| in_y.contains(dim)).map(|&(dim, _)| dim).collect();
        assert_sums_the_product(&call("dot", &[&x, &y]), &x, &y, &shared, &case);
        let either: Vec<_> = dims.iter().filter(|dim| in_x.contains(dim) || in_y.contains(dim)).map(|d| d.0).collect();
        let over = some_of(rng, &either);
        assert_sums_the_product(&call("dot", &[&x, &y, &names(&over)]), &x, &y, &over, &case);
        let in_centre = some_of(rng, &in_x);
        let centre = random_labelled(rng, &in_centre);
        let got = call("dot", &[&x, &y, &names(&over), &centre]);
        assert_sums_the_product(&got, &call("subtract", &[&x, &centre]), &y, &over, &case);
    }
}

#[test]
fn large_products_are_right_and_repeat_on_any_threads() {
    let rng = &mut Rng::with_seed(2);
    let (row, column, other) = (("row", 9001), ("column", 33), ("other", 2));
    let cases: [(&Dims, &Dims, &str); 9] = [
        (&[("a", 70), ("b", 2100)], &[("b", 2100), ("c", 35)], "b"),
        (&[("a", 5), ("b", 40), ("c", 7)], &[("d", 9), ("b", 40)], "b"),
        (&[row, column], &[column], "column"),
        (&[row, column], &[row], "row"),
        (&[row], &[column, row], "row"),
        (&[row, column], &[row, other], "row"),
        (&[other, column], &[row, column], "column"),
        (&[row, column], &[column, row], "column"),
        (&[("long", 300_000)], &[("long", 300_000)], "long"),
    ];
    for (in_x, in_y, over) in cases {
        let [x, y] = [in_x, in_y].map(|dims| random_array(rng, grid(dims, vec![])));
        let got = on_any_threads(|| call("dot", &[&x, &y, &text(over)]));
        assert_sums_the_product(&got, &x, &y, &[over], &format!("{in_x:?} by {in_y:?}"));
        for dim in in_x {
            let centre = random_array(rng, grid(&[*dim], vec![]));
            let got = on_any_threads(|| call("dot", &[&x, &y, &text(over), &centre]));
            assert_sums_the_product(&got, &call("subtract", &[&x, &centre]), &y, &[over], &format!("about {dim:?}"));
        }
    }
}

#[test]
fn runaway_products_are_refused() {
    let [x, y] = ["x", "y"].map(|dim| zeros(&[(dim, 2_000_000)], vec![]));
    assert!(failure("dot", &[&x, &y, &text("x,y")]).contains("over the limit"));
    assert!(failure("dot", &[&x, &vector(&[1.0])]).contains("disagree along `x`"));
}
