//! Clients whose last bytes arrive together with the end of their input. None may stay open.

use std::io::Read;
use std::net::Shutdown;
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::Fallible;
use crate::server::{Client, Server, eventually};

const CLIENTS: usize = 200;
const SILENT_SET: &[u8] = b"set key 0 0 5 noreply\r\nvalue\r\n";

pub fn tcp_reset(binary: &str) -> Fallible<String> {
    vanish(binary, "")
}

pub fn unix_close(binary: &str) -> Fallible<String> {
    on_unix_socket(|flags| vanish(binary, flags))
}

pub fn tcp_half_close(binary: &str) -> Fallible<String> {
    half_close(binary, "")
}

pub fn unix_half_close(binary: &str) -> Fallible<String> {
    on_unix_socket(|flags| half_close(binary, flags))
}

/// Closing has to be prompt as well, or these would reach the limit.
pub fn churn(binary: &str) -> Fallible<String> {
    const CLIENTS: usize = 2000;
    let visit_on = |flags: &str| {
        let server = Server::start(binary, &format!("{flags} -c 50"), "io-uring")?;
        (0..CLIENTS).try_for_each(|number| {
            let client = server.connect().map_err(|cause| format!("client {number}: {cause}"))?;
            set_and_vanish(client)
        })
    };
    visit_on("")?;
    on_unix_socket(visit_on)?;
    Ok(format!("{CLIENTS} clients in a row on each transport, at -c 50"))
}

/// Here it is the server that ends the input.
pub fn stop(binary: &str) -> Fallible<String> {
    let mut server = Server::start(binary, "", "io-uring")?;
    let clients = connect_all(&server)?;
    server.while_frozen(|| {
        clients.iter().try_for_each(|client| client.send(b"mn\r\n"))?;
        server.signal(Signal::SIGTERM)
    })?;
    clients.into_iter().try_for_each(|client| read_to_close(client, "MN\r\n"))?;
    match server.finish()? {
        log if log.contains("have not finished") => Err(log.into()),
        _ => Ok(format!("{CLIENTS} clients were answered and closed")),
    }
}

fn vanish(binary: &str, flags: &str) -> Fallible<String> {
    let server = Server::start(binary, flags, "io-uring")?;
    let (mut observer, clients) = (server.connect()?, connect_all(&server)?);
    server.while_frozen(|| clients.into_iter().try_for_each(set_and_vanish))?;
    let mut leaked = 0;
    eventually(|| {
        leaked = observer.stat("", "curr_connections")?.parse::<usize>()? - 1;
        Ok(leaked == 0)
    })?;
    let sets = observer.stat("", "cmd_set")?.parse::<usize>()?;
    let finding = format!("{leaked} of {CLIENTS} leaked, and {sets} sets arrived");
    if leaked == 0 && sets == CLIENTS { Ok(finding) } else { Err(finding.into()) }
}

fn half_close(binary: &str, flags: &str) -> Fallible<String> {
    const REQUESTS: usize = 500;
    let server = Server::start(binary, flags, "io-uring")?;
    let clients = connect_all(&server)?;
    server.while_frozen(|| {
        clients.iter().try_for_each(|client| {
            client.send("get absent\r\n".repeat(REQUESTS).as_bytes())?;
            Ok(client.socket().shutdown(Shutdown::Write)?)
        })
    })?;
    let replies = "END\r\n".repeat(REQUESTS);
    clients.into_iter().try_for_each(|client| read_to_close(client, &replies))?;
    Ok(format!("{CLIENTS} clients were answered and closed"))
}

fn connect_all(server: &Server) -> Fallible<Vec<Client>> {
    (0..CLIENTS).map(|_| server.connect()).collect()
}

/// With a reset under TCP. A unix socket ignores the linger time.
fn set_and_vanish(client: Client) -> Fallible<()> {
    client.socket().set_linger(Some(Duration::ZERO))?;
    client.send(SILENT_SET)
}

fn read_to_close(mut client: Client, expected: &str) -> Fallible<()> {
    let mut replies = String::new();
    client.0.read_to_string(&mut replies).map_err(|cause| format!("no close came: {cause}"))?;
    if replies == expected { Ok(()) } else { Err(format!("got {replies:.40?}").into()) }
}

fn on_unix_socket<T>(check: impl FnOnce(&str) -> Fallible<T>) -> Fallible<T> {
    let folder = tempfile::tempdir()?;
    check(&format!("-s {}", folder.path().join("socket").display()))
}
