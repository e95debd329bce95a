//! What each step takes on some machine, and the file that holds that.

use std::fmt;

/// No step takes longer, so more is a mistake, and would make a run meaningless.
const MAX_NS: f64 = 1e7;
/// Files from earlier releases lack these. They are then zero, and a run that needs them says so.
const OPTIONAL: [&str; 2] = ["eviction_kib", "sleep"];

macro_rules! costs {
    ($($name:ident: $meaning:literal,)*) => {
        /// In nanoseconds.
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        pub struct Costs {
            $(#[doc = $meaning] pub $name: f64,)*
        }

        impl Costs {
            fn fields(&mut self) -> Vec<(&'static str, &'static str, &mut f64)> {
                vec![$((stringify!($name), $meaning, &mut self.$name)),*]
            }
        }
    };
}

costs! {
    turn: "A reactor's turn with nothing to do",
    peer: "What each other reactor adds to that",
    connection: "A connection's part in a turn, beyond its requests",
    first_lookup: "The cache misses at the start of a batch, which nothing overlaps",
    get: "A get, from parsing to its reply, on one reactor",
    set: "The same for a set",
    eviction_kib: "What a set in a full cache adds to that, for each KiB that is freed",
    copy_read: "A get of a hot key's replica, from parsing to its reply",
    forward: "A steered get at its origin, without moving between CPUs",
    serve: "The same at its owner",
    ring_hop: "A batch's way out and back, at both ends, without moving between CPUs",
    line_transfer: "Waiting for a cache line that another CPU has written",
    line_stream: "Each of many lines in a row, at both CPUs",
    lock: "Taking a shared partition and putting it back, on one CPU",
    lock_handover: "From the release of a lock until a spinning CPU has it",
    system_call: "Asking the kernel for events",
    socket: "A small receive and a small send",
    socket_kib: "Each KiB more",
    wakeup_call: "Waking another thread, for the caller",
    wakeup: "From that call until the other thread runs",
    sleep: "The CPU time that a thread takes to fall asleep and to wake",
}

impl Costs {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut table: toml::Table = text.parse().map_err(|error| format!("{error}"))?;
        let mut costs = Self::default();
        for (name, _, cost) in costs.fields() {
            let value = table.remove(name).or(OPTIONAL.contains(&name).then_some(0.into()));
            let value = value.ok_or(format!("{name} is missing"))?;
            let number = value.as_float().or(value.as_integer().map(|whole| whole as f64));
            *cost = (number.filter(|ns| (0.0..=MAX_NS).contains(ns)))
                .ok_or(format!("{name} must be 0 to {MAX_NS} nanoseconds"))?;
        }
        match table.keys().next() {
            Some(name) => Err(format!("{name:?} is no cost")),
            // Otherwise no time would pass.
            None if [costs.turn, costs.get, costs.set].iter().any(|&ns| ns < 1.0) => {
                Err("turn, get and set must be 1 at least".into())
            }
            None => Ok(costs),
        }
    }

    /// Each cost's own median. A difference of two times may have come out below zero.
    pub fn median(rounds: &[Self]) -> Self {
        let mut median = Self::default();
        for (index, (_, _, cost)) in median.fields().into_iter().enumerate() {
            let mut all = Vec::from_iter(rounds.iter().map(|round| *{ *round }.fields()[index].2));
            all.sort_by(f64::total_cmp);
            *cost = all[all.len() / 2].max(0.0);
        }
        median
    }

    /// As on the in-memory driver.
    pub fn without_sockets(self) -> Self {
        Self { system_call: 0.0, socket: 0.0, socket_kib: 0.0, ..self }
    }
}

impl fmt::Display for Costs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "# Nanoseconds, as `tessera-sim calibrate` measured them.")?;
        let mut costs = *self;
        let mut fields = costs.fields().into_iter();
        fields.try_for_each(|(name, meaning, ns)| writeln!(f, "\n# {meaning}\n{name} = {ns:.1}"))
    }
}
