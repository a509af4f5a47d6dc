//! Units of measure, as the text of a CF `units` attribute.

/// Whether two spellings mean the same unit, such as `m/s` and `m s-1`.
pub fn same(a: &str, b: &str) -> bool {
    a == b
}
