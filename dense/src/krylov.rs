//! The leading eigenvectors of a symmetric matrix without negative eigenvalues, which is known only
//! by its products with blocks of vectors: block Lanczos in Davidson's form, with thick restarts.

use faer::{ColRef, Mat, MatRef};
use ndarray::{Array2, ArrayView2, s};

use crate::decompose::{eigen_columns, from_faer, svd, to_faer};

/// A block has this many vectors more than are wanted, so that a close neighbour does not slow the last.
const SPARE_VECTORS: usize = 6;
/// The basis is halved when it outgrows both of these.
const BASIS_VECTORS_MIN: usize = 192;
const BASIS_BLOCKS_MAX: usize = 6;
/// As shares of the largest eigenvalue: the residual that rounding alone may leave, and the
/// eigenvalue below which a mode is taken not to exist.
const ROUNDING_SHARE: f64 = 1e-13;
const NULL_SHARE: f64 = 1e-12;

/// Each matrix has a vector in each row.
pub struct Search {
    /// To be multiplied next. Orthonormal, and orthogonal to the basis.
    pub trial: Array2<f64>,
    /// Orthonormal vectors that have been multiplied, and their products.
    pub basis: Array2<f64>,
    pub images: Array2<f64>,
    /// The answer, which is empty until the residual meets the tolerance.
    pub values: Vec<f64>,
    pub vectors: Array2<f64>,
    /// The largest ‖Av − λv‖ / λ among the wanted modes, beyond what rounding explains.
    pub residual: f64,
}

impl Search {
    /// How many vectors of `len` numbers are multiplied at once.
    pub fn block(modes: usize, len: usize) -> usize {
        modes.saturating_add(SPARE_VECTORS).min(len)
    }

    pub fn start(random: ArrayView2<f64>) -> Self {
        let (none, len) = (Array2::zeros((0, random.ncols())), random.ncols());
        let trial = orthonormal(to_faer(random.t()), Mat::zeros(len, 0).as_ref());
        let (basis, images, vectors) = (none.clone(), none.clone(), none);
        Self {
            trial: from_faer(trial.transpose()),
            basis,
            images,
            values: Vec::new(),
            vectors,
            residual: f64::INFINITY,
        }
    }

    /// The search after the vectors in `basis`, end to end and each of `len` numbers, have given
    /// `images`. None if it can get no further.
    pub fn advance(basis: &[f64], images: &[f64], len: usize, modes: usize, tolerance: f64) -> Option<Self> {
        let [basis, images] = [basis, images].map(|x| MatRef::from_column_major_slice(x, len, x.len() / len));
        let projected = basis.transpose() * images;
        let (values, mixes) = eigen_columns(((&projected + projected.transpose()) * 0.5).as_ref())?;
        let block = Self::block(modes, values.len());
        let (vectors, products) = (basis * mixes.subcols(0, block), images * mixes.subcols(0, block));
        let remainder = |row, mode| products[(row, mode)] - values[mode] * vectors[(row, mode)];
        let remainders = Mat::from_fn(len, block, remainder);
        let relative = |(remainder, value): (ColRef<f64>, &f64)| match remainder.norm_l2() {
            length if length <= ROUNDING_SHARE * values[0] => 0.0,
            length => length / value.abs(),
        };
        let residuals: Vec<f64> = remainders.col_iter().zip(&values).map(relative).collect();
        let residual = residuals.iter().take(modes).copied().fold(0.0, f64::max);
        let none = Array2::zeros((0, len));
        if residual <= tolerance {
            let (values, vectors) = extract(products.as_ref(), &values[..block], modes)?;
            return Some(Self { trial: none.clone(), basis: none.clone(), images: none, values, vectors, residual });
        }
        let open: Vec<usize> = (0..block).filter(|&mode| residuals[mode] > tolerance).collect();
        let trial = orthonormal(Mat::from_fn(len, open.len(), |row, nth| remainders[(row, open[nth])]), basis);
        let [basis, images] = [basis, images].map(|x| match x.ncols() {
            size if size < BASIS_VECTORS_MIN.max(BASIS_BLOCKS_MAX * block) => from_faer(x.transpose()),
            size => from_faer((x * mixes.subcols(0, size / 2)).transpose()),
        });
        let trial = from_faer(trial.transpose());
        (!trial.is_empty()).then_some(Self { trial, basis, images, values: Vec::new(), vectors: none, residual })
    }
}

/// Nyström's eigenpairs, from the products of Ritz vectors. They are one multiplication better
/// than those vectors, which the residual was measured on.
fn extract(products: MatRef<f64>, values: &[f64], modes: usize) -> Option<(Vec<f64>, Array2<f64>)> {
    let rank = values.iter().take_while(|&&value| value > NULL_SHARE * values[0].abs()).count();
    let root = Array2::from_shape_fn((rank, products.nrows()), |(mode, at)| products[(at, mode)] / values[mode].sqrt());
    if rank == 0 {
        return Some((Vec::new(), root));
    }
    let (factors, kept) = (svd(root.view())?, rank.min(modes));
    let values = factors.values[..kept].iter().map(|root| root * root).collect();
    Some((values, factors.right.slice(s![..kept, ..]).to_owned()))
}

/// Orthonormal columns that span what `block` adds to the orthonormal `basis`.
fn orthonormal(mut block: Mat<f64>, basis: MatRef<f64>) -> Mat<f64> {
    // The first sweep finds the new directions, and the second removes what rounding left of the old.
    for share_min in [1e-10, 0.5] {
        let lengths: Vec<f64> = block.col_iter().map(|column| column.norm_l2()).collect();
        block -= basis * (basis.transpose() * &block);
        let mut kept = 0;
        for (at, before) in lengths.into_iter().enumerate() {
            let (earlier, mut column) = (block.subcols(0, kept), block.col(at).to_owned());
            for _ in 0..2 {
                column -= earlier * (earlier.transpose() * &column);
            }
            let length = column.norm_l2();
            if length > share_min * before {
                block.col_mut(kept).copy_from(column / length);
                kept += 1;
            }
        }
        block.truncate(block.nrows(), kept);
    }
    block
}
