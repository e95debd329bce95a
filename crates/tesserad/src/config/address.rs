//! The syntax of a listening address, with memcached's prefixes.

use std::fmt::{self, Display};
use std::net::Ipv6Addr;

use tessera_reactor::Protocol;

use super::values::{PROTOCOLS, choice, name_of};

/// One entry of `-l`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Address {
    /// `*` for all.
    pub host: String,
    pub port: Option<u16>,
    pub tls: Option<TlsPrefix>,
    pub protocol: Option<Protocol>,
    /// Only memcached's proxy has a use for it.
    pub tag: Option<String>,
}

/// How one listener departs from the TLS settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TlsPrefix {
    NoTls,
    NoClientCertificate,
    ClientCertificate,
}

const TLS_PREFIXES: &[(&str, TlsPrefix)] = &[
    ("notls", TlsPrefix::NoTls),
    ("btls", TlsPrefix::NoClientCertificate),
    ("mtls", TlsPrefix::ClientCertificate),
];

impl Address {
    pub fn parse(mut text: &str) -> Option<Self> {
        let mut address = Self::default();
        while let Some((prefix, rest)) = text.split_once(':') {
            let inside = |name| prefix.strip_prefix(name)?.strip_suffix(']');
            if let Some(protocol) = inside("proto[") {
                address.protocol = Some(choice(protocol, PROTOCOLS)?);
            } else if let Some(tag) = inside("tag[") {
                address.tag = Some(tag.into());
            } else if let Some(tls) = choice(prefix, TLS_PREFIXES) {
                address.tls = Some(tls);
            } else {
                break;
            }
            text = rest;
        }
        let is_ipv6 =
            |host: &str| host.split('%').next().is_some_and(|ip| ip.parse::<Ipv6Addr>().is_ok());
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !is_ipv6(text) && !text.ends_with(']') => {
                (host, Some(port.parse().ok()?))
            }
            _ => (text, None),
        };
        let host = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host);
        let is_name = |letter: char| letter.is_ascii_alphanumeric() || ".-_".contains(letter);
        (host == "*" || is_ipv6(host) || (!host.is_empty() && host.chars().all(is_name)))
            .then(|| Self { host: host.into(), port, ..address })
    }

    /// A host and a port with no prefix, or the word for none.
    pub fn parse_or_off(text: &str) -> Option<Option<Self>> {
        let is_plain = |one: &Self| {
            one.port.is_some() && one.tls.is_none() && one.protocol.is_none() && one.tag.is_none()
        };
        match text {
            "" | "off" | "false" => Some(None),
            _ => Self::parse(text).filter(is_plain).map(Some),
        }
    }

    pub fn parse_list(text: &str) -> Option<Vec<Self>> {
        text.split([',', ';'])
            .map(str::trim)
            .filter(|one| !one.is_empty())
            .map(Self::parse)
            .collect()
    }
}

impl Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tls.map_or(Ok(()), |tls| write!(f, "{}:", name_of(tls, TLS_PREFIXES)))?;
        self.protocol.map_or(Ok(()), |one| write!(f, "proto[{}]:", name_of(one, PROTOCOLS)))?;
        self.tag.as_ref().map_or(Ok(()), |tag| write!(f, "tag[{tag}]:"))?;
        match (&self.host, self.port) {
            (host, None) => f.write_str(host),
            (host, Some(port)) if host.contains(':') => write!(f, "[{host}]:{port}"),
            (host, Some(port)) => write!(f, "{host}:{port}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses() {
        for (text, expected) in [
            ("127.0.0.1", Some(("127.0.0.1", None))),
            ("localhost:80", Some(("localhost", Some(80)))),
            ("::1", Some(("::1", None))),
            ("[::1]", Some(("::1", None))),
            ("mtls:proto[binary]:tag[a]:[::1]:80", Some(("::1", Some(80)))),
            ("proto[proxy]:localhost", None),
            ("localhost:65536", None),
            (":80", None),
            ("two words", None),
        ] {
            let address = Address::parse(text);
            assert_eq!(address.as_ref().map(|one| (&*one.host, one.port)), expected, "{text:?}");
            assert_eq!(address.as_ref().and_then(|one| Address::parse(&one.to_string())), address);
        }
    }
}
