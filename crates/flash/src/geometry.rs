//! How the files are divided into segments.

/// Writes are whole blocks of this size. Each segment's first block is left out, so that a file's
/// first block is free for its label.
pub const BLOCK_BYTES: usize = 4096;

const MIB: u64 = 1 << 20;
/// One is being filled, one is kept for compaction, and one is being emptied.
const MIN_SEGMENTS: u64 = 4;
const MAX_SEGMENTS: u64 = u16::MAX as u64;
/// So that dropping a segment takes little of what is stored.
const USUAL_SEGMENTS: u64 = 64;
const MAX_USUAL_SEGMENT_BYTES: u64 = 64 * MIB;
const MAX_SEGMENT_BYTES: u64 = 2048 * MIB;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Geometry {
    pub(crate) file_bytes: Vec<u64>,
    pub(crate) segment_bytes: usize,
    /// By slot: the file, and the segment's number in it. The files take turns.
    places: Vec<(u16, u16)>,
}

impl Geometry {
    pub const MIN_FILE_BYTES: u64 = MIN_SEGMENTS * MIB;
    pub const MAX_TOTAL_BYTES: u64 = MAX_SEGMENTS * MAX_SEGMENT_BYTES;

    /// Chooses a segment size at which the largest items waste little, as far as the files allow.
    pub fn for_files(file_bytes: &[u64], max_item_bytes: usize) -> Self {
        let total: u64 = file_bytes.iter().sum();
        let smallest = file_bytes.iter().copied().min().unwrap_or(total);
        let at_most = |bytes: u64| 1 << bytes.max(MIB).ilog2();
        let usual = at_most(total / USUAL_SEGMENTS).min(MAX_USUAL_SEGMENT_BYTES);
        let holding = |items: u64| (items * max_item_bytes as u64).next_power_of_two();
        let wanted = usual.max(holding(4).min(at_most(total / 16))).max(holding(2));
        let possible = at_most(smallest.min(total / MIN_SEGMENTS));
        let needed = total.div_ceil(MAX_SEGMENTS).next_power_of_two();
        Self::new(file_bytes, wanted.min(possible).max(needed).min(MAX_SEGMENT_BYTES) as usize)
    }

    /// `segment_bytes` is a multiple of [`BLOCK_BYTES`].
    pub fn new(file_bytes: &[u64], segment_bytes: usize) -> Self {
        let counts = Vec::from_iter(file_bytes.iter().map(|bytes| bytes / segment_bytes as u64));
        let rounds = 0..counts.iter().copied().max().unwrap_or(0);
        let places = rounds.flat_map(|number| {
            let files = (0..).zip(&counts).filter(move |&(_, &count)| number < count);
            files.map(move |(file, _)| (file, number as u16))
        });
        let places = Vec::from_iter(places.take(MAX_SEGMENTS as usize));
        assert!(places.len() as u64 >= MIN_SEGMENTS, "the files' sizes have been checked");
        Self { file_bytes: file_bytes.into(), segment_bytes, places }
    }

    pub fn file_bytes(&self) -> &[u64] {
        &self.file_bytes
    }

    pub fn segments(&self) -> usize {
        self.places.len()
    }

    pub fn segment_bytes(&self) -> usize {
        self.segment_bytes
    }

    /// With its key and head.
    pub fn max_entry_bytes(&self) -> usize {
        self.segment_bytes - BLOCK_BYTES
    }

    /// The file, and the offset in it.
    pub(crate) fn locate(&self, slot: u16, offset: usize) -> (usize, u64) {
        let (file, number) = self.places[usize::from(slot)];
        (file.into(), u64::from(number) * self.segment_bytes as u64 + offset as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn segments_suit_the_files_and_the_largest_item() {
        for (files_mib, item_mib, segment_mib, segments) in [
            (&[4][..], 1, 1, 4),
            (&[64], 1, 4, 16),
            (&[1024], 5, 32, 32),
            (&[2048], 1, 32, 64),
            (&[2048, 8], 1, 8, 257),
            (&[500 << 10], 2, 64, 8000),
            (&[500 << 10], 1024, 2048, 250),
            (&[16 << 20], 1, 512, 32768),
        ] {
            let file_bytes = Vec::from_iter(files_mib.iter().map(|mib| mib * MIB));
            let geometry = Geometry::for_files(&file_bytes, item_mib << 20);
            let found = (geometry.segment_bytes() >> 20, geometry.segments());
            assert_eq!(found, (segment_mib, segments), "{files_mib:?}, {item_mib}");
        }
    }
}
