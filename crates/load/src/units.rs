//! Numbers with a unit after them.

/// Reads a number and one of the `units`, each of which has a name and a scale.
pub fn parse_scaled(text: &str, units: &[(&str, f64)]) -> Option<f64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let (_, scale) = units.iter().find(|(name, _)| *name == unit)?;
    Some(number.parse::<f64>().ok()? * scale)
}

/// Reads a whole number such as `500`, `20k` or `1.5M`. The units are powers of ten.
pub fn parse_count(text: &str) -> Option<u64> {
    const MAX_COUNT: f64 = 1e15;
    let count = parse_scaled(text, &[("", 1.0), ("k", 1e3), ("M", 1e6), ("G", 1e9)])?;
    let is_whole = (count - count.round()).abs() < 1e-3;
    (is_whole && (0.0..=MAX_COUNT).contains(&count)).then(|| count.round() as u64)
}
