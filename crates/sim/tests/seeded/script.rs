//! What each kind of client sends, and what it must get back.

use std::collections::{HashMap, VecDeque};

use fastrand::Rng;

pub const MAX_ITEM_BYTES: usize = 100_000;
const STEPS: usize = 150;
const PAIRS: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Creates the shared keys before the others start.
    Setup,
    /// Uses every command on keys of its own, so a plain map predicts each reply.
    Private,
    /// The same with `flush_all` and `stats`, so it must be the only client.
    Alone,
    /// Writes more than fits.
    Evicted,
    /// The same with flash, which must keep it all.
    Spilled,
    /// Increments one shared key.
    Counter,
    /// Writes data, then raises a flag on another key with another command.
    Publisher,
    /// Reads the flag, then the data, which must be at least as new.
    Observer,
}

pub enum Expect {
    Exactly(Vec<u8>),
    HitOrMiss(Vec<u8>),
    Items(usize),
    Count,
    DataAsNewAsFlag,
}

pub struct Step {
    pub request: Vec<u8>,
    pub expect: Expect,
}

pub fn script(role: Role, id: usize, rng: &mut Rng) -> VecDeque<Step> {
    let mut model = Model { id, rng, items: HashMap::new(), has_unswept_items: false };
    let steps = if role == Role::Setup { PAIRS } else { STEPS };
    let step = |number: usize| match (role, number % PAIRS) {
        (Role::Setup, pair) => exactly(
            ["data", "flag", "count"].map(|key| format!("set {key}{pair} 0 0 1\r\n0\r\n")).concat(),
            "STORED\r\n".repeat(3),
        ),
        (Role::Publisher, pair) => exactly(
            format!(
                "set data{pair} 0 0 3 noreply\r\n{number:03}\r\n\
                 replace flag{pair} 0 0 3\r\n{number:03}\r\n"
            ),
            "STORED\r\n",
        ),
        (Role::Observer, pair) => Step {
            request: format!("incr flag{pair} 0\r\nget data{pair}\r\n").into(),
            expect: Expect::DataAsNewAsFlag,
        },
        (Role::Counter, _) => Step { request: b"incr count0 1\r\n".into(), expect: Expect::Count },
        (Role::Evicted, _) => model.set_or_get(),
        (Role::Spilled, _) => model.set_join_or_get(),
        (Role::Alone, _) if model.rng.u8(..10) == 0 => model.flush_or_stats(),
        (Role::Private | Role::Alone, _) => model.any_command(),
    };
    (0..steps).map(step).collect()
}

fn exactly(request: impl Into<Vec<u8>>, reply: impl Into<Vec<u8>>) -> Step {
    Step { request: request.into(), expect: Expect::Exactly(reply.into()) }
}

struct Model<'a> {
    id: usize,
    rng: &'a mut Rng,
    /// Flags and value.
    items: HashMap<String, (u32, String)>,
    /// They still count in `curr_items`.
    has_unswept_items: bool,
}

