//! The kinds of value that keys take. Parsing gives `None` for what is not allowed.

use std::fmt::{self, Display};
use std::ops::RangeInclusive;
use std::str::FromStr;

use tessera_drivers::Backend;
use tessera_host::Domain;
use tessera_reactor::{Priority, Protocol};

pub const BACKENDS: &[(&str, Backend)] = &[
    ("io-uring", Backend::IoUring),
    ("tokio-uring", Backend::TokioUring),
    ("epoll", Backend::Epoll),
];

pub const PRIORITIES: &[(&str, Priority)] =
    &[("normal", Priority::Normal), ("high", Priority::High)];

pub const PROTOCOLS: &[(&str, Protocol)] = &[
    ("auto", Protocol::Either),
    ("ascii", Protocol::Text),
    ("binary", Protocol::Binary),
    ("negotiating", Protocol::Either),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientCerts {
    None,
    Optional,
    Required,
}

/// The first of its names.
pub fn name_of<T: PartialEq>(value: T, choices: &[(&'static str, T)]) -> &'static str {
    choices.iter().find(|(_, one)| *one == value).expect("every choice has a name").0
}

/// An underscore does for a hyphen, since the kernel's name is `io_uring`.
pub fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Option<T> {
    choices.iter().find(|(name, _)| *name == text.replace('_', "-")).map(|(_, value)| *value)
}

pub fn number<T: FromStr + PartialOrd>(text: &str, range: RangeInclusive<T>) -> Option<T> {
    text.parse().ok().filter(|number| range.contains(number))
}

pub fn auto_or<T>(text: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<Option<T>> {
    if text == "auto" { Some(None) } else { parse(text).map(Some) }
}

#[derive(Clone, Copy)]
pub enum ReactorCount {
    OnePerCpu,
    Exactly(usize),
}

impl ReactorCount {
    /// Rings grow with the square of the count.
    pub const MAX: usize = 512;

    pub fn parse(text: &str) -> Option<Self> {
        match text {
            "all" => Some(Self::OnePerCpu),
            _ => number(text, 1..=Self::MAX).map(Self::Exactly),
        }
    }
}

/// Which reactors share their partitions in shared-something.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Group {
    By(Domain),
    Of(u16),
}

impl Group {
    pub const DEFAULT: Self = Self::By(Domain::NumaNode);
    pub const DOMAINS: &[(&str, Domain)] = &[("numa", Domain::NumaNode), ("l3", Domain::L3Cache)];

    pub fn parse(text: &str) -> Option<Self> {
        let size = || number(text, 1..=ReactorCount::MAX as u16).map(Self::Of);
        choice(text, Self::DOMAINS).map(Self::By).or_else(size)
    }
}

/// In bytes. All units are powers of 1024, as memcached's are, however they are spelt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub usize);

impl Size {
    const UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];

    pub fn parse(text: &str, bare_unit: usize, range: RangeInclusive<usize>) -> Option<Self> {
        let digits = text.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
        let unit = match text[digits.len()..].to_ascii_lowercase().as_str() {
            "" => bare_unit,
            "b" => 1,
            "k" | "kb" | "kib" => 1 << 10,
            "m" | "mb" | "mib" => 1 << 20,
            "g" | "gb" | "gib" => 1 << 30,
            "t" | "tb" | "tib" => 1 << 40,
            _ => return None,
        };
        // Exact for every size in range, and the cast saturates beyond that.
        let bytes = (digits.trim_end().parse::<f64>().ok()? * unit as f64) as usize;
        range.contains(&bytes).then_some(Self(bytes))
    }
}

impl Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.0.max(1).trailing_zeros() as usize / 10).min(Self::UNITS.len() - 1);
        write!(f, "{} {}", self.0 >> (10 * power), Self::UNITS[power])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes() {
        for (text, expected) in [
            ("64", Some("64 MiB")),
            ("512MB", Some("512 MiB")),
            ("1g", Some("1 GiB")),
            ("1 GiB", Some("1 GiB")),
            ("1.5G", Some("1536 MiB")),
            ("1025 b", Some("1025 B")),
            ("0", None),
            ("-1", None),
            ("inf", None),
            ("1 gig", None),
            ("99999999999999999999999t", None),
            ("", None),
        ] {
            let size = Size::parse(text, 1 << 20, 1024..=1 << 40).map(|size| size.to_string());
            assert_eq!(size.as_deref(), expected, "{text:?}");
        }
    }
}
