//! Handshakes without a socket, for simulated reactors. The fuzz target uses this too.

use std::io::Write;
use std::sync::Arc;

use rustls::client::Resumption;
use rustls::crypto::{CipherSuiteCommon, CryptoProvider, ring};
use rustls::pki_types::PrivateKeyDer;
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection,
    SupportedCipherSuite, SupportedProtocolVersion, Tls12CipherSuite, Tls13CipherSuite,
};
use tessera_drivers::TlsSession;

pub struct Peers {
    client: Arc<ClientConfig>,
    server: Arc<ServerConfig>,
}

impl Peers {
    /// The server's keys are used up after `records_per_key`, in place of AES-GCM's 2^24.
    #[allow(deprecated, reason = "the same provider as the server's")]
    pub fn new(version: &'static SupportedProtocolVersion, records_per_key: u64) -> Self {
        let own = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        let key = PrivateKeyDer::try_from(own.signing_key.serialize_der()).unwrap();
        let suites = ring::ALL_CIPHER_SUITES.iter().map(|suite| limited(suite, records_per_key));
        let provider =
            CryptoProvider { cipher_suites: suites.collect(), ..ring::default_provider() };
        let server = ServerConfig::builder_with_provider(provider.into());
        let server = server.with_protocol_versions(&[version]).unwrap().with_no_client_auth();
        let server = server.with_single_cert(vec![own.cert.der().clone()], key).unwrap();

        let mut roots = RootCertStore::empty();
        roots.add(own.cert.der().clone()).unwrap();
        let mut client =
            ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
        client.resumption = Resumption::disabled();
        Self { client: client.into(), server: server.into() }
    }

    pub fn shake_hands(&self) -> (ClientConnection, Box<TlsSession>) {
        let name = "localhost".try_into().unwrap();
        let mut client = ClientConnection::new(Arc::clone(&self.client), name).unwrap();
        let mut server = ServerConnection::new(Arc::clone(&self.server)).unwrap();
        client.set_buffer_limit(None);
        while client.is_handshaking() || server.is_handshaking() {
            server.read_tls(&mut &encrypt(&mut client, b"")[..]).unwrap();
            server.process_new_packets().unwrap();
            let mut flight = Vec::new();
            if server.write_tls(&mut flight).unwrap() > 0 {
                client.read_tls(&mut &flight[..]).unwrap();
                client.process_new_packets().unwrap();
            }
        }
        (client, Box::new(TlsSession::new(server)))
    }
}

/// Gives the records for `plaintext`, behind any that the client had yet to send.
pub fn encrypt(client: &mut ClientConnection, plaintext: &[u8]) -> Vec<u8> {
    let mut ciphertext = Vec::new();
    client.writer().write_all(plaintext).unwrap();
    while client.write_tls(&mut ciphertext).unwrap() > 0 {}
    ciphertext
}

fn limited(suite: &SupportedCipherSuite, confidentiality_limit: u64) -> SupportedCipherSuite {
    let common = |old: &CipherSuiteCommon| CipherSuiteCommon { confidentiality_limit, ..*old };
    match *suite {
        SupportedCipherSuite::Tls12(old) => {
            let new = Tls12CipherSuite { common: common(&old.common), ..*old };
            SupportedCipherSuite::Tls12(Box::leak(Box::new(new)))
        }
        SupportedCipherSuite::Tls13(old) => {
            let new = Tls13CipherSuite { common: common(&old.common), ..*old };
            SupportedCipherSuite::Tls13(Box::leak(Box::new(new)))
        }
    }
}
