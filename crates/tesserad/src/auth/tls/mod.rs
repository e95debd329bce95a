//! Certificates and keys, read at the start and again on request.

mod ciphers;
mod clients;
mod x509;

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, RwLock};
use std::time::Instant;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, TrustAnchor};
use rustls::server::{NoServerSessionStorage, ServerSessionMemoryCache, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{RootCertStore, ServerConfig};
use tessera_drivers::TlsSlot;
use tessera_host::Failure;

use self::clients::{Authorities, ClientVerifier};
use crate::config::{ClientCerts, Config, TlsConfig};
use crate::os::files::{check_rereadable, read_small};

const CACHED_SESSIONS: usize = 20_000;
const MODES: [ClientCerts; 3] = [ClientCerts::None, ClientCerts::Optional, ClientCerts::Required];

pub struct Certificates {
    /// Held while files are read, so no reactor may ask for it.
    loader: Mutex<Loader>,
    /// By [`ClientCerts`].
    slots: [TlsSlot; 3],
    /// When, and whether with a session cache.
    loaded: Mutex<(Instant, bool)>,
}

struct Loader {
    config: TlsConfig,
    provider: Arc<CryptoProvider>,
    folder: PathBuf,
}

/// The key that is at fault, and how.
type Problem = (&'static str, String);

impl Certificates {
    /// `None` if TLS is off.
    pub fn load(config: &Config) -> Result<Option<Self>, Failure> {
        let tls = &config.tls;
        if !tls.enabled {
            // Serving in the clear is not what whoever set one of these expects.
            if *tls == Config::default().tls {
                return Ok(None);
            }
            return Err(config.key_error(
                "tls.enabled",
                "is false, though other TLS settings are given; add -Z",
            ));
        }
        let cipher_suites = ciphers::select(&tls.ciphers)
            .map_err(|problem| config.key_error("tls.ciphers", problem))?;
        #[allow(deprecated, reason = "it lacks post-quantum key exchange, but builds in seconds")]
        let provider =
            Arc::new(CryptoProvider { cipher_suites, ..rustls::crypto::ring::default_provider() });
        let loader = Loader { config: tls.clone(), provider, folder: config.folder.clone() };
        let configs = loader.read().map_err(|(key, problem)| config.key_error(key, problem))?;
        let slots = configs.map(|config| Arc::new(RwLock::new(config)));
        let loaded = Mutex::new((Instant::now(), tls.session_cache));
        Ok(Some(Self { loader: loader.into(), slots, loaded }))
    }

    pub fn slot(&self, client_certs: ClientCerts) -> TlsSlot {
        Arc::clone(&self.slots[client_certs as usize])
    }

    /// On an error, the old ones stay.
    pub fn reload(&self) -> Result<(), String> {
        let loader = self.loader.lock().expect(NOT_POISONED);
        let files = loader.config.files().map(|file| loader.folder.join(file));
        files.into_iter().try_for_each(|file| check_rereadable(&file))?;
        let configs = loader.read().map_err(|(key, problem)| format!("{key} {problem}"))?;
        self.install(configs, &loader);
        Ok(())
    }

    pub fn replace(&self, other: Self) {
        let mut loader = self.loader.lock().expect(NOT_POISONED);
        *loader = other.loader.into_inner().expect(NOT_POISONED);
        self.install(other.slots.map(|slot| slot.read().expect(NOT_POISONED).clone()), &loader);
    }

    pub fn caches_sessions(&self) -> bool {
        self.loaded.lock().expect(NOT_POISONED).1
    }

    pub fn age_seconds(&self) -> u64 {
        self.loaded.lock().expect(NOT_POISONED).0.elapsed().as_secs()
    }

    fn install(&self, configs: [Arc<ServerConfig>; 3], loader: &Loader) {
        for (slot, config) in self.slots.iter().zip(configs) {
            *slot.write().expect(NOT_POISONED) = config;
        }
        *self.loaded.lock().expect(NOT_POISONED) = (Instant::now(), loader.config.session_cache);
    }
}

const NOT_POISONED: &str = "a panic ends the process";

impl Loader {
    fn read(&self) -> Result<[Arc<ServerConfig>; 3], Problem> {
        let (identity, authorities) = (Arc::new(self.identity()?), Arc::new(self.authorities()?));
        let [none, optional, required] =
            MODES.map(|mode| self.server_config(mode, &identity, &authorities));
        Ok([none?, optional?, required?])
    }

    fn server_config(
        &self,
        client_certs: ClientCerts,
        identity: &Arc<CertifiedKey>,
        authorities: &Arc<Authorities>,
    ) -> Result<Arc<ServerConfig>, Problem> {
        let roots = &authorities.roots;
        let verifier =
            |roots| WebPkiClientVerifier::builder_with_provider(roots, Arc::clone(&self.provider));
        let strict = match (client_certs, roots.is_empty()) {
            (ClientCerts::None, _) | (ClientCerts::Optional, true) => {
                Ok(WebPkiClientVerifier::no_client_auth())
            }
            (ClientCerts::Optional, false) => {
                verifier(Arc::clone(roots)).allow_unauthenticated().build()
            }
            (ClientCerts::Required, false) => verifier(Arc::clone(roots)).build(),
            (ClientCerts::Required, true) => {
                verifier(Arc::new(trusting_nobody())).clear_root_hint_subjects().build()
            }
        };
        let verifier = ClientVerifier {
            strict: strict.map_err(|cause| ("tls.ca_cert", format!("is unusable: {cause}")))?,
            authorities: Arc::clone(authorities),
            algorithms: self.provider.signature_verification_algorithms,
        };
        let versions =
            if self.config.min_minor_version == 3 { &[&TLS13][..] } else { &[&TLS13, &TLS12] };
        let builder = ServerConfig::builder_with_provider(Arc::clone(&self.provider))
            .with_protocol_versions(versions)
            .map_err(|cause| ("tls.ciphers", format!("is unusable: {cause}")))?
            .with_client_cert_verifier(Arc::new(verifier));
        let mut config =
            builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(Arc::clone(identity))));
        if self.config.session_cache {
            config.session_storage = ServerSessionMemoryCache::new(CACHED_SESSIONS);
        } else {
            (config.session_storage, config.send_tls13_tickets) =
                (Arc::new(NoServerSessionStorage {}), 0);
        }
        Ok(Arc::new(config))
    }

    fn identity(&self) -> Result<CertifiedKey, Problem> {
        let chain = self.certificates("tls.chain_cert", &self.config.chain_cert)?;
        let TlsConfig { key, chain_cert, .. } = &self.config;
        let path = self.path("tls.key", if key.is_empty() { chain_cert } else { key })?;
        let problem = |cause: &dyn Display| unusable("tls.key", &path, cause);
        let bytes = read_small(&path).map_err(|cause| problem(&cause))?;
        let key = if self.config.key_is_der {
            PrivateKeyDer::try_from(bytes).map_err(|cause| problem(&cause))?
        } else {
            PrivateKeyDer::from_pem_slice(&bytes)
                .map_err(|cause| problem(&explain(cause, "unencrypted private key")))?
        };
        let key = self.provider.key_provider.load_private_key(key).map_err(|_| {
            problem(&"it is not RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, or Ed25519")
        })?;
        // rustls would compare the keys itself, but only for X.509 v3.
        let certified = x509::public_key(&chain[0]).map_err(|_| {
            unusable("tls.chain_cert", chain_cert.as_ref(), &"it is not X.509 of version 1 or 3")
        })?;
        if key.public_key() != Some(certified) {
            return Err(problem(&"it is not the key of tls.chain_cert"));
        }
        Ok(CertifiedKey::new(chain, key))
    }

    fn authorities(&self) -> Result<Authorities, Problem> {
        let (mut roots, path) = (RootCertStore::empty(), &self.config.ca_cert);
        let certificates =
            if path.is_empty() { Vec::new() } else { self.certificates("tls.ca_cert", path)? };
        for certificate in &certificates {
            let added = roots.add(certificate.clone());
            added.map_err(|cause| unusable("tls.ca_cert", path.as_ref(), &cause))?;
        }
        Ok(Authorities { certificates, roots: roots.into() })
    }

    /// Gives at least one.
    fn certificates(
        &self,
        key: &'static str,
        path: &str,
    ) -> Result<Vec<CertificateDer<'static>>, Problem> {
        let path = self.path(key, path)?;
        let bytes = read_small(&path).map_err(|cause| unusable(key, &path, &cause))?;
        let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&bytes).collect();
        let found = found
            .and_then(|all| if all.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(all) });
        found.map_err(|cause| unusable(key, &path, &explain(cause, "certificate")))
    }

    fn path(&self, key: &'static str, path: &str) -> Result<PathBuf, Problem> {
        match path {
            "" => Err((
                key,
                "must be given for TLS, as in -o ssl_chain_cert=FILE,ssl_key=FILE".into(),
            )),
            _ => Ok(self.folder.join(path)),
        }
    }
}

/// A verifier needs an authority, and one without a key has signed nothing.
fn trusting_nobody() -> RootCertStore {
    let (subject, subject_public_key_info) = (Vec::new().into(), Vec::new().into());
    RootCertStore {
        roots: vec![TrustAnchor { subject, subject_public_key_info, name_constraints: None }],
    }
}

fn unusable(key: &'static str, path: &Path, cause: &dyn Display) -> Problem {
    (key, format!("names {}, which is unusable: {cause}", path.display()))
}

/// The library's own messages quote the file, which may be a key.
fn explain(error: pem::Error, wanted: &str) -> String {
    match error {
        pem::Error::NoItemsFound => format!("it has no {wanted} in PEM form"),
        _ => "it is not valid PEM".into(),
    }
}
