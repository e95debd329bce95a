//! Which servers are trusted by warming and by `tessera-top`, which are TLS clients.
//!
//! webpki judges first. It refuses a server's certificate with `CA:TRUE`, which is what
//! `openssl req -x509` makes. Such a certificate is accepted if it is itself listed. Its key
//! usage is not checked, since whoever has its key could sign a certificate for any use.
//!
//! This crate is internal to Tessera, and its interface may change in any release.

#![forbid(unsafe_code)]

use std::io;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WantsClientCert, WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, OtherError,
    RootCertStore, SignatureScheme,
};

/// Begins the settings of a client that trusts these certificates, and whom they have signed.
pub fn trusting(
    listed: Vec<CertificateDer<'static>>,
) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, Error> {
    let verifier = ServerVerifier::new(listed)?;
    let builder = ClientConfig::builder_with_provider(provider());
    let builder = builder.with_safe_default_protocol_versions()?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)))
}

#[allow(deprecated, reason = "the same provider as the listeners'")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

#[derive(Debug)]
struct ServerVerifier {
    strict: Arc<WebPkiServerVerifier>,
    listed: Vec<CertificateDer<'static>>,
}

impl ServerVerifier {
    fn new(listed: Vec<CertificateDer<'static>>) -> Result<Self, Error> {
        let mut roots = RootCertStore::empty();
        listed.iter().try_for_each(|one| roots.add(one.clone()))?;
        let strict = WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build();
        Ok(Self { strict: strict.map_err(|cause| Error::General(cause.to_string()))?, listed })
    }
}

/// webpki says so only of a certificate that is within its dates.
fn is_for_being_an_authority(refusal: &Error) -> bool {
    let Error::InvalidCertificate(CertificateError::Other(other)) = refusal else { return false };
    matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity))
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.strict.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            Err(refusal) if is_for_being_an_authority(&refusal) => {
                if !self.listed.contains(certificate) {
                    let why =
                        "the server's certificate has CA:TRUE, so it must itself be in the CA file";
                    return Err(Error::Other(OtherError(Arc::new(io::Error::other(why)))));
                }
                verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        proof: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.strict.verify_tls12_signature(message, certificate, proof)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        proof: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.strict.verify_tls13_signature(message, certificate, proof)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.strict.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};

    use super::*;

    /// As from `openssl req -x509`.
    fn self_signed([first_year, last_year]: [i32; 2]) -> CertificateDer<'static> {
        let mut params = CertificateParams::new(["cache.test".into()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_before = date_time_ymd(first_year, 1, 1);
        params.not_after = date_time_ymd(last_year, 1, 1);
        params.self_signed(&KeyPair::generate().unwrap()).unwrap().into()
    }

    #[test]
    fn an_authority_may_serve_if_it_is_listed_in_date_and_has_the_name() {
        let [good, stranger, expired, early] =
            [[2000, 4000], [2000, 4000], [2000, 2001], [3999, 4000]].map(self_signed);
        let verifier =
            ServerVerifier::new(vec![good.clone(), expired.clone(), early.clone()]).unwrap();
        for (certificate, name, expected) in [
            (&good, "cache.test", "accepted"),
            (&good, "other.test", "not valid for name"),
            (&stranger, "cache.test", "must itself be in the CA file"),
            (&expired, "cache.test", "expired"),
            (&early, "cache.test", "not valid yet"),
        ] {
            let name = ServerName::try_from(name).unwrap();
            let verdict =
                verifier.verify_server_cert(certificate, &[], &name, &[], UnixTime::now());
            let verdict = verdict.map_or_else(|refusal| refusal.to_string(), |_| "accepted".into());
            assert!(verdict.contains(expected), "{verdict}, and not {expected}");
        }
    }
}
