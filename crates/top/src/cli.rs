//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;

use crate::client::{Access, Login, Target, Tls};
use crate::poll::Plan;

/// Shows what Tessera or memcached servers are doing, and what fills them.
#[derive(Debug, Parser)]
#[command(name = "tessera-top", version)]
pub struct Options {
    /// Each is [NAME=]HOST[:PORT], or the path of a unix socket in place of HOST
    #[arg(value_name = "SERVER", default_value = "127.0.0.1:11211")]
    pub servers: Vec<Target>,
    /// Print a report and exit, with status 1 if a server could not be read
    #[arg(long)]
    pub once: bool,
    /// Print that report as JSON
    #[arg(long, requires = "once")]
    pub json: bool,
    /// The time between two readings, over which rates are measured
    #[arg(short, long, value_name = "SECONDS", default_value = "1", value_parser = seconds)]
    interval: Duration,
    /// How long a server may take to connect or to reply
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = seconds)]
    timeout: Duration,
    /// How many keys to sample for the memory by prefix
    #[arg(long, value_name = "KEYS", default_value_t = 5000,
          value_parser = clap::value_parser!(u32).range(100..=200_000))]
    sample: u32,
    /// Ask for no keys: no hot keys, no big keys and no sample
    #[arg(long)]
    no_keys: bool,
    /// Log in with the first line of this file, which is USER:PASSWORD
    #[arg(long, value_name = "FILE")]
    auth_file: Option<PathBuf>,
    /// Log in with SASL PLAIN over the binary protocol, for a server under -S
    #[arg(long, requires = "auth_file")]
    sasl: bool,
    /// Use TLS, and trust the authorities in this PEM file
    #[arg(long, value_name = "FILE")]
    ca_cert: Option<PathBuf>,
    /// A PEM file with a client certificate and its key
    #[arg(long, value_name = "FILE", requires = "ca_cert")]
    client_cert: Option<PathBuf>,
    /// The name that the servers' certificates must have, if that is not HOST
    #[arg(long, value_name = "NAME", requires = "ca_cert")]
    tls_name: Option<String>,
}

impl Options {
    /// Reads the files that the options name.
    pub fn plan(&self) -> Result<Plan, String> {
        let tls = self.ca_cert.as_deref().map(|authorities| {
            Tls::load(authorities, self.client_cert.as_deref(), self.tls_name.as_deref())
        });
        let login = self.auth_file.as_deref().map(Login::load);
        Ok(Plan {
            access: Access { tls: tls.transpose()?, login: login.transpose()?, sasl: self.sasl },
            interval: self.interval,
            timeout: self.timeout,
            sample_keys: self.sample as usize,
            shows_keys: !self.no_keys,
        })
    }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.1..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number of seconds from 0.1 to 3600")
}
