//! Decompositions against the identities that define them, and factors of streamed pieces.

use dunlin_common::Value::{self, Int};
use dunlin_kernels::Reduction;
use fastrand::Rng;

use crate::reductions::Tiled;
use crate::support::*;

fn finite(rng: &mut Rng, dims: &Dims) -> Value {
    let cells = dims.iter().map(|(_, len)| len).product();
    array(grid(dims, vec![]), &Vec::from_iter((0..cells).map(|_| rng.f64() - 0.5)))
}

/// The products of the vectors along `kept` with one another.
fn gram(x: &Value, kept: &str) -> Value {
    call("dot", &[x, &call("rename", &[x, &text(kept), &text("other")])])
}

fn assert_orthonormal(x: &Value, kept: &str, case: &str) {
    let gram = gram(x, kept);
    let len = grid_of(&gram).shape[0];
    assert_close(&gram, &Vec::from_iter((0..len * len).map(|at| f64::from(at / len == at % len))), 1e-12, case);
}

#[test]
fn decompositions_rebuild_their_matrix_at_any_rank_and_scale() {
    for seed in 0..120 {
        let (rng, case) = (&mut Rng::with_seed(seed), &format!("seed {seed}"));
        let most = if seed % 10 == 0 { 150 } else { 9 };
        let [height, rank, width] = [(); 3].map(|()| rng.usize(1..most));
        let x = call("dot", &[&finite(rng, &[("i", height), ("k", rank)]), &finite(rng, &[("k", rank), ("j", width)])]);
        let kept =
            array(grid(&[("j", width)], vec![]), &Vec::from_iter((0..width).map(|_| f64::from(rng.u8(..6) > 0))));
        let (x, scale) = (call("multiply", &[&x, &kept]), Value::Number([1.0, 1e-200, 1e200][seed as usize % 3]));
        let (scaled, unscaled) = (call("multiply", &[&x, &scale]), |x: &Value| call("divide", &[x, &scale]));

        let qr = call("qr", &[&scaled]);
        assert_close(&unscaled(&call("dot", &[field(&qr, "q"), field(&qr, "r")])), &values(&x), 1e-12, case);
        assert_orthonormal(field(&qr, "q"), "factor", case);
        assert!(
            values(field(&qr, "r")).iter().enumerate().all(|(at, &r)| at % width >= at / width || r == 0.0),
            "{case}"
        );

        let svd = call("svd", &[&scaled]);
        let scores = call("multiply", &[field(&svd, "left"), &unscaled(field(&svd, "values"))]);
        assert_close(&call("dot", &[&scores, field(&svd, "vectors")]), &values(&x), 1e-12, case);
        assert_orthonormal(field(&svd, "vectors"), "mode", case);

        let square = gram(&x, "j");
        let eigen = call("eigen", &[&square, &text("other")]);
        let vectors = field(&eigen, "vectors");
        let images = call("multiply", &[vectors, field(&eigen, "values")]);
        assert_close(&call("dot", &[vectors, &square]), &values(&images), 1e-11, case);
        assert!(values(field(&eigen, "values")).is_sorted_by(|a, b| a >= b), "{case}");

        let factor = unscaled(field(&call("qr_rows", &[&scaled]), "r"));
        assert_close(&gram(&factor, "j"), &values(&square), 1e-11, case);
    }
}

#[test]
fn solve_recovers_what_was_multiplied_and_refuses_what_has_no_single_answer() {
    let rng = &mut Rng::with_seed(1);
    for height in [5, 300] {
        let (a, x) = (finite(rng, &[("j", 5), ("i", height)]), finite(rng, &[("j", 5), ("case", 3)]));
        assert_close(&call("solve", &[&a, &call("dot", &[&x, &a])]), &values(&x), 1e-11, "solve");
    }
    // The last column is the small difference of two large ones.
    let columns = |_| [1e6 + rng.f64(), 1e6 + rng.f64()];
    let rows: Vec<f64> = (0..50).map(columns).flat_map(|[a, b]| [a, b, a - b]).collect();
    let a = array(grid(&[("x", 50), ("j", 3)], vec![]), &rows);
    assert!(failure("solve", &[&a, &finite(rng, &[("x", 50)])]).contains("the column `2` is a linear combination"));
    assert!(failure("eigen", &[&finite(rng, &[("i", 2), ("j", 2)])]).contains("not symmetric"));
    assert!(failure("svd", &[&vector(&[1.0, NAN])]).contains("missing"));
    assert!(failure("qr_rows", &[&vector(&[1.0, INF])]).contains("infinity"));
}

#[test]
fn a_streamed_factor_is_that_of_the_whole_rows_however_blocks_lie() {
    for seed in 0..200 {
        let (rng, case) = (&mut Rng::with_seed(seed), &format!("seed {seed}"));
        let mut dims = [("a", rng.usize(1..40)), ("b", rng.usize(1..9)), ("j", rng.usize(1..6))];
        rng.shuffle(&mut dims);
        let x = finite(rng, &dims);
        let x = call("where", &[&call("less", &[&x, &Value::Number(0.45)]), &x, &Value::Number(NAN)]);
        let whole = call("equal", &[&call("count", &[&x, &text("j")]), &call("size", &[&x, &text("j")])]);
        let rows = [Some(text("a,b"))];
        let got = Tiled::at_random(rng, &x).reduce(&[(Reduction::Count, &[][..]), (Reduction::Qr, &rows)]).unwrap();
        assert_values(&got[0], &values(&call("count", &[&x])));
        assert_values(field(&got[1], "rows"), &values(&call("sum", &[&whole])));
        assert_close(
            &gram(field(&got[1], "r"), "j"),
            &values(&gram(&call("multiply", &[&x, &whole]), "j")),
            1e-12,
            case,
        );
    }
}

#[test]
fn large_pieces_repeat_on_any_threads() {
    let x = finite(&mut Rng::with_seed(1), &[("i", 100_000), ("j", 6)]);
    let r = on_any_threads(|| field(&call("qr_rows", &[&x]), "r").clone());
    assert_close(&gram(&r, "j"), &values(&gram(&x, "j")), 1e-10, "factor");
    let centres = field(&call("draw_rows", &[&x, &Int(9)]), "rows").clone();
    let sums = on_any_threads(|| field(&call("cluster_sums", &[&x, &centres]), "sums").clone());
    assert_close(&call("sum", &[&sums, &text("cluster")]), &values(&call("sum", &[&x, &text("i")])), 1e-10, "sums");
}
