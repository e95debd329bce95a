//! How to be let in: TLS and logins, from files like those of the server's `[warm]` section.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, ClientConnection};

const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct Access {
    pub tls: Option<Tls>,
    pub login: Option<Login>,
    /// A server that asks for SASL serves only the binary protocol.
    pub sasl: bool,
}

pub struct Login {
    pub(super) user: String,
    pub(super) password: String,
}

pub struct Tls {
    config: Arc<ClientConfig>,
    name: Option<ServerName<'static>>,
}

impl Login {
    pub fn load(path: &Path) -> Result<Self, String> {
        let text = String::from_utf8(read(path)?).map_err(unusable(path))?;
        let first = text.lines().next().and_then(|line| line.split_once(':'));
        let login =
            first.map(|(user, password)| Self { user: user.into(), password: password.into() });
        login.ok_or("it must begin with a line USER:PASSWORD").map_err(unusable(path))
    }
}

impl Tls {
    pub fn load(
        ca_cert: &Path,
        client_cert: Option<&Path>,
        name: Option<&str>,
    ) -> Result<Self, String> {
        let listed = certificates(&read(ca_cert)?).map_err(unusable(ca_cert))?;
        let builder = tessera_trust::trusting(listed).map_err(unusable(ca_cert))?;
        let config = match client_cert {
            None => builder.with_no_client_auth(),
            Some(path) => {
                let pem = read(path)?;
                let key =
                    PrivateKeyDer::from_pem_slice(&pem).or(Err("it has no private key in PEM"));
                let chain = certificates(&pem).map_err(unusable(path))?;
                builder
                    .with_client_auth_cert(chain, key.map_err(unusable(path))?)
                    .map_err(unusable(path))?
            }
        };
        let name = name.map(|name| ServerName::try_from(name.to_owned())).transpose();
        let name = name.or(Err("--tls-name must be a host name or an IP address"))?;
        Ok(Self { config: Arc::new(config), name })
    }

    pub(super) fn session(&self, host: &str) -> io::Result<ClientConnection> {
        let name = self.name.clone().map_or_else(|| ServerName::try_from(host.to_owned()), Ok);
        ClientConnection::new(Arc::clone(&self.config), name.map_err(io::Error::other)?)
            .map_err(io::Error::other)
    }
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, &'static str> {
    let all = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
    all.ok().filter(|all| !all.is_empty()).ok_or("it has no certificate in PEM")
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let file = File::open(path).map_err(unusable(path))?;
    file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).map_err(unusable(path))?;
    let fits = bytes.len() as u64 <= MAX_FILE_BYTES;
    fits.then_some(bytes).ok_or("it is larger than 1 MiB").map_err(unusable(path))
}

fn unusable<E: Display>(path: &Path) -> impl Fn(E) -> String {
    move |cause| format!("cannot use {}: {cause}", path.display())
}
