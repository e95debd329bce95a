//! Settles `[warm]`: where the source is, and how to be let in there.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tessera_host::Failure;

use crate::config::Config;
use crate::os::files::read_small;

#[derive(Clone)]
pub struct Source {
    /// A host and a port. It is looked up only when it is used.
    pub address: String,
    pub tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
    /// A user and a password.
    pub login: Option<(String, String)>,
    /// Items a second.
    pub rate: Option<u32>,
    pub timeout: Duration,
    pub time_limit: Duration,
}

pub fn resolve(config: &Config, notices: &mut Vec<String>) -> Result<Option<Source>, Failure> {
    let warm = &config.warm;
    let Some(address) = &warm.from else {
        let unused = Vec::from_iter(config.differences(&Config::default()));
        let unused = unused.into_iter().filter(|key| key.starts_with("warm."));
        notices.extend(unused.map(|key| format!("{key} has no effect: there is no warm.from")));
        return Ok(None);
    };
    if warm.ca_cert.is_empty() && !warm.client_cert.is_empty() {
        return Err(
            config.key_error("warm.client_cert", "needs warm.ca_cert, which switches TLS on")
        );
    }
    Ok(Some(Source {
        address: address.to_string(),
        tls: (!warm.ca_cert.is_empty()).then(|| tls(config, &address.host)).transpose()?,
        login: (!warm.auth_file.is_empty()).then(|| login(config)).transpose()?,
        rate: warm.rate,
        timeout: Duration::from_millis(warm.timeout_ms.into()),
        time_limit: Duration::from_secs(warm.limit_seconds.into()),
    }))
}

fn unusable<E: Display>(config: &Config, key: &str) -> impl Fn(E) -> Failure {
    move |cause| config.key_error(key, format_args!("cannot be used: {cause}"))
}

fn login(config: &Config) -> Result<(String, String), Failure> {
    const KEY: &str = "warm.auth_file";
    let bytes = read_small(&config.path(&config.warm.auth_file)).map_err(unusable(config, KEY))?;
    let text = String::from_utf8(bytes).map_err(unusable(config, KEY))?;
    let first = text.lines().next().and_then(|line| line.split_once(':'));
    let login = first.map(|(user, password)| (user.into(), password.into()));
    login.ok_or_else(|| config.key_error(KEY, "must begin with a line USER:PASSWORD"))
}

fn tls(config: &Config, host: &str) -> Result<(Arc<ClientConfig>, ServerName<'static>), Failure> {
    const OWN: &str = "warm.client_cert";
    let read = |key, file: &str| read_small(&config.path(file)).map_err(unusable(config, key));
    let certificates = |key, pem: &[u8]| {
        let all = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
        let all = Some(all.map_err(unusable(config, key))?).filter(|all| !all.is_empty());
        all.ok_or_else(|| config.key_error(key, "has no certificate in PEM"))
    };
    let listed = certificates("warm.ca_cert", &read("warm.ca_cert", &config.warm.ca_cert)?)?;
    let builder = tessera_trust::trusting(listed).map_err(unusable(config, "warm.ca_cert"))?;
    let client = if config.warm.client_cert.is_empty() {
        builder.with_no_client_auth()
    } else {
        let pem = read(OWN, &config.warm.client_cert)?;
        let key = PrivateKeyDer::from_pem_slice(&pem)
            .map_err(|_| config.key_error(OWN, "has no private key in PEM"))?;
        builder
            .with_client_auth_cert(certificates(OWN, &pem)?, key)
            .map_err(unusable(config, OWN))?
    };
    let name = ServerName::try_from(host.to_owned()).map_err(unusable(config, "warm.from"))?;
    Ok((Arc::new(client), name))
}
