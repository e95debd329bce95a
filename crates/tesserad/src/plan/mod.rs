//! From settings to a plan for the server: the layout of its reactors, its addresses and its memory
//! needs. Everything here is read and checked before anything is bound or started.

mod elastic;
pub mod flash;
pub mod layout;
pub mod listeners;
pub mod memory;
pub mod restart_file;
pub mod scheduling;
pub mod sharing;
pub mod source;
pub mod user;

use std::net::SocketAddr;
use std::sync::Arc;

use tessera_host::{Failure, Host};
use tessera_reactor::{Elastic, Protocol, Scheduling, SteeringMode};

use self::layout::{AvailableCpus, Layout};
use self::listeners::ResolvedAddress;
use self::sharing::Sharing;
use crate::auth::{Certificates, Logins, Secrets};
use crate::cli::CommandLine;
use crate::config::{ClientCerts, Config};
use crate::metrics;

/// The most that any driver opens, its scheduling statistics, and a share of the handshake threads'.
const DESCRIPTORS_PER_REACTOR: usize = 10;
/// Listeners, standard streams and the client that is being turned away.
const OTHER_DESCRIPTORS: usize = 32;

/// The settings, checked against each other and against this machine.
pub struct Plan {
    pub command_line: CommandLine,
    pub config: Config,
    pub layout: Layout,
    pub sharing: Sharing,
    pub scheduling: Scheduling,
    pub elastic: Option<Elastic>,
    pub flash: Option<tessera_flash::Options>,
    pub source: Option<source::Source>,
    pub secrets: Arc<Secrets>,
    pub protocol: Protocol,
    pub addresses: Vec<ResolvedAddress>,
    pub metrics_addresses: Vec<SocketAddr>,
    /// What was accepted, but does less than one might expect.
    pub notices: Vec<String>,
}

impl Plan {
    pub fn new(command_line: CommandLine) -> Result<Self, Failure> {
        let host = Host::new("/");
        Self::on(command_line, &host, &AvailableCpus::of_this_process(&host)?)
    }

    /// For a server that is not started now, and perhaps not by this user.
    pub fn checked(command_line: CommandLine) -> Result<Self, Failure> {
        let plan = Self::new(command_line)?;
        user::check_user(&plan.config).map(|()| plan)
    }

    pub fn on(
        mut command_line: CommandLine,
        host: &Host,
        available: &AvailableCpus,
    ) -> Result<Self, Failure> {
        let config = Config::load(command_line.file.as_deref(), &command_line.settings)?;
        let layout = Layout::new(&config, available)?;
        restart_file::check(&config)?;
        let (logins, certificates) = (Logins::load(&config)?, Certificates::load(&config)?);
        let mut plan = Self {
            sharing: Sharing::new(&config, &layout, host)?,
            scheduling: scheduling::resolve(&config, &layout, host, &mut command_line.notices)?,
            elastic: elastic::resolve(&config, &layout, &mut command_line.notices),
            flash: flash::resolve(&config, &mut command_line.notices)?,
            source: source::resolve(&config, &mut command_line.notices)?,
            protocol: listeners::protocol(&config, logins.as_ref())?,
            addresses: listeners::resolve(&config, logins.as_ref())?,
            metrics_addresses: listeners::resolve_metrics(&config)?,
            secrets: Arc::new(Secrets { logins, certificates }),
            notices: std::mem::take(&mut command_line.notices),
            command_line,
            config,
            layout,
        };
        plan.notices.extend(plan.general_notices().into_iter().map(String::from));
        plan.notices.append(&mut plan.sharing.notices);
        Ok(plan)
    }

    /// The files that the server may have open, beside its clients' sockets.
    pub fn own_descriptors(&self) -> u64 {
        let scrapers = self.metrics_addresses.len() * (metrics::MAX_CONNECTIONS + 4);
        // An epoll set for the sockets of high priority, and a copy of it for tokio-uring.
        let each = DESCRIPTORS_PER_REACTOR + 2 * usize::from(self.config.has_high_priority());
        (self.layout.reactors * each
            + OTHER_DESCRIPTORS
            + scrapers
            + 2 * self.config.flash.files.len()) as u64
    }

    fn general_notices(&self) -> Vec<&'static str> {
        let (config, tls) = (&self.config, &self.config.tls);
        let (is_unix, polls) =
            (!config.unix_socket.is_empty(), config.steering == SteeringMode::BusyPoll);
        let tables = config.listeners.iter().map(|table| &table.address);
        let has_tag = config.listen.iter().chain(tables).any(|one| one.tag.is_some());
        let has_addresses =
            !config.listen.is_empty() || !config.listeners.is_empty() || config.udp_port != 0;
        let asks = |mode| {
            tls.ca_cert.is_empty()
                && self.addresses.iter().any(|one| one.client_certs == Some(mode))
        };
        let candidates = [
            (!is_unix && self.addresses.is_empty(), "nothing is listening, because the port is 0"),
            (
                is_unix && has_addresses,
                "-l, -U and [[listener]] have no effect: -s turns TCP and UDP off",
            ),
            (is_unix && tls.enabled, "-Z has no effect: there is no TLS on a unix socket"),
            (
                !config.evictions && config.namespaces.iter().any(|one| one.reserve.0 > 0),
                "namespace.reserve has no effect: under -M nothing is evicted",
            ),
            (
                config.sizing
                    && config.is_given("memory.sizing")
                    && (!config.evictions || self.flash.is_some()),
                "memory.sizing has no effect: other sizes are not simulated with flash or -M",
            ),
            (has_tag, "a listener's tag has no effect: there is no proxy"),
            (
                !is_unix && tls.enabled && config.udp_port != 0,
                "TLS does not cover UDP, which serves anybody in the clear",
            ),
            (
                tls.enabled && tls.min_minor_version < 2,
                "TLS before 1.2 is not supported, so 1.2 is the least",
            ),
            (
                asks(ClientCerts::Required),
                "listeners that require a client certificate refuse everybody, \
                 because tls.ca_cert is not set",
            ),
            (
                asks(ClientCerts::Optional),
                "client certificates are not asked for, because tls.ca_cert is not set",
            ),
            (
                polls && self.layout.oversubscribed,
                "there are more polling reactors than CPUs, so they will take turns",
            ),
            (
                polls && config.sched_fifo,
                "polling under SCHED_FIFO leaves next to no time for others on these CPUs",
            ),
        ];
        candidates.into_iter().filter_map(|(applies, notice)| applies.then_some(notice)).collect()
    }
}
