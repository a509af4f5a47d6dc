//! The textbook algorithms, with none of Dunlin's kernels.

pub type Rows = Vec<Vec<f64>>;

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

pub fn transposed(rows: &Rows) -> Rows {
    (0..rows[0].len()).map(|column| rows.iter().map(|row| row[column]).collect()).collect()
}

pub struct Mode {
    pub value: f64,
    /// The matrix times `vector`.
    pub scores: Vec<f64>,
    pub vector: Vec<f64>,
}

/// By Hestenes's rotations, with the largest value first and Dunlin's signs.
pub fn svd(rows: &Rows) -> Vec<Mode> {
    let (height, width) = (rows.len(), rows[0].len());
    let mut columns = transposed(rows);
    for (at, column) in columns.iter_mut().enumerate() {
        column.extend((0..width).map(|other| f64::from(other == at)));
    }
    for _ in 0..12 {
        for (i, j) in (0..width).flat_map(|j| (0..j).map(move |i| (i, j))) {
            let [a, b] = columns.get_disjoint_mut([i, j]).unwrap();
            let [aa, ab, bb] = [(&a, &a), (&a, &b), (&b, &b)].map(|(x, y)| dot(&x[..height], &y[..height]));
            let (sin, cos) = (if ab == 0.0 { 0.0 } else { (2.0 * ab / (aa - bb)).atan() / 2.0 }).sin_cos();
            a.iter_mut().zip(b).for_each(|(a, b)| (*a, *b) = (cos * *a + sin * *b, cos * *b - sin * *a));
        }
    }
    let mode = |column: Vec<f64>| {
        let largest = column[height..].iter().fold(0.0, |largest: f64, x| largest.max(x.abs()));
        let sign = column[height..].iter().find(|x| x.abs() >= 0.999 * largest).unwrap().signum();
        let [scores, vector]: [Vec<f64>; 2] =
            [&column[..height], &column[height..]].map(|part| part.iter().map(|x| sign * x).collect());
        Mode { value: dot(&scores, &scores).sqrt(), scores, vector }
    };
    let mut modes: Vec<Mode> = columns.into_iter().map(mode).collect();
    modes.sort_by(|a, b| b.value.total_cmp(&a.value));
    modes.truncate(height);
    modes
}

pub fn lstsq(predictors: &Rows, target: &[f64]) -> Vec<f64> {
    let modes = svd(predictors);
    let share = |mode: &Mode, at: usize| mode.vector[at] * dot(&mode.scores, target) / mode.value.powi(2);
    (0..predictors[0].len()).map(|at| modes.iter().map(|mode| share(mode, at)).sum()).collect()
}

/// From the first `k` rows. A tie goes to the first centre, and an empty cluster keeps its own.
pub fn kmeans(rows: &Rows, k: usize, rounds: usize) -> Rows {
    let mut centres = rows[..k].to_vec();
    for _ in 0..rounds {
        let mut clusters = vec![Vec::new(); k];
        for row in rows {
            let distance = |at: &usize| centres[*at].iter().zip(row).map(|(a, b)| (a - b).powi(2)).sum::<f64>();
            clusters[(0..k).min_by(|a, b| distance(a).total_cmp(&distance(b))).unwrap()].push(row.clone());
        }
        for (centre, members) in centres.iter_mut().zip(clusters).filter(|(_, members)| !members.is_empty()) {
            *centre =
                transposed(&members).iter().map(|column| column.iter().sum::<f64>() / members.len() as f64).collect();
        }
    }
    centres
}
