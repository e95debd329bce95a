//! The text protocol.

use std::io::{BufRead, Read};

use tessera_protocol::client::{DumpLine, MAX_LINE_BYTES, parse_dump_line, write_login};

use super::{Client, Error, Login, Reply, refusal};
use crate::model::{Absent, Sample, Section, Stats};

const LOGIN_NEEDED: &[u8] = b"CLIENT_ERROR unauthenticated";

/// Without its ending.
fn line(client: &mut Client) -> Result<Vec<u8>, Error> {
    let mut line = Vec::new();
    (&mut client.stream).take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line)?;
    if line.pop_if(|last| *last == b'\n').is_none() {
        return Err(if line.len() < MAX_LINE_BYTES { Error::Closed } else { Error::TooLong });
    }
    line.pop_if(|last| *last == b'\r');
    Ok(line)
}

fn is_error(line: &[u8]) -> bool {
    [&b"ERROR"[..], b"CLIENT_ERROR", b"SERVER_ERROR"].iter().any(|word| line.starts_with(word))
}

pub fn log_in(client: &mut Client, login: &Login) -> Result<(), Error> {
    // A login is a `set`. A server that asks for none would store the password for all to read.
    client.send(b"version\r\n")?;
    match line(client)? {
        line if line.starts_with(b"VERSION") => return Ok(()),
        line if line.starts_with(LOGIN_NEEDED) => {}
        line => return Err(Error::unexpected(&line)),
    }
    let mut request = Vec::new();
    write_login(&mut request, &login.user, &login.password);
    client.send(&request)?;
    if line(client)? == b"STORED" { Ok(()) } else { Err(Error::LoginRefused) }
}

pub fn stats(client: &mut Client, group: &str) -> Result<Section<Stats>, Error> {
    let space = if group.is_empty() { "" } else { " " };
    client.send(format!("stats{space}{group}\r\n").as_bytes())?;
    let mut reply = Reply::default();
    loop {
        let line = line(client)?;
        if let Some(stat) = line.strip_prefix(b"STAT ") {
            let mut words = stat.splitn(2, |&byte| byte == b' ');
            reply.add(words.next().unwrap_or_default(), words.next().unwrap_or_default())?;
            continue;
        }
        return match &line[..] {
            b"END" => Ok(Ok(reply.stats)),
            _ if line.starts_with(LOGIN_NEEDED) => Err(Error::LoginNeeded),
            _ if group.is_empty() || reply.lines > 0 => Err(Error::unexpected(&line)),
            b"ERROR" => Ok(Err(Absent::Unsupported)),
            _ if is_error(&line) => Ok(Err(refusal(&line))),
            _ => Err(Error::unexpected(&line)),
        };
    }
}

/// The dump is in the order of the keys' hashes, so its beginning is a uniform sample.
pub fn sample(client: &mut Client, keys: usize) -> Result<Section<Sample>, Error> {
    client.send(b"lru_crawler metadump hash\r\n")?;
    let mut sample = Sample::default();
    while sample.items.len() < keys && !sample.is_complete {
        let line = line(client)?;
        match parse_dump_line(&line) {
            Some(DumpLine::Key(key)) => {
                sample.items.push((key, size(&line).ok_or_else(|| Error::unexpected(&line))?));
            }
            Some(DumpLine::End) => sample.is_complete = true,
            Some(DumpLine::Busy) => return Ok(Err(Absent::Busy)),
            Some(DumpLine::Start) => {}
            None if line.is_empty() => {}
            None if line == b"ERROR" || line.starts_with(b"BADCLASS") => {
                return Ok(Err(Absent::Unsupported));
            }
            None if is_error(&line) => return Ok(Err(refusal(&line))),
            None => return Err(Error::unexpected(&line)),
        }
    }
    Ok(Ok(sample))
}

fn size(line: &[u8]) -> Option<u32> {
    let digits = line.split(|&byte| byte == b' ').find_map(|word| word.strip_prefix(b"size="))?;
    str::from_utf8(digits).ok()?.parse().ok()
}
