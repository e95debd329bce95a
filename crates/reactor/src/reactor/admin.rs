//! Requests about the server as a whole.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use tessera_protocol::{
    Admin, Dump, Error, Parser, Reply, ShutdownMode, StatsGroup, Style, write_version,
};

use super::Reactor;
use crate::connection::{ConnectionId, Overlap, Wait};
use crate::entrance::DeferredCommand;
use crate::server::VERSION;
use crate::stats::{Counter, Question};

const CRAWLER_OFF: &str = "CLIENT_ERROR lru crawler disabled";
const BAD_CLASS: &str = "BADCLASS invalid class id";

impl Reactor {
    pub(super) fn take_admin(
        &mut self,
        id: ConnectionId,
        admin: Admin,
        style: Style,
        next: &mut Parser,
    ) -> Result<(), Wait> {
        if admin == Admin::Version {
            let ticket = self.plain_ticket(id)?;
            self.connections.answer(ticket, |out| write_version(&mut out.bytes, VERSION, style));
            return Ok(());
        }
        // From here on the connection has credit, so nothing below is done twice.
        self.connections.admit(id, Overlap::BARRIER)?;
        if self.connections[id].dumping.is_none() {
            match self.refusal(id, admin) {
                Some(Ok(line)) => return self.answer_with(id, line, style),
                Some(Err(error)) => return self.answer_now(id, Reply::Error(error), style),
                None => {}
            }
        }
        match admin {
            Admin::Dump(dump) => return self.go_on_dumping(id, dump, style),
            Admin::Stats(group) => {
                let ticket = self.plain_ticket(id)?;
                self.ask_all(Question::Client { ticket, group, style });
                return Ok(());
            }
            Admin::Watch(kinds) => {
                *next = if self.start_watching(id, kinds)? { Parser::DEAF } else { *next };
                return Ok(());
            }
            Admin::RefreshCertificates => {
                let (ticket, server) = (self.plain_ticket(id)?, Arc::clone(&self.server));
                let errand = DeferredCommand { server, reactor: self.id(), ticket, style };
                self.server.process.refresh_certificates(errand);
                return Ok(());
            }
            Admin::Shutdown(mode) => {
                self.server.process.shut_down(mode == Some(ShutdownMode::Graceful));
                return Err(Wait::Forever);
            }
            Admin::FlushAll(delay) => {
                let now = self.shard.catch_up(self.clock.unix_seconds);
                let at = (delay.0 > 0).then(|| self.shard.operations.expiry(delay, now));
                self.server.flushes.schedule(at, now.unix_seconds);
                self.counters()[Counter::CmdFlush] += 1;
            }
            Admin::MemoryLimit { mebibytes } => {
                self.server.pool.set_limit((mebibytes as usize) << 20)
            }
            Admin::Verbosity(level) => self.server.process.set_verbosity(level),
            Admin::StatsDetail(is_on) => self.server.counts_prefixes.store(is_on, SeqCst),
            Admin::Crawler(is_on) => self.server.crawler_is_on.store(is_on, SeqCst),
            // Every reactor sweeps each second, asked or not.
            Admin::Crawl(_) | Admin::Version => {}
        }
        self.needs_upkeep = true;
        self.answer_now(id, Reply::Ok, style)
    }

    /// Why the request is not carried out: a line of text, or an error that every protocol has.
    fn refusal(&self, id: ConnectionId, admin: Admin) -> Option<Result<&'static str, Error>> {
        let features = &self.server.options.features;
        let crawler_is_off = !self.server.crawler_is_on.load(SeqCst);
        let is_pipelined = self.connections[id].replies.has_ready();
        Some(Ok(match admin {
            Admin::FlushAll(_) if !features.flush_all => return Some(Err(Error::FlushDisabled)),
            Admin::StatsDetail(_) | Admin::Stats(StatsGroup::Prefixes) if !features.dumps => {
                return Some(Err(Error::DetailDisabled));
            }
            Admin::Stats(StatsGroup::HotKeys) if !features.dumps => {
                "CLIENT_ERROR stats hotkeys not allowed"
            }
            Admin::Stats(StatsGroup::HotKeys) if !self.server.options.hot_keys => {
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
            Admin::MemoryLimit { mebibytes } if !self.can_have((mebibytes as usize) << 20) => {
                "MEMLIMIT_ADJUST_FAILED out of bounds or unable to adjust"
            }
            _ => return None,
        }))
    }

    fn can_have(&self, memory_bytes: usize) -> bool {
        self.server.memory_range().is_some_and(|range| range.contains(&memory_bytes))
    }
}
