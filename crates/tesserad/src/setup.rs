//! All that can be read and checked before anything is bound or started.

use std::sync::Arc;

use tessera_host::Host;
use tessera_reactor::{Protocol, SteeringMode};

use crate::cli::Invocation;
use crate::config::{ClientCerts, Config};
use crate::failure::Failure;
use crate::listeners::{self, Wanted};
use crate::logins::Logins;
use crate::plan::{Machine, Plan};
use crate::sharing::Sharing;
use crate::tls::Certificates;

pub struct Setup {
    pub config: Config,
    pub plan: Plan,
    pub sharing: Sharing,
    pub secrets: Arc<Secrets>,
    pub protocol: Protocol,
    pub addresses: Vec<Wanted>,
    /// What was accepted, but does less than one might expect.
    pub notices: Vec<String>,
    pub tls_buffer_bytes: Option<usize>,
}

/// What SIGHUP reads again.
pub struct Secrets {
    pub logins: Option<Logins>,
    pub certificates: Option<Certificates>,
}

impl Setup {
    pub fn new(invocation: Invocation) -> Result<Self, Failure> {
        let config = Config::load(invocation.file.as_deref(), &invocation.settings)?;
        let host = Host::new("/");
        let plan = Plan::new(&config, &Machine::of_this_process(&host)?)?;
        let (logins, certificates) = (Logins::load(&config)?, Certificates::load(&config)?);
        let mut setup = Self {
            sharing: Sharing::new(&config, &plan, &host)?,
            protocol: listeners::protocol(&config, logins.as_ref())?,
            addresses: listeners::resolve(&config, logins.as_ref())?,
            secrets: Arc::new(Secrets { logins, certificates }),
            notices: invocation.notices,
            tls_buffer_bytes: invocation.tls_buffer_bytes,
            config,
            plan,
        };
        setup.notices.extend(setup.surprises().into_iter().map(String::from));
        setup.notices.append(&mut setup.sharing.notices);
        Ok(setup)
    }

    fn surprises(&self) -> Vec<&'static str> {
        let (config, tls) = (&self.config, &self.config.tls);
        let (is_unix, polls) =
            (!config.unix_socket.is_empty(), config.steering == SteeringMode::BusyPoll);
        let has_tag = config.listen.iter().chain(&config.listeners).any(|one| one.tag.is_some());
        let has_addresses =
            !config.listen.is_empty() || !config.listeners.is_empty() || config.udp_port != 0;
        let asks = |mode| {
            tls.ca_cert.is_empty()
                && self.addresses.iter().any(|one| one.client_certs == Some(mode))
        };
        let surprises = [
            (!is_unix && self.addresses.is_empty(), "nothing is listening, because the port is 0"),
            (is_unix && has_addresses, "-l and -U have no effect: -s turns TCP and UDP off"),
            (is_unix && tls.enabled, "-Z has no effect: there is no TLS on a unix socket"),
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
                polls && self.plan.crowded,
                "there are more polling reactors than CPUs, so they will take turns",
            ),
            (
                polls && config.sched_fifo,
                "polling under SCHED_FIFO leaves next to no time for others on these CPUs",
            ),
        ];
        surprises.into_iter().filter_map(|(applies, notice)| applies.then_some(notice)).collect()
    }
}

impl Secrets {
    pub fn reload(&self) {
        let _ = self.reload_certificates();
        match self.logins.as_ref().map(Logins::reload) {
            Some(Ok(())) => tracing::info!("reloaded the password file"),
            Some(Err(problem)) => tracing::warn!("keeping the old passwords: {problem}"),
            None => {}
        }
    }

    /// The outcome is logged too.
    pub fn reload_certificates(&self) -> Result<(), String> {
        let Some(certificates) = &self.certificates else { return Ok(()) };
        let outcome = certificates
            .reload()
            .map_err(|problem| format!("keeping the old certificates: {problem}"));
        outcome
            .inspect(|()| tracing::info!("reloaded the certificates"))
            .inspect_err(|problem| tracing::warn!("{problem}"))
    }
}
