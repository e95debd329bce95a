//! As much of the binary protocol as a server under SASL needs.

use std::io::Read;

use tessera_protocol::client::MAX_LINE_BYTES;

use super::{Client, Error, Login, Reply, refusal};
use crate::model::{Absent, Section, Stats};

const HEADER_BYTES: usize = 24;
const REQUEST: u8 = 0x80;
const RESPONSE: u8 = 0x81;

const STAT: u8 = 0x10;
const SASL_LIST_MECHANISMS: u8 = 0x20;
const SASL_AUTH: u8 = 0x21;

const SUCCESS: u16 = 0;
const NOT_FOUND: u16 = 1;
const UNKNOWN_COMMAND: u16 = 0x81;

struct Response {
    status: u16,
    key: Vec<u8>,
    value: Vec<u8>,
}

fn send(client: &mut Client, opcode: u8, key: &str, value: &str) -> Result<(), Error> {
    let mut header = [0; HEADER_BYTES];
    header[..2].copy_from_slice(&[REQUEST, opcode]);
    header[2..4].copy_from_slice(&(key.len() as u16).to_be_bytes());
    header[8..12].copy_from_slice(&((key.len() + value.len()) as u32).to_be_bytes());
    Ok(client.send(&[&header, key.as_bytes(), value.as_bytes()].concat())?)
}

fn receive(client: &mut Client) -> Result<Response, Error> {
    let mut header = [0; HEADER_BYTES];
    client.stream.read_exact(&mut header)?;
    let [magic, _, k0, k1, extras, _, s0, s1, b0, b1, b2, b3, ..] = header;
    let key_end = usize::from(extras) + usize::from(u16::from_be_bytes([k0, k1]));
    let body_bytes = u32::from_be_bytes([b0, b1, b2, b3]) as usize;
    if magic != RESPONSE || key_end > body_bytes {
        return Err(Error::unexpected(&header));
    }
    if body_bytes > MAX_LINE_BYTES {
        return Err(Error::TooLong);
    }
    let mut body = vec![0; body_bytes];
    client.stream.read_exact(&mut body)?;
    let value = body.split_off(key_end);
    Ok(Response { status: u16::from_be_bytes([s0, s1]), key: body.split_off(extras.into()), value })
}

pub fn log_in(client: &mut Client, login: &Login) -> Result<(), Error> {
    // A server that asks for no login has no business seeing the password.
    send(client, SASL_LIST_MECHANISMS, "", "")?;
    let Response { status, value, .. } = receive(client)?;
    match status {
        UNKNOWN_COMMAND => return Ok(()),
        SUCCESS if value.split(|&byte| byte == b' ').any(|name| name == b"PLAIN") => {}
        SUCCESS => return Err(Error::NoPlainLogin),
        _ => return Err(Error::unexpected(&value)),
    }
    send(client, SASL_AUTH, "PLAIN", &format!("\0{}\0{}", login.user, login.password))?;
    if receive(client)?.status == SUCCESS { Ok(()) } else { Err(Error::LoginRefused) }
}

pub fn stats(client: &mut Client, group: &str) -> Result<Section<Stats>, Error> {
    send(client, STAT, group, "")?;
    let mut reply = Reply::default();
    loop {
        let Response { status, key, value } = receive(client)?;
        match status {
            SUCCESS if key.is_empty() => return Ok(Ok(reply.stats)),
            SUCCESS => reply.add(&key, &value)?,
            _ if group.is_empty() => return Err(Error::unexpected(&value)),
            // This protocol has the same reply for a group that is refused and one that is unknown.
            NOT_FOUND if group.contains("keys") => {
                return Ok(Err(Absent::because(
                    "The server does not report it, or does not show its keys (-X).",
                )));
            }
            NOT_FOUND | UNKNOWN_COMMAND => return Ok(Err(Absent::Unsupported)),
            _ => return Ok(Err(refusal(&value))),
        }
    }
}
