//! One connection to a server, which may send anything or nothing.

mod access;
mod binary;
mod stream;
mod target;
mod text;

use std::io::{self, BufReader, ErrorKind};
use std::time::Duration;

pub use access::{Access, Login, Tls};
use stream::Stream;
pub use target::Target;

use crate::escape;
use crate::model::{Absent, Sample, Section, Stats};

/// `stats reactors` has 22 lines for each reactor.
const MAX_REPLY_LINES: usize = 32_768;
const MAX_REPLY_BYTES: usize = 8 << 20;

/// After any of these the connection is of no more use.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it does not reply in time")]
    TimedOut,
    #[error("it closed the connection; if it always does, it may need --ca-cert or --sasl")]
    Closed,
    #[error("it asks for a login; give --auth-file")]
    LoginNeeded,
    #[error("it refuses the login; check --auth-file and --sasl")]
    LoginRefused,
    #[error("it does not offer SASL PLAIN; add that to its mechanisms")]
    NoPlainLogin,
    #[error("its reply is too long")]
    TooLong,
    #[error("it says \"{0}\"")]
    Unexpected(String),
    #[error("{0}")]
    Io(String),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::TimedOut | ErrorKind::WouldBlock => Self::TimedOut,
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
                Self::Closed
            }
            // The errors of TLS quote the server's certificate.
            _ => Self::Io(escape::sentence(&error.to_string())),
        }
    }
}

impl Error {
    fn unexpected(bytes: &[u8]) -> Self {
        Self::Unexpected(escape::message(bytes))
    }
}

pub struct Client {
    stream: BufReader<Stream>,
    is_binary: bool,
    /// For each reply as a whole.
    pub timeout: Duration,
}

impl Client {
    pub fn connect(target: &Target, access: &Access, timeout: Duration) -> Result<Self, Error> {
        let stream = BufReader::new(Stream::connect(target, access.tls.as_ref(), timeout)?);
        let mut client = Self { stream, is_binary: access.sasl, timeout };
        match &access.login {
            Some(login) if access.sasl => binary::log_in(&mut client, login)?,
            Some(login) => text::log_in(&mut client, login)?,
            None => {}
        }
        Ok(client)
    }

    /// The general statistics have the empty group.
    pub fn stats(&mut self, group: &str) -> Result<Section<Stats>, Error> {
        if self.is_binary { binary::stats(self, group) } else { text::stats(self, group) }
    }

    /// Closes the connection, which is the only way to stop a dump.
    pub fn sample(mut self, keys: usize) -> Result<Section<Sample>, Error> {
        if self.is_binary {
            return Ok(Err(Absent::because(
                "The binary protocol, which SASL needs, cannot list keys.",
            )));
        }
        text::sample(&mut self, keys)
    }

    fn send(&mut self, request: &[u8]) -> io::Result<()> {
        self.stream.get_mut().send(request, self.timeout)
    }
}

/// Gathers the lines of a reply, up to the bounds.
#[derive(Default)]
struct Reply {
    stats: Stats,
    lines: usize,
    bytes: usize,
}

impl Reply {
    fn add(&mut self, name: &[u8], value: &[u8]) -> Result<(), Error> {
        self.lines += 1;
        self.bytes += name.len() + value.len();
        if self.lines > MAX_REPLY_LINES || self.bytes > MAX_REPLY_BYTES {
            return Err(Error::TooLong);
        }
        self.stats.insert(name, value);
        Ok(())
    }
}

fn refusal(words: &[u8]) -> Absent {
    if words.ends_with(b"not allowed") {
        Absent::because("The server does not show its keys (-X).")
    } else if words.ends_with(b"crawler disabled") {
        Absent::because("The server cannot list keys, because its LRU crawler is disabled.")
    } else {
        Absent::Because(format!("The server says \"{}\".", escape::message(words)))
    }
}
