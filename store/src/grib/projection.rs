//! Where points lie on the Earth: conformal projections, rotated poles and Gaussian latitudes.

use std::f64::consts::{FRAC_PI_2, PI};

/// In degrees.
#[derive(Clone, Copy, PartialEq)]
pub struct Point {
    pub lat: f64,
    pub lon: f64,
}

/// Its semi-axes, in metres.
#[derive(Clone, Copy, PartialEq)]
pub struct Earth {
    pub major: f64,
    pub minor: f64,
}

impl Earth {
    pub const IAU_1965: Self = Self { major: 6_378_160.0, minor: 6_356_775.0 };

    pub fn sphere(radius: f64) -> Self {
        Self { major: radius, minor: radius }
    }

    fn eccentricity(self) -> f64 {
        (1.0 - (self.minor / self.major).powi(2)).sqrt()
    }

    /// The radius of a circle of latitude.
    fn parallel(self, lat: f64) -> f64 {
        let (sin, cos) = lat.to_radians().sin_cos();
        self.major * cos / (1.0 - (self.eccentricity() * sin).powi(2)).sqrt()
    }

    /// The isometric latitude, which is Mercator's ordinate.
    fn isometric(self, lat: f64) -> f64 {
        let (lat, eccentricity) = (lat.to_radians(), self.eccentricity());
        lat.tan().asinh() - eccentricity * (eccentricity * lat.sin()).atanh()
    }

    fn latitude(self, isometric: f64) -> f64 {
        let on_sphere = |isometric: f64| 2.0 * isometric.exp().atan() - FRAC_PI_2;
        let eccentricity = self.eccentricity();
        // Each round gains two digits.
        let rounds = if eccentricity == 0.0 { 0 } else { 4 };
        let refine = |lat: f64, _| on_sphere(isometric + eccentricity * (eccentricity * lat.sin()).atanh());
        (0..rounds).fold(on_sphere(isometric), refine).to_degrees()
    }
}

/// Lambert's conformal cone, which opens into a polar plane or closes into Mercator's cylinder.
#[derive(Clone, Copy, PartialEq)]
pub struct Projection {
    earth: Earth,
    /// 1 or -1 for a plane at a pole, and 0 for a cylinder.
    cone: f64,
    meridian: f64,
    /// The latitude at which lengths are true.
    standard: f64,
}

impl Projection {
    pub fn mercator(earth: Earth, standard: f64) -> Self {
        Self { earth, cone: 0.0, meridian: 0.0, standard }
    }

    pub fn stereographic(earth: Earth, meridian: f64, standard: f64, is_south: bool) -> Self {
        // Writers disagree on whether a southern grid's standard latitude has its sign.
        let cone = if is_south || standard < 0.0 { -1.0 } else { 1.0 };
        Self { earth, cone, meridian, standard: standard.copysign(cone) }
    }

    pub fn lambert(earth: Earth, meridian: f64, [standard, other]: [f64; 2]) -> Self {
        let secant = (earth.parallel(standard) / earth.parallel(other)).ln()
            / (earth.isometric(other) - earth.isometric(standard));
        Self { earth, cone: if standard == other { standard.to_radians().sin() } else { secant }, meridian, standard }
    }

    pub fn is_cylinder(&self) -> bool {
        self.cone == 0.0
    }

    /// The function from metres east and north of `origin` on the map, to points.
    pub fn around(self, origin: Point) -> impl Fn(f64, f64) -> Point {
        let Self { earth, cone, meridian, standard } = self;
        let (radius, isometric) = (earth.parallel(standard), earth.isometric(origin.lat));
        // Signed distances from the cone's apex, of the equator and of the origin.
        let equator = radius / cone * (cone * earth.isometric(standard)).exp();
        let distance = equator * (-cone * isometric).exp();
        let (sin, cos) = (cone * ((origin.lon - meridian + 180.0).rem_euclid(360.0) - 180.0).to_radians()).sin_cos();
        move |east, north| {
            let (isometric, lon) = if cone == 0.0 {
                (isometric + north / radius, origin.lon + (east / radius).to_degrees())
            } else {
                let (x, y) = ((distance * sin + east) / equator, (distance * cos - north) / equator);
                (-(x * x + y * y).ln() / (2.0 * cone), meridian + x.atan2(y).to_degrees() / cone)
            };
            Point { lat: earth.latitude(isometric), lon: lon.rem_euclid(360.0) }
        }
    }
}

/// Where a point lies that is given on a grid whose south pole was moved to `pole`.
pub fn unrotated(point: Point, pole: Point) -> Point {
    let ((sin_lat, cos_lat), (sin_lon, cos_lon)) = (point.lat.to_radians().sin_cos(), point.lon.to_radians().sin_cos());
    let (sin, cos) = (pole.lat + 90.0).to_radians().sin_cos();
    let (x, y, z) =
        (cos * cos_lat * cos_lon - sin * sin_lat, cos_lat * sin_lon, sin * cos_lat * cos_lon + cos * sin_lat);
    let lon = (y.atan2(x).to_degrees() + pole.lon + 180.0).rem_euclid(360.0) - 180.0;
    Point { lat: z.clamp(-1.0, 1.0).asin().to_degrees(), lon }
}

/// The row of a Gaussian grid, counted from the north, that lies nearest a latitude. It has `2 * half` rows.
pub fn gaussian_row(half: usize, lat: f64) -> f64 {
    ((90.0 - lat) / 180.0 * (2.0 * half as f64 + 0.5) - 0.75).round()
}

/// The latitudes of some rows: roots of a Legendre polynomial, by Newton's method.
pub fn gaussian_latitudes(half: usize, rows: impl Iterator<Item = usize>) -> Vec<f64> {
    let degree = 2.0 * half as f64;
    let mut roots: Vec<f64> = rows.map(|row| (PI * (row as f64 + 0.75) / (degree + 0.5)).cos()).collect();
    for _ in 0..4 {
        // All rows go up through the degrees together, which vectorises.
        let (mut lower, mut upper) = (vec![1.0; roots.len()], roots.clone());
        for k in 2..=2 * half {
            let shrink = 1.0 - 1.0 / k as f64;
            for ((lower, upper), x) in lower.iter_mut().zip(&mut upper).zip(&roots) {
                (*lower, *upper) = (*upper, x * *upper + shrink * (x * *upper - *lower));
            }
        }
        for ((x, lower), upper) in roots.iter_mut().zip(lower).zip(upper) {
            *x -= upper * (1.0 - *x * *x) / (degree * (lower - *x * upper));
        }
    }
    roots.into_iter().map(|x| x.asin().to_degrees()).collect()
}
