use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use super::{PATIENCE, Packet};

pub struct Client(pub BufReader<TcpStream>);

impl Client {
    pub fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(stream))
    }

    pub fn stream(&self) -> &TcpStream {
        self.0.get_ref()
    }

    pub fn send(&self, bytes: impl AsRef<[u8]>) {
        self.stream().write_all(bytes.as_ref()).unwrap();
    }

    /// Without its line end. Empty if the server has closed.
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        line.trim_end().into()
    }

    pub fn raw_line(&mut self) -> String {
        let mut line = String::new();
        assert!(self.0.read_line(&mut line).unwrap() > 0, "the server has closed");
        line
    }

    /// Gives the first bytes that come back, if any do before a close.
    pub fn ask_raw(&mut self, request: impl AsRef<[u8]>) -> Vec<u8> {
        self.send(request);
        self.0.fill_buf().unwrap_or_default().into()
    }

    pub fn exchange(&mut self, request: &Packet) -> Option<Packet> {
        self.send(request.request());
        Packet::read(&mut self.0)
    }

    /// Sends a line and gives the first line of the reply.
    pub fn ask(&mut self, request: &str) -> String {
        self.send(format!("{request}\r\n"));
        self.line()
    }

    pub fn set(&mut self, key: &str, value: &[u8]) -> String {
        self.send(
            [format!("set {key} 0 0 {}\r\n", value.len()).as_bytes(), value, b"\r\n"].concat(),
        );
        self.line()
    }

    pub fn get(&mut self, key: &str) -> Option<Vec<u8>> {
        self.send(format!("get {key}\r\n"));
        self.value()
    }

    /// Reads the reply to a get of one key.
    pub fn value(&mut self) -> Option<Vec<u8>> {
        let header = Some(self.line()).filter(|line| line != "END")?;
        let mut value = vec![0; header.rsplit(' ').next().unwrap().parse().expect(&header)];
        self.0.read_exact(&mut value).unwrap();
        assert_eq!([self.line(), self.line()], ["", "END"]);
        Some(value)
    }

    pub fn stats(&mut self, group: &str) -> HashMap<String, String> {
        self.send(format!("stats {group}\r\n"));
        let lines = std::iter::repeat_with(|| self.line()).take_while(|line| line != "END");
        let pair = |line: String| match line.split(' ').collect::<Vec<_>>()[..] {
            ["STAT", name, value] => (name.into(), value.into()),
            _ => panic!("not a stat: {line:?}"),
        };
        lines.map(pair).collect()
    }

    pub fn by_reactor(&mut self, name: &str) -> Vec<i64> {
        let stats = self.stats("reactors");
        let value = |number| stats.get(&format!("reactor{number}_{name}"))?.parse().ok();
        (0..).map_while(value).collect()
    }

    pub fn stat(&mut self, group: &str, name: &str) -> i64 {
        self.stats(group)[name].parse().unwrap()
    }
}
