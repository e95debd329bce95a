//! The certificates that OpenSSL's tools make by default are served, and no others with them.

use std::io::{Read, Write};
use std::sync::Arc;

use der::asn1::{Any, BitString};
use der::{Decode, Encode};
use rcgen::{
    BasicConstraints, CertificateParams, CustomExtension, DnType, ExtendedKeyUsagePurpose,
    GeneralSubtree, IsCa, Issuer, KeyPair, NameConstraints, SigningKey, date_time_ymd,
};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ALL_VERSIONS, ClientConfig, DigitallySignedStruct, Error, SignatureScheme};

use crate::support::tls::{TLS, identity, session, speaking, trusting};
use crate::support::{Server, tesserad};
use crate::{ask, connect, start_in, write};

struct Holder {
    params: CertificateParams,
    key: KeyPair,
    certificate: CertificateDer<'static>,
}

type Change = fn(&mut CertificateParams);

const LEAF: Change = |_| {};
const CA: Change = |params| params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
const EXPIRED: Change = |params| params.not_after = date_time_ymd(2001, 1, 1);
const EARLY: Change = |params| params.not_before = date_time_ymd(3000, 1, 1);
const FOR_SERVERS: Change =
    |params| params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
const FOR_CLIENTS: Change =
    |params| params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
const CONSTRAINED: Change = |params| {
    let permitted_subtrees = vec![GeneralSubtree::DnsName("example.com".into())];
    params.name_constraints =
        Some(NameConstraints { permitted_subtrees, excluded_subtrees: vec![] });
};
const UNKNOWN_CRITICAL: Change = |params| {
    params.custom_extensions = vec![CustomExtension::from_oid_content(&[1, 2, 3, 4], vec![5, 0])];
    params.custom_extensions[0].set_criticality(true);
};

/// Self-signed if there is no issuer.
fn v3(name: &str, issuer: Option<&Holder>, changes: &[Change]) -> Holder {
    let mut params = CertificateParams::new(["localhost".into()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    changes.iter().for_each(|change| change(&mut params));
    let key = KeyPair::generate().unwrap();
    let certificate = match issuer {
        None => params.self_signed(&key),
        Some(issuer) => params.signed_by(&key, &Issuer::from_params(&issuer.params, &issuer.key)),
    };
    Holder { certificate: certificate.unwrap().into(), params, key }
}

/// The same without its first field, the version, and its last, the extensions.
fn v1(name: &str, issuer: Option<&Holder>, changes: &[Change]) -> Holder {
    let holder = v3(name, issuer, changes);
    let mut parts = Vec::<Any>::from_der(&holder.certificate).unwrap();
    let fields: Vec<Any> = parts[0].decode_as().unwrap();
    parts[0] = Any::encode_from(&fields[1..7].to_vec()).unwrap();
    let signature = issuer.unwrap_or(&holder).key.sign(&parts[0].to_der().unwrap()).unwrap();
    parts[2] = Any::encode_from(&BitString::from_bytes(&signature).unwrap()).unwrap();
    Holder { certificate: parts.to_der().unwrap().into(), ..holder }
}

impl Holder {
    fn pem(&self) -> String {
        use base64::Engine;
        let text = base64::prelude::BASE64_STANDARD.encode(&self.certificate);
        format!("-----BEGIN CERTIFICATE-----\n{text}\n-----END CERTIFICATE-----\n")
    }

    /// Unlike rustls's builder, this takes any certificate, and a key that does not belong to it.
    fn presented(&self, key: &KeyPair, config: &ClientConfig) -> Arc<ClientConfig> {
        let key = any_supported_type(&PrivateKeyDer::try_from(key.serialize_der()).unwrap());
        let own = CertifiedKey::new(vec![self.certificate.clone()], key.unwrap());
        let mut config = config.clone();
        config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(own));
        config.into()
    }
}

#[test]
fn a_client_needs_a_trusted_current_certificate_of_any_form_and_its_key() {
    let (authority, limited) = (v3("ca", None, &[CA]), v3("limited", None, &[CA, CONSTRAINED]));
    let (old_authority, forger) = (v1("old ca", None, &[]), v3("ca", None, &[CA]));
    let listed = [
        (true, v3("leaf", None, &[LEAF])),
        (true, v3("as by req -x509", None, &[CA])),
        (true, v3("for clients", None, &[CA, FOR_CLIENTS])),
        (true, v1("v1", None, &[])),
        (false, v3("expired", None, &[CA, EXPIRED])),
        (false, v3("expired leaf", None, &[EXPIRED])),
        (false, v1("expired v1", None, &[EXPIRED])),
        (false, v1("early v1", None, &[EARLY])),
        (false, v3("for servers", None, &[CA, FOR_SERVERS])),
    ];
    let ca = Some(&authority);
    let unlisted = [
        (true, v1("as by x509 -req", ca, &[])),
        (true, v1("under a v1 authority", Some(&old_authority), &[])),
        (true, v3("as by req -x509 -CA", ca, &[CA])),
        (false, v1("issued and expired", ca, &[EXPIRED])),
        (false, v3("issued for servers", ca, &[CA, FOR_SERVERS])),
        (false, v3("not understood", ca, &[CA, UNKNOWN_CRITICAL])),
        (false, v1("forged v1", Some(&forger), &[])),
        (false, v3("forged", Some(&forger), &[CA])),
        (false, v3("beyond the constraints", Some(&limited), &[CA])),
        (false, v1("v1", None, &[])),
        (false, v3("as by req -x509", None, &[CA])),
    ];
    let folder = tempfile::tempdir().unwrap();
    let all = listed.iter().map(|(_, one)| one).chain([&authority, &limited, &old_authority]);
    write(&folder, "ca.pem", &all.map(Holder::pem).collect::<String>());
    let (own, other_key) = (identity(&folder, "server"), KeyPair::generate().unwrap());
    let server = start_in(&folder, &format!("{TLS},ssl_ca_cert=ca.pem,ssl_verify_mode=2"));

    for (is_served, holder) in listed.iter().chain(&unlisted) {
        for version in ALL_VERSIONS {
            let config = speaking(&[version], &own, None);
            let served = [&holder.key, &other_key]
                .map(|key| connect(server.addresses[0], &holder.presented(key, &config)).is_some());
            assert_eq!(served, [*is_served, false], "{:?}", holder.params.distinguished_name);
        }
    }
}

/// Accepts exactly one certificate, since webpki would not take one of X.509 v1.
#[derive(Debug)]
struct Pinned(CertificateDer<'static>);

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        assert_eq!(*certificate, self.0);
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(Error::General("the server prefers TLS 1.3".into()))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        proof: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = webpki::spki_for_anchor(&webpki::anchor_from_trusted_cert(certificate).unwrap());
        #[allow(deprecated, reason = "the same provider as the server's")]
        let algorithms = rustls::crypto::ring::default_provider().signature_verification_algorithms;
        rustls::crypto::verify_tls13_signature_with_raw_key(message, &key, proof, &algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ECDSA_NISTP256_SHA256, SignatureScheme::ECDSA_NISTP384_SHA384]
    }
}

