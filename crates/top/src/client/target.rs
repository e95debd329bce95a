//! Where a server listens, written as for `tessera-load`.

use std::net::Ipv6Addr;
use std::str::FromStr;

const DEFAULT_PORT: u16 = 11211;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub name: String,
    /// A host and port, or the path of a unix socket.
    pub address: String,
}

impl Target {
    /// `None` for a unix socket.
    pub fn host(&self) -> Option<&str> {
        let (host, _port) =
            self.address.rsplit_once(':').filter(|_| !self.address.contains('/'))?;
        Some(host.trim_matches(['[', ']']))
    }
}

impl FromStr for Target {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, address) = text.split_once('=').map_or((None, text), |(a, b)| (Some(a), b));
        if address.is_empty() || name == Some("") || text.contains(char::is_control) {
            return Err("give [NAME=]HOST[:PORT], or a socket's path for HOST");
        }
        let address = match address.rsplit_once(':') {
            _ if address.contains('/') => address.into(),
            _ if address.parse::<Ipv6Addr>().is_ok() => format!("[{address}]:{DEFAULT_PORT}"),
            Some((_, port)) if port.parse::<u16>().is_ok() => address.into(),
            Some(_) if !address.ends_with(']') => return Err("a port is a number up to 65535"),
            _ => format!("{address}:{DEFAULT_PORT}"),
        };
        Ok(Self { name: name.unwrap_or(&address).into(), address })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_port_and_the_name_are_optional() {
        for (text, name, host) in [
            ("cache", "cache:11211", Some("cache")),
            ("a=cache:5", "a", Some("cache")),
            ("::1", "[::1]:11211", Some("::1")),
            ("[::1]", "[::1]:11211", Some("::1")),
            ("[::1]:5", "[::1]:5", Some("::1")),
            ("./a:b", "./a:b", None),
        ] {
            let target: Target = text.parse().unwrap();
            assert_eq!((&*target.name, target.host()), (name, host));
        }
        for bad in ["", "=a", "a=", "a:b", "a:65536", "a\x1b"] {
            assert!(bad.parse::<Target>().is_err(), "{bad:?}");
        }
    }
}
