//! Which client certificates are accepted.
//!
//! webpki judges first. It refuses two kinds that OpenSSL's tools make by default: X.509 v1, and
//! `CA:TRUE`. Those are accepted if a listed authority has signed them directly, and so is any
//! certificate that is itself listed. The client always has to prove that it has the key.

use std::sync::Arc;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, TrustAnchor, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    SignatureScheme,
};

use super::x509;

/// What `tls.ca_cert` lists.
#[derive(Debug)]
pub struct Authorities {
    pub certificates: Vec<CertificateDer<'static>>,
    pub roots: Arc<RootCertStore>,
}

#[derive(Debug)]
pub struct ClientVerifier {
    pub strict: Arc<dyn ClientCertVerifier>,
    pub authorities: Arc<Authorities>,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl ClientVerifier {
    /// `refusal` is webpki's, and stands unless a listed authority has signed.
    fn check_issuer(&self, certificate: &CertificateDer<'_>, refusal: Error) -> Result<(), Error> {
        if !is_for_form_only(&refusal) {
            return Err(refusal);
        }
        let signed = x509::Certificate::parse(certificate)?;
        let has_signed = |root: &&TrustAnchor<'_>| signed.is_by(root, self.algorithms.all);
        match self.authorities.roots.roots.iter().find(has_signed) {
            Some(root) if root.name_constraints.is_none() => Ok(()),
            // Only webpki can check names against constraints.
            Some(_) => Err(refusal),
            None if !signed.has_algorithm_among(self.algorithms.all) => Err(refusal),
            None => Err(CertificateError::UnknownIssuer.into()),
        }
    }
}

/// webpki gives the second only when it has understood every critical extension.
fn is_for_form_only(refusal: &Error) -> bool {
    let Error::InvalidCertificate(CertificateError::Other(other)) = refusal else { return false };
    matches!(
        other.0.downcast_ref(),
        Some(webpki::Error::UnsupportedCertVersion | webpki::Error::CaUsedAsEndEntity)
    )
}

impl ClientCertVerifier for ClientVerifier {
    fn offer_client_auth(&self) -> bool {
        self.strict.offer_client_auth()
    }

    fn client_auth_mandatory(&self) -> bool {
        self.strict.client_auth_mandatory()
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.strict.root_hint_subjects()
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.strict.supported_verify_schemes()
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.strict.verify_client_cert(certificate, intermediates, now).or_else(|refusal| {
            if !self.authorities.certificates.contains(certificate) {
                self.check_issuer(certificate, refusal)?;
            }
            x509::Certificate::parse(certificate)?.check_usable_by_client(now)?;
            Ok(ClientCertVerified::assertion())
        })
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        proof: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if ParsedCertificate::try_from(certificate).is_ok() {
            return self.strict.verify_tls12_signature(message, certificate, proof);
        }
        // In TLS 1.2 a scheme does not name the curve, so it may stand for several algorithms.
        let key = x509::public_key(certificate)?;
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == proof.scheme);
        let mut algorithms = schemes.flat_map(|(_, algorithms)| *algorithms);
        match algorithms.any(|one| x509::has_signed(&key, *one, message, proof.signature())) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        proof: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if ParsedCertificate::try_from(certificate).is_ok() {
            return self.strict.verify_tls13_signature(message, certificate, proof);
        }
        let key = x509::public_key(certificate)?;
        verify_tls13_signature_with_raw_key(message, &key, proof, &self.algorithms)
    }
}
