//! Servers on loopback whose replies a test controls.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

type Items = Mutex<HashMap<String, String>>;
/// Gives what is sent in place of a reply. `None` closes the connection.
pub type Tamper = fn(String) -> Option<String>;

/// A text server. Gives its address.
pub fn start(tamper: Tamper) -> String {
    let items = Items::default();
    listen(move |client| serve(client, &items, tamper))
}

/// A binary server that answers each get of a one-byte key with a miss that names `key`.
pub fn start_missing(key: &'static str) -> String {
    let bytes = key.len() as u8;
    let header = [0x81, 0x0c, 0, bytes, 0, 0, 0, 1, 0, 0, 0, bytes];
    let miss = [&header, &[0; 12], key.as_bytes()].concat();
    listen(move |mut client| {
        loop {
            client.read_exact(&mut [0; 25]).ok()?;
            client.write_all(&miss).ok()?;
        }
    })
}

/// It lasts as long as the test program.
fn listen(serve: impl Fn(TcpStream) -> Option<()> + Send + Sync + 'static) -> String {
    let (listener, serve) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(serve));
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let serve = Arc::clone(&serve);
            std::thread::spawn(move || serve(client));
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