impl Model<'_> {
    fn any_command(&mut self) -> Step {
        let key = self.key(12);
        let (mut line, data, reply) = match self.rng.u8(..20) {
            0..=3 => return self.get(1),
            4 => return self.get(400),
            5 => return exactly("nonsense\r\n", "ERROR\r\n"),
            10 if self.rng.u8(..3) == 0 => {
                let prefix = self.flush_prefix();
                (format!("flush_prefix {prefix}"), String::new(), "OK".into())
            }
            6 => {
                let reply = if self.items.remove(&key).is_some() { "DELETED" } else { "NOT_FOUND" };
                (format!("delete {key}"), String::new(), reply.into())
            }
            7 => {
                let reply = if self.items.contains_key(&key) { "TOUCHED" } else { "NOT_FOUND" };
                (format!("touch {key} 100"), String::new(), reply.into())
            }
            8..=9 => (format!("incr {key} 7"), String::new(), self.add_seven(&key)),
            _ => {
                let verbs = ["set", "set", "set", "add", "replace", "append", "prepend", "cas"];
                let verb = verbs[self.rng.usize(..verbs.len())];
                let (flags, value) = (self.rng.u32(..3) * 40_000, self.value());
                let id = if verb == "cas" { " 0" } else { "" };
                let line = format!("{verb} {key} {flags} 0 {}{id}", value.len());
                (line, format!("{value}\r\n"), self.store(verb, key, flags, value).into())
            }
        };
        let is_silent = self.rng.u8(..3) == 0;
        line += if is_silent { " noreply\r\n" } else { "\r\n" };
        exactly(line + &data, if is_silent { String::new() } else { reply + "\r\n" })
    }

    fn set_or_get(&mut self) -> Step {
        let key = self.key(40);
        if self.rng.u8(..20) == 0 {
            return exactly(format!("flush_prefix {}\r\n", self.flush_prefix()), "OK\r\n");
        }
        if self.rng.bool() {
            let expect = Expect::HitOrMiss((self.hit(&key) + "END\r\n").into());
            return Step { request: format!("get {key}\r\n").into(), expect };
        }
        let value = self.text(60_000);
        let request = format!("set {key} 0 0 {}\r\n{value}\r\n", value.len());
        self.items.insert(key, (0, value));
        exactly(request, "STORED\r\n")
    }

    fn set_join_or_get(&mut self) -> Step {
        let (key, verbs) = (self.key(30), ["set", "set", "set", "append", "prepend"]);
        // Seldom, or flash would never be full enough to be compacted.
        if self.id == 1 && self.rng.u8(..40) == 0 {
            return exactly(format!("flush_prefix {}\r\n", self.flush_prefix()), "OK\r\n");
        }
        let Some(&verb) = verbs.get(self.rng.usize(..2 * verbs.len())) else { return self.get(8) };
        // Smaller items would stay in memory, or be evicted.
        let value = self.text(if verb == "set" { 30_000 } else { 1000 }) + &"-".repeat(500);
        let request = format!("{verb} {key} 0 0 {}\r\n{value}\r\n", value.len());
        exactly(request, format!("{}\r\n", self.store(verb, key, 0, value)))
    }

    /// Gives a prefix of some of its own keys, or now and then of all.
    fn flush_prefix(&mut self) -> String {
        let digit = ["", "1", "1", "2", "3", "10"][self.rng.usize(..6)];
        let prefix = format!("client{}:{digit}", self.id);
        self.items.retain(|key, _| !key.starts_with(&prefix));
        self.has_unswept_items = true;
        prefix
    }

    fn flush_or_stats(&mut self) -> Step {
        // The shared keys go first, so that the model knows every item.
        if self.items.contains_key("flushed") && !self.has_unswept_items && self.rng.bool() {
            return Step { request: b"stats\r\n".into(), expect: Expect::Items(self.items.len()) };
        }
        self.has_unswept_items = false;
        self.items = HashMap::from([("flushed".into(), (0, "y".into()))]);
        exactly("flush_all\r\nset flushed 0 0 1\r\ny\r\n", "OK\r\nSTORED\r\n")
    }

    fn get(&mut self, max_keys: usize) -> Step {
        let count = self.rng.usize(1..=max_keys);
        let keys: Vec<_> = (0..count).map(|_| self.key(12.max(count / 2))).collect();
        let hits: String = keys.iter().map(|key| self.hit(key)).collect();
        let verb = if self.rng.u8(..4) == 0 { "gat 100" } else { "get" };
        exactly(format!("{verb} {}\r\n", keys.join(" ")), hits + "END\r\n")
    }

    fn store(&mut self, verb: &str, key: String, flags: u32, value: String) -> &'static str {
        let fits = |flags, value: &str| {
            59 + key.len() + value.len() + 4 * usize::from(flags != 0) <= MAX_ITEM_BYTES
        };
        if !fits(flags, &value) {
            if verb == "set" {
                self.items.remove(&key);
            }
            return "SERVER_ERROR object too large for cache";
        }
        let (flags, value) = match (verb, self.items.get(&key)) {
            ("cas", Some(_)) => return "EXISTS",
            ("cas", None) => return "NOT_FOUND",
            ("set", _) | ("add", None) | ("replace", Some(_)) => (flags, value),
            ("append", Some((flags, old))) => (*flags, format!("{old}{value}")),
            ("prepend", Some((flags, old))) => (*flags, value + old),
            _ => return "NOT_STORED",
        };
        if !fits(flags, &value) {
            return "NOT_STORED";
        }
        self.items.insert(key, (flags, value));
        "STORED"
    }

    fn add_seven(&mut self, key: &str) -> String {
        let Some((_, value)) = self.items.get_mut(key) else { return "NOT_FOUND".into() };
        let Some(Ok(number)) = value.split_whitespace().next().map(str::parse::<u64>) else {
            return "CLIENT_ERROR cannot increment or decrement non-numeric value".into();
        };
        let number = number.wrapping_add(7);
        *value = format!("{number:<width$}", width = value.len());
        number.to_string()
    }

    fn hit(&self, key: &str) -> String {
        let hit = |(flags, value): &(u32, String)| {
            format!("VALUE {key} {flags} {}\r\n{value}\r\n", value.len())
        };
        self.items.get(key).map(hit).unwrap_or_default()
    }

    fn key(&mut self, choices: usize) -> String {
        format!("client{}:{}", self.id, self.rng.usize(..choices))
    }

    fn value(&mut self) -> String {
        match self.rng.u8(..40) {
            0 => self.text(MAX_ITEM_BYTES * 5 / 4),
            1..=2 => self.text(20_000),
            3..=15 => self.rng.u32(..200).to_string(),
            _ => self.text(300),
        }
    }

    /// Letters with a period that no block size shares.
    fn text(&mut self, max_bytes: usize) -> String {
        let bytes = self.rng.usize(..=max_bytes);
        let period: String = (0..23).map(|_| self.rng.alphabetic()).collect();
        period.repeat(bytes / 23 + 1)[..bytes].into()
    }
}
