//! The flash tier's figures and commands, under the names of memcached's extstore.

use tessera_flash::{Counter, Flash};
use tessera_protocol::{FlashSetting, StatsWriter};

/// `stubs` is the number of items whose value is on flash.
pub(super) fn figures(flash: &Flash, stubs: u64) -> [(&'static str, u64); 32] {
    let (count, usage, geometry) = (|one| flash.counter(one), flash.usage(), flash.geometry());
    [
        ("get_extstore", count(Counter::Gets)),
        ("get_aborted_extstore", count(Counter::AbortedGets)),
        // A read waits for its buffer, and so never fails for lack of one.
        ("get_oom_extstore", 0),
        ("recache_from_extstore", count(Counter::Recaches)),
        ("miss_from_extstore", count(Counter::Misses)),
        ("badcrc_from_extstore", count(Counter::BadChecksums)),
        ("extstore_limit_maxbytes", (geometry.segments() * geometry.segment_bytes()) as u64),
        ("extstore_io_queue", usage.queued_operations as u64),
        ("extstore_page_allocs", count(Counter::SegmentsOpened)),
        ("extstore_page_evictions", count(Counter::SegmentsEvicted)),
        ("extstore_page_reclaims", count(Counter::SegmentsReclaimed)),
        ("extstore_pages_free", usage.free_segments as u64),
        ("extstore_pages_used", (geometry.segments() - usage.free_segments) as u64),
        ("extstore_objects_evicted", count(Counter::ObjectsEvicted)),
        ("extstore_objects_read", count(Counter::ObjectsRead)),
        ("extstore_objects_written", count(Counter::ObjectsWritten)),
        ("extstore_objects_used", stubs),
        ("extstore_bytes_evicted", count(Counter::BytesEvicted)),
        ("extstore_bytes_read", count(Counter::BytesRead)),
        ("extstore_bytes_written", count(Counter::BytesWritten)),
        ("extstore_bytes_used", usage.live_bytes),
        ("extstore_bytes_fragmented", usage.dead_bytes),
        ("extstore_compact_lost", count(Counter::LostInCompaction)),
        ("extstore_compact_rescues", count(Counter::Rescues)),
        ("flash_disk_bytes_written", count(Counter::DiskBytesWritten)),
        ("flash_write_waits", count(Counter::WriteWaits)),
        ("flash_read_waits", count(Counter::ReadWaits)),
        ("flash_stalls", count(Counter::Stalls)),
        ("flash_bypassed", count(Counter::Bypassed)),
        ("flash_is_bypassed", usage.is_bypassed.into()),
        ("flash_read_errors", count(Counter::ReadErrors)),
        ("flash_write_errors", count(Counter::WriteErrors)),
    ]
}

/// Monitors expect these. There are no tiers to move values to, and compaction skips nothing.
pub(super) const ALWAYS_ZERO: [&str; 3] =
    ["extstore_compact_resc_cold", "extstore_compact_resc_old", "extstore_compact_skipped"];

/// For `stats extstore`.
pub(super) fn write_segments(flash: &Flash, out: &mut StatsWriter<'_>) {
    for (slot, (sequence, live_bytes)) in flash.segment_states().enumerate() {
        let figures =
            [("version", sequence), ("bytes", live_bytes), ("bucket", 0), ("free_bucket", 0)];
        figures
            .into_iter()
            .for_each(|(name, value)| out.stat(format_args!("{slot}:{name}"), value));
    }
}

pub(super) fn write_settings(flash: &Flash, out: &mut StatsWriter<'_>) {
    let tuning = flash.tuning();
    out.stat("ext_item_size", tuning.item_bytes);
    out.stat("ext_item_age", tuning.item_age.unwrap_or(u32::MAX));
    out.stat("ext_recache_rate", u8::from(tuning.recaches));
    out.stat("ext_wbuf_size", flash.options().buffer_bytes);
    out.stat("ext_page_size", flash.geometry().segment_bytes());
    out.stat("ext_max_frag", format_args!("{:.2}", tuning.compact_below));
}

pub(super) fn apply(setting: FlashSetting, flash: &Flash) {
    let mut tuning = flash.tuning();
    match setting {
        FlashSetting::ItemSize(bytes) => tuning.item_bytes = bytes,
        FlashSetting::ItemAge(seconds) => tuning.item_age = Some(seconds),
        FlashSetting::RecacheRate(rate) => tuning.recaches = rate > 0,
        FlashSetting::MaxFragment { thousandths } => {
            tuning.compact_below = f32::from(thousandths) / 1000.0;
        }
        FlashSetting::Ignored(name) => return flash.report_ignored(name),
    }
    flash.set_tuning(tuning);
}
