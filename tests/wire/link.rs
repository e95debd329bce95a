//! A connection that is read on a thread of its own, so that a long send cannot deadlock.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::time::Duration;

use crossbeam::channel::{Receiver, RecvTimeoutError, unbounded};
use fancy_regex::Regex;

use crate::case::Names;
use crate::support::{Client, PATIENCE};

/// How long to listen for bytes that should not come.
const STRAY_WINDOW: Duration = Duration::from_millis(30);
const BYTE_GAP: Duration = Duration::from_micros(200);
const PATTERN_REACH_BYTES: usize = 64 << 10;

pub struct Link {
    stream: TcpStream,
    arrivals: Receiver<Vec<u8>>,
    received: Vec<u8>,
    claimed: usize,
    is_closed: bool,
}

impl Link {
    pub fn connect(server: SocketAddr) -> Self {
        let stream = Client::connect(server).0.into_inner();
        stream.set_read_timeout(None).unwrap();
        let (mut reader, (sender, arrivals)) = (stream.try_clone().unwrap(), unbounded());
        std::thread::spawn(move || {
            let mut buffer = vec![0; 64 << 10];
            while let Ok(count @ 1..) = reader.read(&mut buffer)
                && sender.send(buffer[..count].to_vec()).is_ok()
            {}
        });
        Self { stream, arrivals, received: Vec::new(), claimed: 0, is_closed: false }
    }

    /// Stops if the server has closed, which the next step will judge.
    pub fn send(&mut self, bytes: &[u8], bytewise: bool) {
        let _ = match bytewise {
            false => self.stream.write_all(bytes),
            true => bytes.chunks(1).try_for_each(|byte| {
                self.stream.write_all(byte).map(|()| std::thread::sleep(BYTE_GAP))
            }),
        };
    }

    pub fn half_close(&self) {
        let _ = self.stream.shutdown(Shutdown::Write);
    }

    pub fn expect_bytes(&mut self, bytes: &[u8]) -> Result<(), String> {
        while !self.unclaimed().starts_with(bytes) {
            if !(bytes.starts_with(self.unclaimed()) && self.receive(PATIENCE)) {
                return Err(self.mismatch(&start_of(bytes)));
            }
        }
        self.claimed += bytes.len();
        Ok(())
    }

    pub fn expect_pattern(&mut self, pattern: &Regex, names: &mut Names) -> Result<(), String> {
        loop {
            let bytes = self.unclaimed().iter().take(PATTERN_REACH_BYTES);
            let text: String = bytes.copied().map(char::from).collect();
            if let Some(found) = pattern.captures(text.as_str()).unwrap() {
                let groups = pattern.capture_names().flatten();
                names.extend(groups.map(|name| (name.into(), found[name].into())));
                self.claimed += found[0].chars().count();
                return Ok(());
            }
            if !self.receive(PATIENCE) {
                return Err(self.mismatch(pattern.as_str()));
            }
        }
    }

    pub fn expect_nothing(&mut self, but_close: bool) -> Result<(), String> {
        if self.unclaimed().is_empty() {
            self.receive(if but_close { PATIENCE } else { STRAY_WINDOW });
        }
        if self.unclaimed().is_empty() && self.is_closed == but_close {
            return Ok(());
        }
        Err(self.mismatch(if but_close { "a close" } else { "nothing more" }))
    }

    /// False on silence or a close.
    fn receive(&mut self, timeout: Duration) -> bool {
        let arrival = self.arrivals.recv_timeout(timeout);
        self.is_closed = arrival == Err(RecvTimeoutError::Disconnected);
        arrival.map(|bytes| self.received.extend(bytes)).is_ok()
    }

    fn unclaimed(&self) -> &[u8] {
        &self.received[self.claimed..]
    }

    fn mismatch(&self, expected: &str) -> String {
        let ending = if self.is_closed { ", then a close" } else { "" };
        format!("expected {expected}, got {}{ending}", start_of(self.unclaimed()))
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        // Ends the reading thread, which holds the socket open.
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}

fn start_of(bytes: &[u8]) -> String {
    format!("\"{}\"", bytes[..bytes.len().min(160)].escape_ascii())
}
