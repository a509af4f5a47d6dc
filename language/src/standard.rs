//! The standard workflows, built into the binary.

use std::sync::LazyLock;

use crate::syntax::File;
use crate::{Source, parser};

/// The namespace through which workflows call them.
pub const NAMESPACE: &str = "std";

const TEXTS: &[(&str, &str)] = &[
    ("mean", include_str!("../standard/mean.flow")),
    ("std", include_str!("../standard/std.flow")),
    ("sum", include_str!("../standard/sum.flow")),
    ("min", include_str!("../standard/min.flow")),
    ("max", include_str!("../standard/max.flow")),
    ("count", include_str!("../standard/count.flow")),
    ("climatology", include_str!("../standard/climatology.flow")),
    ("anomaly", include_str!("../standard/anomaly.flow")),
    ("trend", include_str!("../standard/trend.flow")),
    ("covariance", include_str!("../standard/covariance.flow")),
    ("correlation", include_str!("../standard/correlation.flow")),
    ("count_above", include_str!("../standard/count_above.flow")),
    ("count_below", include_str!("../standard/count_below.flow")),
    ("histogram", include_str!("../standard/histogram.flow")),
    ("eof", include_str!("../standard/eof.flow")),
    ("svd", include_str!("../standard/svd.flow")),
    ("lstsq", include_str!("../standard/lstsq.flow")),
    ("kmeans", include_str!("../standard/kmeans.flow")),
    ("distinct", include_str!("../standard/distinct.flow")),
    ("union", include_str!("../standard/union.flow")),
    ("intersection", include_str!("../standard/intersection.flow")),
    ("difference", include_str!("../standard/difference.flow")),
    ("tsqr", include_str!("../standard/tsqr.flow")),
    ("whole_rows", include_str!("../standard/whole_rows.flow")),
    ("quantile", include_str!("../standard/quantile.flow")),
    ("rolling", include_str!("../standard/rolling.flow")),
    ("join", include_str!("../standard/join.flow")),
];

/// The standard workflow that is named like `mean` or `std.mean`.
pub fn standard(name: &str) -> Option<Source> {
    let name = name.strip_prefix("std.").unwrap_or(name);
    TEXTS.iter().find(|(known, _)| *known == name).map(source)
}

pub fn standards() -> Vec<Source> {
    TEXTS.iter().map(source).collect()
}

/// The folder tells it apart, in messages, from a user's own `mean.flow`.
fn source((name, text): &(&str, &str)) -> Source {
    Source { name: format!("{NAMESPACE}/{name}.flow"), text: (*text).into() }
}

pub fn names() -> Vec<&'static str> {
    TEXTS.iter().map(|(name, _)| *name).collect()
}

pub fn parsed(name: &str) -> Option<&'static File> {
    static FILES: LazyLock<Vec<File>> =
        LazyLock::new(|| standards().iter().map(|source| parser::parse(source).0).collect());
    names().iter().position(|known| *known == name).map(|index| &FILES[index])
}
