//! How connections leave for the process that takes over, and how they arrive there.

use tessera_protocol::{Parser, SavedParser};

use super::connection::{Connection, Connections, Wait};
use crate::shared::Options;
use crate::turn::{Action, Socket, Turn};

/// A connection that has left. All that it had asked has been answered and sent.
pub struct Departure {
    pub socket: Socket,
    pub state: ConnectionState,
}

/// All that another process needs in order to go on with a connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConnectionState {
    /// The name of the listener that it came by.
    pub listener: String,
    /// Whether its server asked for a login.
    pub had_login: bool,
    pub parser: SavedParser,
    /// What has been received and not answered, from where the parser stands.
    pub input: Vec<u8>,
}

impl Departure {
    /// `None` if it cannot go on elsewhere.
    pub(super) fn new(connection: &Connection, socket: Socket, options: &Options) -> Option<Self> {
        let client = connection.client.as_ref().filter(|_| can_depart(connection))?;
        let (mut parser, mut input) = (connection.parser, Vec::new());
        if let Some(upload) = &connection.upload {
            // It starts again from its command, which any release can parse.
            let kept_back;
            (parser, kept_back) = parser.before_value();
            input.extend_from_slice(&upload.head);
            upload.builder.as_ref()?.chunks().for_each(|chunk| input.extend_from_slice(chunk));
            input.truncate(input.len() - kept_back);
        }
        input.extend_from_slice(connection.unparsed());
        let listener = options.listeners[client.listener].name.clone();
        let had_login = options.login.is_some();
        Some(Self {
            socket,
            state: ConnectionState { listener, had_login, parser: parser.save(), input },
        })
    }
}

impl ConnectionState {
    /// `fresh` is a new connection's. `None` if the client would get past a login that is new.
    pub(super) fn parser(&self, fresh: Parser, options: &Options) -> Option<Parser> {
        let needs_login = options.login.is_some();
        Parser::restore(self.parser, fresh, needs_login).filter(|_| self.had_login || !needs_login)
    }
}

/// A cipher, a watcher and a dump have state that only this process has.
pub(super) fn can_depart(connection: &Connection) -> bool {
    connection.transport.is_none()
        && connection.watcher.is_none()
        && !connection.is_dumping
        && connection.wait != Wait::Forever
}

/// Ends the input of the TLS connections that are between requests. True if no other is left.
pub(super) fn close_tls(connections: &mut Connections, turn: &mut Turn) -> bool {
    let mut is_done = true;
    for id in connections.open_ids() {
        let connection = &mut connections[id];
        if connection.tls_session().is_none() || connection.watcher.is_some() {
            continue;
        }
        is_done &= connection.wait == Wait::Forever;
        if connection.wait == Wait::Input && !connection.is_within_request() {
            turn.ask_driver(Action::EndInput(id));
            connections.touch(id);
        }
    }
    is_done
}
