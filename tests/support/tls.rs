//! Certificates, and a tunnel that lets a plaintext client reach a TLS listener.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use rcgen::{CertifiedKey, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore, SupportedProtocolVersion};
use tempfile::TempDir;

use super::{Server, tesserad, with_flash_file};

pub type Identity = CertifiedKey<KeyPair>;

/// For a server that starts in the folder of an identity named `server`.
pub const TLS: &str = "-Z -o ssl_chain_cert=server.pem,ssl_key=server.key";

/// A self-signed certificate in `NAME.pem`, with its key in `NAME.key`.
pub fn identity(folder: &TempDir, name: &str) -> Identity {
    let identity = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    for (ending, text) in
        [("pem", identity.cert.pem()), ("key", identity.signing_key.serialize_pem())]
    {
        std::fs::write(folder.path().join(format!("{name}.{ending}")), text).unwrap();
    }
    identity
}

pub fn trusting(server: &Identity, own: Option<&Identity>) -> Arc<ClientConfig> {
    speaking(rustls::ALL_VERSIONS, server, own)
}

pub fn speaking(
    versions: &[&'static SupportedProtocolVersion],
    server: &Identity,
    own: Option<&Identity>,
) -> Arc<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add(server.cert.der().clone()).unwrap();
    #[allow(deprecated, reason = "the same provider as the server's")]
    let builder =
        ClientConfig::builder_with_protocol_versions(versions).with_root_certificates(roots);
    Arc::new(match own {
        None => builder.with_no_client_auth(),
        Some(own) => {
            let key = PrivateKeyDer::try_from(own.signing_key.serialize_der()).unwrap();
            builder.with_client_auth_cert(vec![own.cert.der().clone()], key).unwrap()
        }
    })
}

pub fn session(config: &Arc<ClientConfig>) -> ClientConnection {
    ClientConnection::new(Arc::clone(config), "localhost".try_into().unwrap()).unwrap()
}

impl Server {
    /// With `-Z` among the flags, its addresses are those of tunnels.
    pub fn start_tunnelled(flags: &str) -> Self {
        if !flags.contains("-Z") {
            return Self::start(flags);
        }
        let folder = tempfile::tempdir().unwrap();
        let (flags, _file) = with_flash_file(flags);
        let (config, mut command) =
            (trusting(&identity(&folder, "server"), None), tesserad(&flags));
        command.args(TLS.split(' ')).current_dir(&folder);
        let mut server = Self::spawn(command);
        for address in &mut server.addresses {
            let (listener, config) = (TcpListener::bind("127.0.0.1:0").unwrap(), config.clone());
            let far = std::mem::replace(address, listener.local_addr().unwrap());
            std::thread::spawn(move || {
                for plaintext in listener.incoming().map(Result::unwrap) {
                    let session = session(&config);
                    std::thread::spawn(move || tunnel(&plaintext, far, session));
                }
            });
        }
        server
    }
}

/// Neither way holds the session while it waits, so a long send cannot deadlock.
fn tunnel(plaintext: &TcpStream, far: SocketAddr, mut session: ClientConnection) {
    let ciphertext = &TcpStream::connect(far).unwrap();
    [plaintext, ciphertext].iter().for_each(|stream| stream.set_nodelay(true).unwrap());
    session.complete_io(&mut &*ciphertext).unwrap();
    session.set_buffer_limit(None);
    let session = &Mutex::new(session);
    std::thread::scope(|threads| {
        threads.spawn(|| {
            pump(plaintext, ciphertext, |bytes, out| {
                let mut session = session.lock().unwrap();
                match bytes {
                    [] => session.send_close_notify(),
                    _ => session.writer().write_all(bytes).unwrap(),
                }
                while session.write_tls(out).unwrap() > 0 {}
            })
        });
        pump(ciphertext, plaintext, |mut bytes, out| {
            let mut session = session.lock().unwrap();
            while !bytes.is_empty() && session.read_tls(&mut bytes).unwrap() > 0 {
                session.process_new_packets().expect("the server's records are sound");
                // It ends by saying that there is no more for now.
                let _ = session.reader().read_to_end(out);
            }
        });
    });
}

/// `convert` is given no bytes at the end.
fn pump(mut from: &TcpStream, mut to: &TcpStream, convert: impl Fn(&[u8], &mut Vec<u8>)) {
    let mut buffer = vec![0; 16 << 10];
    loop {
        let (count, mut out) = (from.read(&mut buffer).unwrap_or(0), Vec::new());
        convert(&buffer[..count], &mut out);
        // If that side has gone, the other is still read, or its close would be a reset.
        let _ = to.write_all(&out);
        if count == 0 {
            return drop(to.shutdown(Shutdown::Write));
        }
    }
}
