//! One of the two servers, with its replies put into a form that can be compared.

use std::collections::HashMap;
use std::process::{Child, Command, Stdio};

use crate::requests::{Burst, FIRST_CHOSEN_CAS, KEYS};
use crate::support::{Client, LOOPBACK, Packet, eventually, with_flash_file};

const NOOP: u8 = 0x0a;
const LAST_OPAQUE: u32 = u32::MAX;

pub struct Peer {
    child: Child,
    text: Client,
    binary: Client,
    /// The cas id of each key after the latest burst.
    ids: [u64; KEYS.len()],
    /// Servers choose different ids, but must repeat them alike.
    ordinals: HashMap<u64, usize>,
}

impl Peer {
    pub fn start(binary: &str, flags: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let ports = folder.path().join("ports");
        let (mut command, (flags, _file)) = (Command::new(binary), with_flash_file(flags));
        command.args(LOOPBACK).args(flags.split(' ')).env("MEMCACHED_PORT_FILENAME", &ports);
        let child =
            command.stderr(Stdio::null()).spawn().unwrap_or_else(|why| panic!("{binary}: {why}"));
        eventually("the server listens", || ports.exists());
        let ports = std::fs::read_to_string(ports).unwrap();
        let port: u16 = ports.trim().rsplit(' ').next().unwrap().parse().unwrap();
        let [mut text, binary] = [(); 2].map(|()| Client::connect(([127, 0, 0, 1], port).into()));
        // So that every id has one below it.
        KEYS.iter().for_each(|key| _ = [text.set(key, b""), text.set(key, b"")]);
        Self { child, text, binary, ids: [0; KEYS.len()], ordinals: HashMap::new() }
    }

    pub fn reset(&mut self) {
        assert_eq!(self.text.ask("flush_all"), "OK");
        (self.ids, self.ordinals) = <_>::default();
    }

    /// The replies, and then the state of every key.
    pub fn play(&mut self, burst: &Burst) -> Vec<String> {
        let mut replies = match burst {
            Burst::Text(requests) => {
                let fill = |text: String, (key, id): (usize, &u64)| {
                    text.replace(&format!("<{key}>"), &id.to_string())
                };
                self.exchange(&self.ids.iter().enumerate().fold(requests.concat(), fill))
            }
            Burst::Binary(packets) => self.exchange_packets(packets),
        };
        for (number, key) in KEYS.iter().enumerate() {
            let line = self.text.ask(&format!("me {key}"));
            let id = line.split(' ').find_map(|word| word.strip_prefix("cas="));
            self.ids[number] = id.map_or(0, |id| id.parse().unwrap());
            replies.push(self.normalise(&line));
        }
        replies
    }

    fn exchange(&mut self, requests: &str) -> Vec<String> {
        let stream = self.text.stream().try_clone().unwrap();
        let lines: Vec<_> = std::thread::scope(|threads| {
            threads.spawn(|| {
                std::io::Write::write_all(&mut &stream, format!("{requests}mn\r\n").as_bytes())
            });
            std::iter::repeat_with(|| self.text.raw_line())
                .take_while(|line| line != "MN\r\n")
                .collect()
        });
        lines.iter().map(|line| self.normalise(line)).collect()
    }

    fn exchange_packets(&mut self, packets: &[(Packet, Option<usize>)]) -> Vec<String> {
        let with_id = |(packet, key): &(Packet, Option<usize>)| Packet {
            cas: key.map_or(packet.cas, |key| self.ids[key]),
            ..packet.clone()
        };
        let last = Packet { opaque: LAST_OPAQUE, ..Packet::new(NOOP, b"", b"") };
        let requests: Vec<_> =
            packets.iter().map(with_id).chain([last]).flat_map(|one| one.request()).collect();
        let stream = self.binary.stream().try_clone().unwrap();
        let replies: Vec<_> = std::thread::scope(|threads| {
            threads.spawn(|| std::io::Write::write_all(&mut &stream, &requests));
            let replies =
                std::iter::repeat_with(|| Packet::read(&mut self.binary.0).expect("it has closed"));
            replies.take_while(|reply| reply.opaque != LAST_OPAQUE).collect()
        });
        let show =
            |reply: Packet| format!("{} {:?}", self.ordinal(reply.cas), Packet { cas: 0, ..reply });
        replies.into_iter().map(show).collect()
    }

    fn normalise(&mut self, line: &str) -> String {
        let kind = line.split([' ', '\r']).next().unwrap_or_default();
        if !["VALUE", "VA", "HD", "EN", "NS", "EX", "NF", "ME"].contains(&kind) {
            return line.into();
        }
        let words = line.split_inclusive([' ', '\r']).enumerate().map(|(place, word)| {
            let name = word
                .trim_end_matches(|letter: char| !letter.is_ascii_alphabetic() && letter != '=');
            let Ok(number) = word[name.len()..].trim_end().parse::<u64>() else {
                return word.into();
            };
            match name {
                "c" | "cas=" => format!("{name}{} ", self.ordinal(number)),
                "" if kind == "VALUE" && place == 4 => self.ordinal(number),
                // The clocks tick at different moments.
                "t" | "exp=" => format!("{name}{}000 ", (number + 500) / 1000),
                "l" | "la=" | "cls=" | "size=" => name.into(),
                _ => word.into(),
            }
        });
        words.collect()
    }

    fn ordinal(&mut self, id: u64) -> String {
        if id == 0 || id >= FIRST_CHOSEN_CAS {
            return id.to_string();
        }
        let next = self.ordinals.len();
        format!("#{}", self.ordinals.entry(id).or_insert(next))
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
