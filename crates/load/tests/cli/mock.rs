//! A text server on loopback whose replies a test can tamper with.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

type Items = Mutex<HashMap<String, String>>;
/// Gives what is sent in place of a reply. `None` closes the connection.
pub type Tamper = fn(String) -> Option<String>;

/// Gives its address. It lasts as long as the test program.
pub fn start(tamper: Tamper) -> String {
    let (listener, items) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Items>::default());
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let items = Arc::clone(&items);
            std::thread::spawn(move || serve(client, &items, tamper));
        }
    });
    address
}

fn serve(client: TcpStream, items: &Items, tamper: Tamper) -> Option<()> {
    client.set_nodelay(true).ok()?;
    let mut lines = BufReader::new(&client).lines().map_while(Result::ok);
    loop {
        let reply = match &lines.next()?.split(' ').collect::<Vec<_>>()[..] {
            ["get", keys @ ..] => {
                let items = items.lock().unwrap();
                // Backwards, which the protocol allows.
                let hits = keys.iter().rev().filter_map(|&key| items.get_key_value(key));
                let hits = hits
                    .map(|(key, value)| format!("VALUE {key} 0 {}\r\n{value}\r\n", value.len()));
                tamper(hits.chain(["END\r\n".into()]).collect())?
            }
            ["set", key, ..] => {
                let value = lines.next()?;
                items.lock().unwrap().insert(key.to_string(), value);
                tamper("STORED\r\n".into())?
            }
            _ => "ERROR\r\n".into(),
        };
        (&client).write_all(reply.as_bytes()).ok()?;
    }
}
