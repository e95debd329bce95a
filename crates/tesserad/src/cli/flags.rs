//! memcached's flags.

pub struct Flag {
    pub short: char,
    pub long: &'static str,
    pub takes: Takes,
    pub help: &'static str,
}

#[derive(Clone, Copy)]
pub enum Takes {
    /// A value for this key, and its name in the help.
    Value(&'static str, &'static str),
    /// The same for a number above zero.
    Positive(&'static str, &'static str),
    /// Values that add up to a list.
    Values(&'static str, &'static str),
    /// Nothing, and sets the key to this.
    Nothing(&'static str, &'static str),
    /// Nothing, and sets the key to the number of times that it is given.
    Count(&'static str),
    /// A value that is only checked: its name in the help, a number that it must exceed, and why
    /// it has no effect.
    Ignored(&'static str, Option<f64>, &'static str),
}

use Takes::{Count, Ignored, Nothing, Positive, Value, Values};

pub const NO_SLABS: &str = "there are no slab classes";

const fn flag(short: char, long: &'static str, takes: Takes, help: &'static str) -> Flag {
    Flag { short, long, takes, help }
}

#[rustfmt::skip]
pub const FLAGS: &[Flag] = &[
    flag('p', "port", Value("network.port", "PORT"),
        "TCP port; 0 is none and -1 any free one [default: 11211]"),
    flag('U', "udp-port", Value("network.udp_port", "PORT"),
        "UDP port; without -p it is the TCP port too [default: 0, none]"),
    flag('l', "listen", Values("network.listen", "ADDRESSES"),
        "Comma-separated [notls:|btls:|mtls:][proto[ascii|binary]:]HOST[:PORT] [default: all]"),
    flag('s', "unix-socket", Value("network.unix_socket", "FILE"),
        "Listen on a unix socket, and not on TCP or UDP"),
    flag('a', "unix-mask", Value("network.unix_mask", "MODE"),
        "Permissions of the unix socket, in octal [default: 700]"),
    flag('B', "protocol", Value("network.protocol", "NAME"),
        "auto, ascii or binary [default: auto]"),
    flag('c', "conn-limit", Value("network.max_connections", "N"),
        "Most clients at once [default: 1024]"),
    flag('b', "listen-backlog", Value("network.backlog", "N"),
        "Connections that may wait to be accepted [default: 1024]"),
    flag('t', "threads", Value("reactors.count", "N"),
        "Reactors, or \"all\" for one per CPU [default: by CPUs and memory, at most 8]"),
    flag('N', "napi-ids", Positive("scheduler.napi_ids", "N"),
        "Pair this many receive queues with reactors, and serve each connection on its queue's"),
    flag('m', "memory-limit", Value("memory.limit", "SIZE"),
        "Memory for items and index, in MiB or with a unit [default: 64]"),
    flag('I', "max-item-size", Value("memory.max_item_size", "SIZE"),
        "Largest item, in bytes or with a unit [default: 1m]"),
    flag('M', "disable-evictions", Nothing("memory.evictions", "false"),
        "When memory is full, refuse writes and evict nothing"),
    flag('L', "enable-largepages", Nothing("memory.preallocate", "true"),
        "Take all memory at the start"),
    flag('k', "lock-memory", Nothing("memory.lock", "true"),
        "Keep memory from being swapped out"),
    flag('e', "memory-file", Value("memory.file", "FILE"),
        "Save the cache there on SIGTERM or SIGUSR1, and load it at the next start"),
    flag('C', "disable-cas", Nothing("commands.cas", "false"),
        "Show every cas id as 0"),
    flag('F', "disable-flush-all", Nothing("commands.flush_all", "false"),
        "Refuse flush_all"),
    flag('X', "disable-dumping", Nothing("commands.dumps", "false"),
        "Refuse the commands that list keys"),
    flag('W', "disable-watch", Nothing("commands.watch", "false"),
        "Refuse watch"),
    flag('A', "enable-shutdown", Nothing("commands.shutdown", "true"),
        "Allow the shutdown command"),
    flag('D', "prefix-delimiter", Value("stats.prefix_delimiter", "CHAR"),
        "Count requests by the part of the key before this character"),
    flag('Y', "auth-file", Value("auth.file", "FILE"),
        "Require a text login, from a file of user:password lines"),
    flag('S', "enable-sasl", Nothing("auth.sasl", "true"),
        "Require a SASL PLAIN login, from the file that MEMCACHED_SASL_PWDB names"),
    flag('Z', "enable-ssl", Nothing("tls.enabled", "true"),
        "Use TLS, with -o ssl_chain_cert=FILE,ssl_key=FILE"),
    flag('u', "user", Value("process.user", "USER"),
        "User to run as; root must give it, and others have it ignored"),
    flag('d', "daemon", Nothing("process.daemon", "true"),
        "Go into the background once the server is up"),
    flag('P', "pidfile", Value("process.pid_file", "FILE"),
        "Write the process id to this file"),
    flag('r', "enable-coredumps", Nothing("process.core_dumps", "true"),
        "Allow core dumps"),
    flag('v', "verbose", Count("log.verbosity"),
        "Also log clients that are turned away; twice, each connection"),
    flag('f', "slab-growth-factor", Ignored("FACTOR", Some(1.0), NO_SLABS), "Has no effect"),
    flag('n', "slab-min-size", Ignored("BYTES", Some(0.0), NO_SLABS), "Has no effect"),
    flag('R', "max-reqs-per-event",
        Ignored("N", Some(0.0), "each connection gets up to 256 requests a turn"), "Has no effect"),
];
