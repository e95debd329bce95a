//! The settings of the flash tier.

use std::fmt::{self, Display};

use tessera_flash::{Geometry, Tuning};

use super::Size;

/// memcached gives a file to one kind of item with these.
const BUCKETS: [&str; 6] = ["default", "compact", "lowttl", "chunked", "coldcompact", "old"];

#[derive(Clone)]
pub struct FlashConfig {
    pub files: Vec<FlashFile>,
    pub tuning: Tuning,
    pub direct_io: bool,
    pub timeout_ms: u32,
    pub churn: bool,
}

#[derive(Clone)]
pub struct FlashFile {
    pub path: String,
    pub size: Size,
    pub bucket: Option<&'static str>,
}

impl Default for FlashConfig {
    fn default() -> Self {
        let (files, tuning) = Default::default();
        Self { files, tuning, direct_io: true, timeout_ms: 1000, churn: false }
    }
}

impl FlashFile {
    pub fn parse_list(text: &str) -> Option<Vec<Self>> {
        text.split(',').map(str::trim).filter(|one| !one.is_empty()).map(Self::parse).collect()
    }

    /// As in `/mnt/cache:100G` or `/mnt/cache:100G:default`.
    fn parse(text: &str) -> Option<Self> {
        let (rest, last) = text.rsplit_once(':')?;
        let bucket = BUCKETS.into_iter().find(|&bucket| bucket == last);
        let (path, size) = if bucket.is_some() { rest.rsplit_once(':')? } else { (rest, last) };
        // A size without a unit comes to nothing, and so is refused.
        let range = Geometry::MIN_FILE_BYTES as usize..=Geometry::MAX_TOTAL_BYTES as usize;
        let size = Size(Size::parse(size.trim(), 0, range)?.0 >> 20 << 20);
        let is_path = !path.is_empty() && !path.contains(char::is_control);
        is_path.then(|| Self { path: path.into(), size, bucket })
    }
}

impl Display for FlashFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.path, self.size)
    }
}
