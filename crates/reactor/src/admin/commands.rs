//! Which admin commands the server's settings refuse, and what the simple ones change.

use std::sync::atomic::Ordering::SeqCst;

use tessera_protocol::{Admin, Dump, Error, StatsGroup};

use super::flash;
use crate::shard::Shard;
use crate::shared::Shared;
use crate::turn::{Counter, Turn};

const CRAWLER_OFF: &str = "CLIENT_ERROR lru crawler disabled";
const BAD_CLASS: &str = "BADCLASS invalid class id";

/// The reply to a command that is not carried out.
pub(super) enum Refusal {
    Line(&'static str),
    /// One that every protocol has.
    Error(Error),
}

/// For the commands that take effect at once and answer `OK`.
pub(super) fn apply(command: Admin<'_>, shared: &Shared, shard: &mut Shard, turn: &mut Turn) {
    match command {
        Admin::FlushAll(delay) => {
            shard.flush_all(delay, turn);
            turn.counters[Counter::CmdFlush] += 1;
        }
        Admin::MemoryLimit { mebibytes } => shared.pool.set_limit((mebibytes as usize) << 20),
        Admin::Verbosity(level) => shared.process.set_verbosity(level),
        Admin::StatsDetail(is_on) => shared.counts_prefixes.store(is_on, SeqCst),
        Admin::Crawler(is_on) => shared.crawler_is_on.store(is_on, SeqCst),
        Admin::Flash(setting) => _ = shared.pool.flash().inspect(|one| flash::apply(setting, one)),
        // Every reactor sweeps each second, asked or not.
        Admin::Crawl(_) => {}
        Admin::Version
        | Admin::FlushPrefix(_)
        | Admin::Stats(_)
        | Admin::Dump(_)
        | Admin::Watch(_)
        | Admin::RefreshCertificates
        | Admin::Shutdown(_) => unreachable!("these have replies of their own"),
    }
    shard.schedule_maintenance();
}

pub(super) fn refusal(command: Admin<'_>, is_pipelined: bool, shared: &Shared) -> Option<Refusal> {
    let features = &shared.options.features;
    let crawler_is_off = !shared.crawler_is_on.load(SeqCst);
    let can_have = |bytes| {
        shared.memory_range().is_some_and(|range| range.contains(&bytes))
            && shared.pool.reserve_bytes() <= bytes / 2
    };
    Some(Refusal::Line(match command {
        Admin::FlushAll(_) if !features.flush_all => {
            return Some(Refusal::Error(Error::FlushDisabled));
        }
        Admin::FlushPrefix(_) if !features.flush_all => "CLIENT_ERROR flush_prefix not allowed",
        Admin::Dump(Dump::Largest) if !features.dumps => "CLIENT_ERROR stats bigkeys not allowed",
        Admin::StatsDetail(_) | Admin::Stats(StatsGroup::Prefixes) if !features.dumps => {
            return Some(Refusal::Error(Error::DetailDisabled));
        }
        Admin::Stats(StatsGroup::HotKeys(_)) if !features.dumps => {
            "CLIENT_ERROR stats hotkeys not allowed"
        }
        Admin::Stats(StatsGroup::HotKeys(_)) if !shared.options.hot_keys => {
            "CLIENT_ERROR stats hotkeys needs partition.hot_keys"
        }
        Admin::Dump(Dump::Items { .. }) if !features.dumps => {
            "CLIENT_ERROR stats cachedump not allowed"
        }
        Admin::Crawl(_) | Admin::Dump(Dump::Metadata(_) | Dump::Keys(_)) if crawler_is_off => {
            CRAWLER_OFF
        }
        Admin::Dump(Dump::Metadata(_)) if !features.dumps => "ERROR metadump not allowed",
        Admin::Dump(Dump::Keys(_)) if !features.dumps => "ERROR key dump not allowed",
        Admin::Dump(Dump::Metadata(_)) if is_pipelined => {
            "ERROR cannot pipeline other commands before metadump"
        }
        Admin::Dump(Dump::Keys(_)) if is_pipelined => {
            "ERROR cannot pipeline other commands before mgdump"
        }
        Admin::Crawl(None) | Admin::Dump(Dump::Metadata(None) | Dump::Keys(None)) => BAD_CLASS,
        Admin::Watch(_) if !features.watch => "CLIENT_ERROR watch commands not allowed",
        Admin::Watch(_) if is_pipelined => "ERROR cannot pipeline other commands before watch",
        Admin::Shutdown(_) if !features.shutdown => "SERVER_ERROR: shutdown not enabled",
        Admin::Shutdown(None) => "CLIENT_ERROR invalid shutdown mode",
        Admin::MemoryLimit { mebibytes: ..8 } => {
            "MEMLIMIT_TOO_SMALL cannot set maxbytes to less than 8m"
        }
        Admin::MemoryLimit { mebibytes: 1_000_000_001.. } => {
            "MEMLIMIT_ADJUST_FAILED input value is megabytes not bytes"
        }
        Admin::MemoryLimit { mebibytes } if !can_have((mebibytes as usize) << 20) => {
            "MEMLIMIT_ADJUST_FAILED out of bounds or unable to adjust"
        }
        _ => return None,
    }))
}
