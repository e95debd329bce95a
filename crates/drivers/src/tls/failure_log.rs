//! Tells the operator why handshakes fail. The client is told little more than "no".

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use rustls::{CertificateError, Error, InvalidMessage, PeerMisbehaved};

/// Counted for each kind of cause, so that a port scanner cannot hide a client that matters.
const WARN_EVERY: Duration = Duration::from_secs(60);
/// A cause may quote the client's certificate.
const MAX_CAUSE_CHARS: usize = 300;

#[derive(Default)]
pub(super) struct FailureLog {
    /// By advice, of which there is a fixed number.
    limits: HashMap<&'static str, RateLimit>,
}

struct RateLimit {
    quiet_until: Instant,
    unreported: u64,
}

impl FailureLog {
    /// `None` if there is nothing to remedy, or if such a warning was given lately.
    pub fn warning(
        &mut self,
        peer: Option<SocketAddr>,
        cause: &io::Error,
        now: Instant,
    ) -> Option<String> {
        let advice = advice(cause)?;
        let limit =
            self.limits.entry(advice).or_insert(RateLimit { quiet_until: now, unreported: 0 });
        if now < limit.quiet_until {
            limit.unreported += 1;
            return None;
        }
        limit.quiet_until = now + WARN_EVERY;
        let others = match std::mem::take(&mut limit.unreported) {
            0 => String::new(),
            count => format!(" ({count} more since the last such warning)"),
        };
        Some(format!("{}; {advice}{others}", describe(peer, cause)))
    }
}

pub(super) fn describe(peer: Option<SocketAddr>, cause: &io::Error) -> String {
    let peer = peer.map_or("a client".into(), |peer| peer.to_string());
    let cause = cause.to_string();
    let cause = String::from_iter(cause.escape_default().take(MAX_CAUSE_CHARS));
    format!("the TLS handshake with {peer} failed: {}", cause.replace("\\'", "'"))
}

fn advice(cause: &io::Error) -> Option<&'static str> {
    let Some(error) = cause.get_ref().and_then(|inner| inner.downcast_ref()) else {
        // Otherwise the client has only gone away.
        return (cause.kind() == ErrorKind::TimedOut).then_some("it did not finish in time");
    };
    Some(match error {
        Error::NoCertificatesPresented => "this listener requires a client certificate",
        Error::InvalidCertificate(error) => certificate_advice(error),
        Error::PeerMisbehaved(PeerMisbehaved::ServerNameMustContainOneHostName) => {
            "its server name (SNI) must be a host name without a port, or be left out"
        }
        Error::PeerIncompatible(_) => {
            "it needs TLS 1.2 or 1.3 with ECDHE and AES-GCM or ChaCha20, \
             as far as tls.min_version and tls.ciphers allow"
        }
        Error::InvalidMessage(InvalidMessage::InvalidContentType) => {
            "it does not speak TLS; a listener with the prefix notls: would serve it"
        }
        Error::AlertReceived(_) => "it gave up, so check that it trusts tls.chain_cert",
        _ => "it does not follow the TLS protocol",
    })
}

fn certificate_advice(error: &CertificateError) -> &'static str {
    use CertificateError::*;
    match error {
        UnknownIssuer => "add the certificate of its issuer to tls.ca_cert, if you trust that",
        Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } => {
            "renew its certificate, or check this machine's clock"
        }
        InvalidPurpose | InvalidPurposeContext { .. } => {
            "its certificate needs the extended key usage clientAuth"
        }
        BadSignature => "a signature is wrong, or its key is on P-521 or is RSA below 2048 bits",
        _ => {
            "give it an X.509 v3 certificate with CA:FALSE, signed with SHA-256, \
             for a key of RSA, P-256, P-384 or Ed25519"
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_cause_is_reported_once_a_minute() {
        let (mut log, start) = (FailureLog::default(), Instant::now());
        let absent = io::Error::other(Error::NoCertificatesPresented);
        for (seconds, cause, ending) in [
            (0, &absent, Some("requires a client certificate")),
            (1, &absent, None),
            (2, &ErrorKind::TimedOut.into(), Some("in time")),
            (3, &ErrorKind::ConnectionReset.into(), None),
            (59, &absent, None),
            (60, &absent, Some("(2 more since the last such warning)")),
            (120, &absent, Some("requires a client certificate")),
        ] {
            let warning = log.warning(None, cause, start + Duration::from_secs(seconds));
            assert_eq!(warning.is_some(), ending.is_some(), "at {seconds} s");
            assert!(warning.unwrap_or_default().ends_with(ending.unwrap_or("")), "at {seconds} s");
        }
    }

    #[test]
    fn a_cause_is_one_short_line_whatever_it_quotes() {
        let line = describe(None, &io::Error::other("a\r\n\x1b[2J\u{202e}".repeat(1000)));
        assert!(line.contains(r"a\r\n\u{1b}[2J\u{202e}") && line.len() < 400, "{line}");
    }
}
