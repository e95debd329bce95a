//! Commands about the server as a whole: `flush_all`, `stats`, dumps, `watch` and the like.

mod commands;
mod dumps;
mod flash;
mod hot_keys;
mod largest;
mod namespaces;
mod report;
mod slice;
mod snapshot;
mod stats;
mod watch;

use std::sync::Arc;

use tessera_protocol::{Admin as Command, Reply, ShutdownMode, Style};
use tessera_steering::Mailboxes;

use self::commands::Refusal;
use self::dumps::{DumpMessage, Dumps};
pub use self::namespaces::NamespaceReading;
pub use self::report::{Figures, Reading};
use self::stats::{StatsCollector, StatsMessage, StatsRequest};
use self::watch::Streams;
use crate::batch::{ConnectionId, Ticket};
use crate::frontend::{Clients, Wait};
use crate::router::Router;
use crate::shard::Shard;
use crate::shared::{DeferredCommand, Shared};
use crate::turn::{Counter, Turn};

/// Whoever sends one of these awaits its effect before sending another, which bounds their number.
pub(crate) enum Message {
    Stats(StatsMessage),
    Dump(DumpMessage),
    /// The reply to a deferred command.
    Reply {
        ticket: Ticket,
        bytes: Vec<u8>,
    },
}

impl Message {
    /// Asks for the server's figures on behalf of another thread.
    pub fn read_stats(deliver: impl FnOnce(Reading) + Send + 'static) -> Self {
        Self::Stats(StatsMessage::Request(StatsRequest::Monitor(Box::new(deliver))))
    }

    fn reads_partitions(&self) -> bool {
        matches!(
            self,
            Self::Stats(StatsMessage::SendSnapshot { .. } | StatsMessage::SendSizes { .. })
                | Self::Dump(DumpMessage::SendSlice { .. })
        )
    }
}

/// What an admin command may use of its reactor.
pub(crate) struct Scope<'a> {
    pub clients: Clients<'a>,
    pub router: &'a Router,
    pub shard: &'a mut Shard,
    pub turn: &'a mut Turn,
}

pub(crate) struct Admin {
    shared: Arc<Shared>,
    mailboxes: Mailboxes<Message>,
    stats: StatsCollector,
    dumps: Dumps,
    streams: Streams,
    /// Those that need a partition which is borrowed.
    postponed: Vec<Message>,
}

impl Admin {
    pub fn new(shared: &Arc<Shared>, mailboxes: Mailboxes<Message>) -> Self {
        Self {
            shared: Arc::clone(shared),
            stats: StatsCollector::new(Arc::clone(shared), mailboxes.of(Message::Stats)),
            dumps: Dumps::new(Arc::clone(shared), mailboxes.of(Message::Dump)),
            streams: Streams::default(),
            postponed: Vec::new(),
            mailboxes,
        }
    }

    /// The connection has credit for one reply, so no command takes effect and then has to wait.
    pub fn execute(
        &mut self,
        id: ConnectionId,
        command: Command<'_>,
        style: Style,
        scope: &mut Scope<'_>,
    ) -> Result<(), Wait> {
        let clients = &mut scope.clients;
        if !clients.is_dumping(id) {
            match commands::refusal(command, clients.is_pipelining(id), &self.shared) {
                Some(Refusal::Line(line)) => return clients.answer_with_line(id, line, style),
                Some(Refusal::Error(error)) => {
                    return clients.answer_now(id, Reply::Error(error), style);
                }
                None => {}
            }
        }
        match command {
            Command::Dump(dump) => self.dumps.advance(id, dump, style, scope),
            Command::Watch(kinds) => self.streams.add(id, kinds, &self.shared, clients, scope.turn),
            Command::Stats(group) => {
                let ticket = clients.ticket(id)?;
                self.stats.request(StatsRequest::Client { ticket, group, style }, scope);
                Ok(())
            }
            Command::FlushPrefix(prefix) => {
                scope.shard.flush_prefix(prefix, scope.turn).map_err(|_| Wait::Memory)?;
                scope.turn.counters[Counter::CmdFlushPrefix] += 1;
                clients.answer_now(id, Reply::Ok, style)
            }
            Command::RefreshCertificates => {
                let deferred = self.defer(clients.ticket(id)?, style, scope.turn);
                self.shared.process.refresh_certificates(deferred);
                Ok(())
            }
            Command::Shutdown(mode) => {
                self.shared.process.shut_down(mode == Some(ShutdownMode::Graceful));
                Err(Wait::Forever)
            }
            _ => {
                commands::apply(command, &self.shared, scope.shard, scope.turn);
                clients.answer_now(id, Reply::Ok, style)
            }
        }
    }

    pub fn receive(&mut self, message: Message, scope: &mut Scope<'_>) {
        match message {
            _ if message.reads_partitions() && !scope.shard.gather_partitions(scope.turn) => {
                self.postponed.push(message);
            }
            Message::Stats(message) => self.stats.receive(message, scope),
            Message::Dump(message) => self.dumps.receive(message, scope),
            Message::Reply { ticket, bytes } => {
                scope.clients.answer(ticket, |out| out.extend_from_slice(&bytes))
            }
        }
    }

    #[inline]
    pub fn has_postponed(&self) -> bool {
        !self.postponed.is_empty()
    }

    pub fn retry_postponed(&mut self, scope: &mut Scope<'_>) {
        std::mem::take(&mut self.postponed).into_iter().for_each(|one| self.receive(one, scope));
    }

    pub fn begin_second(&mut self, clients: &Clients<'_>) {
        self.dumps.forget_closed(clients);
    }

    /// Call when a move of partitions may have ended. `stats` has been waiting for that.
    pub fn resume(&mut self, scope: &mut Scope<'_>) {
        self.stats.start_round(scope);
    }

    /// Whether other reactors are reading their partitions on this one's behalf.
    #[inline]
    pub fn are_partitions_read(&self) -> bool {
        self.stats.is_collecting() || self.dumps.awaits_slices()
    }

    /// Sends the watchers among this reactor's connections their new lines.
    #[inline]
    pub fn feed_watchers(&mut self, clients: Clients<'_>) {
        self.streams.feed(&self.shared, clients);
    }

    fn defer(&self, ticket: Ticket, style: Style, turn: &Turn) -> DeferredCommand {
        let (mailboxes, doorbells) = (self.mailboxes.clone(), self.shared.doorbells.clone());
        let reactor = turn.id();
        DeferredCommand::new(move |line| {
            let mut bytes = Vec::new();
            style.write_line(&mut bytes, line);
            mailboxes.post(reactor, Message::Reply { ticket, bytes }, &doorbells)
        })
    }
}
