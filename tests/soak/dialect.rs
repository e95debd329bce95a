//! The same few requests in each protocol.

use std::io::{self, BufRead, ErrorKind, Read};

use crate::support::{Client, Packet};

#[derive(Clone, Copy)]
pub enum Dialect {
    Text,
    Meta,
    Binary,
}

pub enum Request {
    Get,
    Set(Vec<u8>),
    Append(Vec<u8>),
    Delete,
}

#[derive(Debug)]
pub enum Reply {
    Value(Vec<u8>),
    Done,
    Absent,
}

impl Dialect {
    pub fn encode(self, key: &str, request: &Request) -> Vec<u8> {
        let with = |line: String, value: &[u8]| [line.as_bytes(), b"\r\n", value, b"\r\n"].concat();
        let packet = |opcode, value| Packet::new(opcode, key.as_bytes(), value).request();
        match (self, request) {
            (Self::Text, Request::Get) => format!("get {key}\r\n").into(),
            (Self::Text, Request::Set(value)) => {
                with(format!("set {key} 0 0 {}", value.len()), value)
            }
            (Self::Text, Request::Append(more)) => {
                with(format!("append {key} 0 0 {}", more.len()), more)
            }
            (Self::Text, Request::Delete) => format!("delete {key}\r\n").into(),
            (Self::Meta, Request::Get) => format!("mg {key} v\r\n").into(),
            (Self::Meta, Request::Set(value)) => with(format!("ms {key} {}", value.len()), value),
            (Self::Meta, Request::Append(more)) => {
                with(format!("ms {key} {} MA", more.len()), more)
            }
            (Self::Meta, Request::Delete) => format!("md {key}\r\n").into(),
            (Self::Binary, Request::Get) => packet(0x00, b""),
            (Self::Binary, Request::Set(value)) => Packet::set(key.as_bytes(), value).request(),
            (Self::Binary, Request::Append(more)) => packet(0x0e, more),
            (Self::Binary, Request::Delete) => packet(0x04, b""),
        }
    }

    /// Panics at a reply that no request here should get.
    pub fn read(self, client: &mut Client, key: &str) -> io::Result<Reply> {
        if let Self::Binary = self {
            let packet = Packet::try_read(&mut client.0)?;
            return Ok(match (packet.opcode, packet.status) {
                (0x00, 0) => Reply::Value(packet.value),
                (_, 0) => Reply::Done,
                (_, 1 | 5) => Reply::Absent,
                _ => panic!("{key}: {packet:?}"),
            });
        }
        let header = line(client)?;
        let (length, ending) = match Vec::from_iter(header.split(' '))[..] {
            ["STORED" | "DELETED" | "HD"] => return Ok(Reply::Done),
            ["END" | "NOT_STORED" | "NOT_FOUND" | "EN" | "NS" | "NF"] => return Ok(Reply::Absent),
            ["VALUE", named, "0", length] if named == key => (length, "\r\nEND\r\n"),
            ["VA", length] => (length, "\r\n"),
            _ => panic!("{key}: {header:?}"),
        };
        let mut value = vec![0; length.parse::<usize>().unwrap() + ending.len()];
        client.0.read_exact(&mut value)?;
        assert_eq!(value.split_off(value.len() - ending.len()), ending.as_bytes());
        Ok(Reply::Value(value))
    }
}

fn line(client: &mut Client) -> io::Result<String> {
    let mut line = String::new();
    client.0.read_line(&mut line)?;
    Ok(line.strip_suffix("\r\n").ok_or(ErrorKind::UnexpectedEof)?.into())
}
