//! The descriptions of the functions on matrices.

use dunlin_common::program::Type;

use super::{ARRAYS, DIM, Read, X, function, pair, reduction};
use crate::matrices::{clusters, decompose, factor, parts, regression, search};
use crate::{Kernel, Reduction};

const DIMS: Read = ("dim", Type::Dims, false);
const WHOLE: Read = ("whole", Type::Array, false);
const COUNT: Read = ("count", Type::Int, false);
const MODES: Read = ("modes", Type::Int, false);
const CENTRES: Read = ("centres", Type::Array, false);
const RECORDS: [Read; 2] = pair(Type::Record);

pub fn kernels() -> Vec<Kernel> {
    [arranging(), algebra(), clustering()].into_iter().flatten().collect()
}

fn arranging() -> Vec<Kernel> {
    let names = [X, ("from", Type::Text, false), ("to", Type::Text, false)];
    let collected = [("parts", Type::Any, false), WHOLE, DIMS];
    vec![
        function("other_dims", &[X, DIMS], parts::other_dims, "The names of the dimensions other than dim")
            .giving(Type::Dims)
            .on_layout(),
        function("transpose", &[X, DIMS], parts::transpose, "x with dim first, in that order"),
        function(
            "rename",
            &names,
            parts::rename,
            "x with a dimension renamed, less the auxiliary coordinates along it",
        ),
        function("part_of", &[X, WHOLE], parts::part_of, "The part of whole that lies over the piece x").on_layout(),
        function("collect", &pair(Type::Any), parts::collect, "One list of the items of two lists or single values")
            .giving(Type::Any),
        function("assemble", &collected, parts::assemble, "Collected pieces, joined along dim as they lie in whole"),
    ]
}

fn algebra() -> Vec<Kernel> {
    let fit = [("factor", Type::Record, false), ("target", Type::Any, true), ("intercept", Type::Bool, true)];
    let pass =
        [("search", Type::Record, false), ("image", Type::Array, false), MODES, ("tolerance", Type::Number, false)];
    vec![
        function("qr", &[X, DIM], decompose::qr, "The thin QR decomposition").writing(&decompose::QR, Type::Array),
        function("svd", &[X, DIM], decompose::svd, "The thin singular value decomposition")
            .writing(&decompose::SVD, Type::Array),
        function("eigen", &[X, DIM], decompose::eigen, "A symmetric matrix's eigenvalues and eigenvectors")
            .writing(&decompose::EIGEN, Type::Array),
        function("solve", &[ARRAYS[0], ARRAYS[1], DIM], regression::solve, "The x for which a x is b, or nearest to b"),
        function("signs", &[X, DIM], decompose::signs, "For each row, the sign of its first entry of greatest size"),
        reduction(
            "qr_rows",
            &[X, DIM, ("columns", Type::Int, true)],
            Reduction::Qr,
            "The factor R of the rows without a gap",
        )
        .writing(&factor::FIELDS, Type::Array),
        function("merge_qr", &RECORDS, factor::merge, "The factor R of two sets of rows taken together")
            .writing(&factor::FIELDS, Type::Array)
            .commutative(),
        function("regress", &fit, regression::regress, "The least-squares coefficients of one column on the others"),
        function(
            "start_eigen",
            &[X, MODES, DIM],
            search::start,
            "The start of a search for leading eigenvectors along dim",
        )
        .writing(&search::FIELDS, Type::Array)
        .on_layout(),
        function("advance_eigen", &pass, search::advance, "The search, once its trial vectors have given image")
            .writing(&search::FIELDS, Type::Array),
    ]
}

fn clustering() -> Vec<Kernel> {
    let draw = [X, COUNT, ("seed", Type::Int, true), DIM, ("besides", Type::Array, true)];
    let weighted = [CENTRES, ("counts", Type::Array, false), COUNT];
    vec![
        function("first_rows", &[X, COUNT, WHOLE, DIM], clusters::first_rows, "A piece's first rows without a gap")
            .writing(&clusters::CHOICE, Type::Array),
        function(
            "draw_rows",
            &draw,
            clusters::draw_rows,
            "Those besides, and different random rows that tend to lie far from them",
        )
        .writing(&clusters::CHOICE, Type::Array),
        function(
            "merge_rows",
            &RECORDS,
            clusters::merge_rows,
            "The rows that would be chosen from two pieces together",
        )
        .writing(&clusters::CHOICE, Type::Array)
        .commutative(),
        function(
            "cluster_sums",
            &[X, CENTRES, DIM],
            clusters::cluster_sums,
            "The sum and count of the rows nearest to each centre",
        )
        .writing(&clusters::TALLY, Type::Array),
        function(
            "merge_clusters",
            &weighted,
            clusters::merge_clusters,
            "Centres merged down to count, by Ward's method",
        ),
    ]
}