fn refusal_at_start(folder: &tempfile::TempDir, flags: &str) -> String {
    let mut command = tesserad(flags);
    command.current_dir(folder);
    let mut server = Server::launch(command);
    assert!(!server.await_exit().success());
    server.await_log("tesserad: ")
}

#[test]
fn a_version_1_certificate_is_served_but_only_with_its_key() {
    let folder = tempfile::tempdir().unwrap();
    let mut config = (*trusting(&identity(&folder, "unused"), None)).clone();
    let own = v1("cache", Some(&v3("ca", None, &[CA])), &[]);
    config.dangerous().set_certificate_verifier(Arc::new(Pinned(own.certificate.clone())));
    write(&folder, "server.pem", &own.pem());
    write(&folder, "server.key", &own.key.serialize_pem());
    let (server, config) = (start_in(&folder, TLS), Arc::new(config));
    let mut tls = connect(server.addresses[0], &config).unwrap();
    assert_eq!(ask(&mut tls, "refresh_certs").unwrap(), "OK");

    write(&folder, "server.key", &KeyPair::generate().unwrap().serialize_pem());
    for refusal in [ask(&mut tls, "refresh_certs").unwrap(), refusal_at_start(&folder, TLS)] {
        assert!(refusal.contains("it is not the key of tls.chain_cert"), "{refusal}");
    }
    assert!(connect(server.addresses[0], &config).is_some());
}

#[test]
fn an_endless_file_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    identity(&folder, "server");
    for option in ["ssl_chain_cert", "ssl_key", "ssl_keyformat=2,ssl_key", "ssl_ca_cert"] {
        let refusal = refusal_at_start(&folder, &format!("{TLS},{option}=/dev/zero"));
        assert!(refusal.contains("/dev/zero") && refusal.contains("too large"), "{refusal}");
    }
}

#[test]
fn the_log_says_once_why_clients_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let [own, _, stranger] = ["server", "member", "stranger"].map(|name| identity(&folder, name));
    // With one thread for handshakes, the log is in the order of the clients.
    let mut server =
        start_in(&folder, &format!("-t 1 {TLS},ssl_ca_cert=member.pem,ssl_verify_mode=2"));
    let send = |bytes: &[u8]| {
        let mut stream = server.connect().0.into_inner();
        stream.write_all(bytes).unwrap();
        _ = stream.read_to_end(&mut Vec::new());
    };
    let mut hello = crate::in_memory::encrypt(&mut session(&trusting(&own, None)), b"");
    let name = hello.windows(9).position(|bytes| bytes == b"localhost").unwrap();
    hello[name..][..9].copy_from_slice(b"abc:11211");
    for _ in 0..3 {
        send(b"get key\r\n");
        send(&hello);
        assert!(connect(server.addresses[0], &trusting(&own, None)).is_none());
    }
    assert!(connect(server.addresses[0], &trusting(&own, Some(&stranger))).is_none());
    server.await_log("invalid peer certificate");
    let log = server.take_log();
    for cause in ["does not speak TLS", "without a port", "requires a client certificate"] {
        let lines = Vec::from_iter(log.lines().filter(|line| line.contains(cause)));
        assert!(matches!(lines[..], [line] if line.contains("with 127.0.0.1:")), "{log}");
    }
}
