//! Numbers as people read them.

/// In place of a figure that is not known.
pub const UNKNOWN: &str = "-";

pub fn or_unknown<T>(value: Option<T>, show: impl Fn(T) -> String) -> String {
    value.map_or_else(|| UNKNOWN.into(), show)
}

fn scaled(mut value: f64, step: f64, units: [&str; 7]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / step, unit + 1);
    }
    let decimals = usize::from(if unit == 0 { value > 0.0 && value < 0.95 } else { value < 99.95 });
    format!("{value:.decimals$}{}", units[unit])
}

pub fn rate(value: f64) -> String {
    scaled(value, 1000.0, ["", "k", "M", "G", "T", "P", "E"])
}

pub fn count(value: u64) -> String {
    rate(value as f64)
}

pub fn counted(value: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(value), if value == 1 { "" } else { "s" })
}

pub fn bytes(value: u64) -> String {
    scaled(value as f64, 1024.0, [" B", " KiB", " MiB", " GiB", " TiB", " PiB", " EiB"])
}

pub fn bandwidth(bytes_per_second: f64) -> String {
    format!("{}/s", bytes(bytes_per_second as u64))
}

pub fn percent(fraction: f64) -> String {
    format!("{:.1}%", fraction * 100.0)
}

/// For estimates, which a decimal would flatter unless they are small.
pub fn rough_percent(fraction: f64) -> String {
    if fraction < 0.0995 {
        percent(fraction).replace(".0%", "%")
    } else {
        format!("{:.0}%", fraction * 100.0)
    }
}

pub fn duration(seconds: u64) -> String {
    match seconds {
        0..60 => format!("{seconds}s"),
        60..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        3600..86_400 => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
        _ => format!("{}d {}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// From 0 to 1, and unknown if there is no whole.
pub fn fraction(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| (part / whole).clamp(0.0, 1.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_have_about_three_digits() {
        assert_eq!(
            [0.0, 0.3, 12.0, 999.6, 123_456.0].map(rate),
            ["0", "0.3", "12", "1.0k", "123k"]
        );
        assert_eq!([5, 1536, u64::MAX].map(bytes), ["5 B", "1.5 KiB", "16.0 EiB"]);
        assert_eq!([0.004, 0.07, 0.124].map(rough_percent), ["0.4%", "7%", "12%"]);
        assert_eq!([59, 61, 3660, 90_000].map(duration), ["59s", "1m 1s", "1h 1m", "1d 1h"]);
    }
}
