//! Servers on loopback that answer as a test tells them, and the program run against them.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::thread;

use serde_json::Value;

use crate::fixtures::{Replies, item, pairs};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_tessera-top");

/// Serves each connection on a thread of its own, and returns the address.
pub fn listen(serve: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, serve) = (listener.local_addr().unwrap().to_string(), Arc::new(serve));
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let serve = Arc::clone(&serve);
            thread::spawn(move || serve(stream));
        }
    });
    address
}

/// Speaks the text protocol. `special` may answer a line in place of `replies`.
pub fn converse(
    stream: impl Read + Write,
    replies: Replies,
    mut special: impl FnMut(&str) -> Option<String>,
) -> io::Result<()> {
    let (mut stream, mut second) = (BufReader::new(stream), 0);
    loop {
        let mut line = String::new();
        if stream.read_line(&mut line)? == 0 {
            return Ok(());
        }
        let (line, out) = (line.trim_end(), stream.get_mut());
        second += u64::from(line == "stats");
        let reply = match (special(line), line.strip_prefix("stats")) {
            (Some(reply), _) => reply,
            (None, Some(group)) => {
                replies(group.trim(), second).map_or("ERROR\r\n".into(), |list| {
                    String::from_iter(
                        pairs(&list).map(|(name, value)| format!("STAT {name} {value}\r\n")),
                    ) + "END\r\n"
                })
            }
            (None, None) if line == "lru_crawler metadump hash" => {
                // It never ends, so the client has to stop by itself.
                return (0..).map(item).try_for_each(|(key, size)| {
                    out.write_all(format!("key={key} exp=-1 cls=1 size={size}\n").as_bytes())
                });
            }
            (None, None) if line == "version" => "VERSION 1.6.45\r\n".into(),
            (None, None) => "ERROR\r\n".into(),
        };
        out.write_all(reply.as_bytes())?;
        out.flush()?;
    }
}

pub fn plain(replies: Replies) -> String {
    listen(move |stream| converse(stream, replies, |_| None))
}

/// The exit code, and the servers of the report.
pub fn report(arguments: &[&str]) -> (i32, Value) {
    let mut command = Command::new(PROGRAM);
    command.args(["--once", "--json", "--interval", "0.1", "--sample", "1000"]).args(arguments);
    if !arguments.contains(&"--timeout") {
        command.args(["--timeout", "60"]);
    }
    let output = command.output().unwrap();
    let mut report: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    (output.status.code().unwrap(), report["servers"].take())
}

#[track_caller]
pub fn assert_says(value: &Value, words: &str) {
    assert!(value.as_str().is_some_and(|text| text.contains(words)), "{value} lacks {words:?}");
}
