//! What we need to know of a certificate that webpki will not take as an end entity's.

use der::asn1::{AnyRef, BitStringRef, GeneralizedTime, ObjectIdentifier, UtcTime};
use der::{Decode, Reader, SliceReader, Tag, TagNumber, Tagged};
use rustls::CertificateError;
use rustls::pki_types::{
    CertificateDer, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, TrustAnchor, UnixTime,
};

const EXTENSIONS: Tag = Tag::ContextSpecific { constructed: true, number: TagNumber(3) };
const EXTENDED_KEY_USAGE: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.29.37");
const CLIENT_AUTH: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.5.5.7.3.2");

type Algorithm = &'static dyn SignatureVerificationAlgorithm;

/// For X.509 v1 and v3. It says nothing of whether the certificate is to be trusted.
pub fn public_key(
    certificate: &CertificateDer<'_>,
) -> Result<SubjectPublicKeyInfoDer<'static>, CertificateError> {
    let parsed = webpki::anchor_from_trusted_cert(certificate).map_err(malformed)?;
    Ok(webpki::spki_for_anchor(&parsed))
}

pub fn has_signed(
    key: &SubjectPublicKeyInfoDer<'_>,
    algorithm: Algorithm,
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = webpki::RawPublicKeyEntity::try_from(key);
    key.is_ok_and(|key| key.verify_signature(algorithm, message, signature).is_ok())
}

/// The parts are those of RFC 5280, section 4.1. All but the signature are covered by it.
pub struct Certificate<'a> {
    signed: &'a [u8],
    signature: &'a [u8],
    algorithm: &'a [u8],
    issuer: &'a [u8],
    not_before: UnixTime,
    not_after: UnixTime,
    is_for_clients: bool,
}

impl<'a> Certificate<'a> {
    pub fn parse(certificate: &'a [u8]) -> Result<Self, CertificateError> {
        Self::read(certificate).map_err(malformed)
    }

    fn read(certificate: &'a [u8]) -> der::Result<Self> {
        let mut outer = SliceReader::new(AnyRef::from_der(certificate)?.value())?;
        let (signed, _algorithm) = (outer.tlv_bytes()?, outer.tlv_bytes()?);
        let signature = BitStringRef::decode(&mut outer)?.raw_bytes();
        let fields = Vec::<AnyRef<'_>>::from_der(signed)?;
        // Version 1 has no field for its version.
        let fields = fields.into_iter().skip_while(|field| field.tag() != Tag::Integer);
        let [_serial, algorithm, issuer, validity, _subject, _key, ref optional @ ..] =
            Vec::from_iter(fields)[..]
        else {
            return Err(der::ErrorKind::Failed.into());
        };
        let mut dates = SliceReader::new(validity.value())?;
        let extensions = optional.iter().find(|field| field.tag() == EXTENSIONS);
        Ok(Self {
            signed,
            signature,
            algorithm: algorithm.value(),
            issuer: issuer.value(),
            not_before: date(dates.decode()?)?,
            not_after: date(dates.decode()?)?,
            is_for_clients: extensions.map_or(Ok(true), |all| allow_clients(all.value()))?,
        })
    }

    pub fn check_usable_by_client(&self, time: UnixTime) -> Result<(), CertificateError> {
        let Self { not_before, not_after, .. } = *self;
        if time < not_before {
            Err(CertificateError::NotValidYetContext { time, not_before })
        } else if time > not_after {
            Err(CertificateError::ExpiredContext { time, not_after })
        } else if !self.is_for_clients {
            Err(CertificateError::InvalidPurpose)
        } else {
            Ok(())
        }
    }

    pub fn is_by(&self, authority: &TrustAnchor<'_>, algorithms: &[Algorithm]) -> bool {
        *authority.subject == *self.issuer && {
            let key = webpki::spki_for_anchor(authority);
            let mut named = algorithms.iter().filter(|one| self.names(**one));
            named.any(|one| has_signed(&key, *one, self.signed, self.signature))
        }
    }

    pub fn has_algorithm_among(&self, algorithms: &[Algorithm]) -> bool {
        algorithms.iter().any(|one| self.names(*one))
    }

    fn names(&self, algorithm: Algorithm) -> bool {
        *algorithm.signature_alg_id() == *self.algorithm
    }
}

fn date(field: AnyRef<'_>) -> der::Result<UnixTime> {
    Ok(UnixTime::since_unix_epoch(match field.tag() {
        Tag::UtcTime => field.decode_as::<UtcTime>()?.to_unix_duration(),
        _ => field.decode_as::<GeneralizedTime>()?.to_unix_duration(),
    }))
}

/// A certificate that names no purpose has them all.
fn allow_clients(extensions: &[u8]) -> der::Result<bool> {
    for extension in Vec::<Vec<AnyRef<'_>>>::from_der(extensions)? {
        if let [id, .., purposes] = extension[..]
            && id.value() == EXTENDED_KEY_USAGE.as_bytes()
        {
            let purposes = Vec::<AnyRef<'_>>::from_der(purposes.value())?;
            return Ok(purposes.iter().any(|purpose| purpose.value() == CLIENT_AUTH.as_bytes()));
        }
    }
    Ok(true)
}

fn malformed<E>(_: E) -> CertificateError {
    CertificateError::BadEncoding
}
