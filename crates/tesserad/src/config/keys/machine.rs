//! How the server uses the machine.

use tessera_host::Cpus;
use tessera_reactor::{Eviction, PartitionMode, Policy, SteeringMode};

use super::{KIB, Key, MIB, integer, one, one_of, or_auto, switch, text};
use crate::config::values::{BACKENDS, Group, ReactorCount, Size};
use crate::config::values::{auto_or, choice, name_of, number};

pub const KEYS: &[Key] = &[
    Key {
        name: "memory.limit",
        allowed: "1 MiB to 16 TiB, as a number of MiB or with a unit, such as 512MB or \"1 GiB\"",
        set: |config, text| Size::parse(text, MIB, MIB..=16 << 40).map(|size| config.memory = size),
        show: |config| one(config.memory.to_string()),
    },
    Key {
        name: "memory.max_item_size",
        allowed: "1 KiB to 1 GiB, as a number of bytes or with a unit, such as 512k or \"2 MiB\"",
        set: |config, text| Size::parse(text, 1, KIB..=1 << 30).map(|size| config.max_item = size),
        show: |config| one(config.max_item.to_string()),
    },
    switch!("memory.evictions", evictions),
    one_of!("memory.eviction", eviction, Eviction::NAMED, "balanced, frequency"),
    switch!("memory.sizing", sizing),
    switch!("memory.preallocate", features.preallocate),
    switch!("memory.lock", locks_memory),
    text!("memory.file", restart_file, "the path of a file, or \"\" for none"),
    Key {
        name: "io.backend",
        allowed: "auto, io-uring, tokio-uring, epoll",
        set: |config, text| {
            auto_or(text, |text| choice(text, BACKENDS)).map(|backend| config.backend = backend)
        },
        show: |config| or_auto(config.backend.map(|backend| backend.to_string())),
    },
    Key {
        name: "reactors.count",
        allowed: "auto, all, or 1 to 512",
        set: |config, text| auto_or(text, ReactorCount::parse).map(|count| config.reactors = count),
        show: |config| match config.reactors {
            Some(ReactorCount::Exactly(count)) => one(count as i64),
            Some(ReactorCount::OnePerCpu) => one("all"),
            None => one("auto"),
        },
    },
    Key {
        name: "reactors.cpus",
        allowed: "auto, or a list of CPU numbers below 1024, such as \"2-7,10\"",
        set: |config, text| auto_or(text, Cpus::parse).map(|cpus| config.cpus = cpus),
        show: |config| or_auto(config.cpus.as_ref().map(Cpus::to_string)),
    },
    Key {
        name: "reactors.pin",
        allowed: "auto, true, false",
        set: |config, text| auto_or(text, |text| text.parse().ok()).map(|pin| config.pin = pin),
        show: |config| or_auto(config.pin),
    },
    switch!("reactors.sched_fifo", sched_fifo),
    one_of!(
        "partition.mode",
        partition_mode,
        PartitionMode::NAMED,
        "shared-nothing, shared-something, shared-everything"
    ),
    Key {
        name: "partition.count",
        allowed: "auto, or 1 to 16384",
        set: |config, text| {
            auto_or(text, |text| number(text, 1..=16384)).map(|count| config.partitions = count)
        },
        show: |config| or_auto(config.partitions.map(i64::from)),
    },
    Key {
        name: "partition.group",
        allowed: "numa, l3, or 1 to 512 reactors",
        set: |config, text| Group::parse(text).map(|group| config.group = group),
        show: |config| match config.group {
            Group::By(domain) => one(name_of(domain, Group::DOMAINS)),
            Group::Of(size) => one(i64::from(size)),
        },
    },
    switch!("partition.rebalance", rebalance),
    switch!("partition.hot_keys", hot_keys),
    switch!("partition.churn", churn),
    one_of!("steering.mode", steering, SteeringMode::NAMED, "adaptive, eventfd, busy-poll"),
    integer!("steering.spin_us", spin_us, 0..=1_000_000, "0 to 1000000"),
    integer!("steering.ring_slots", ring_slots, 1..=4096, "1 to 4096"),
    one_of!(
        "scheduler.policy",
        scheduler.policy,
        Policy::NAMED,
        "hybrid, queue-affinity, cpu-affinity, best-of-two"
    ),
    Key {
        name: "scheduler.stealing",
        allowed: "auto, true, false",
        set: |config, text| {
            auto_or(text, |text| text.parse().ok()).map(|is_on| config.scheduler.stealing = is_on)
        },
        show: |config| or_auto(config.scheduler.stealing),
    },
    Key {
        name: "scheduler.napi_ids",
        allowed: "a number of receive queues, or 0 to go by CPUs",
        set: |config, text| {
            let count = text.parse::<f64>().ok().filter(|&count| count >= 0.0);
            // -N takes any number above zero, and the cast saturates.
            count.map(|count| config.scheduler.napi_ids = count.ceil() as u16)
        },
        show: |config| one(i64::from(config.scheduler.napi_ids)),
    },
    integer!("scheduler.rtshare", scheduler.rtshare, 1..=100, "1 to 100, in percent"),
    integer!("scheduler.rtfreq", scheduler.rtfreq, 1..=100_000, "1 to 100000 turns a second"),
    switch!("scheduler.churn", scheduler.churn),
    text!("process.user", user, "the name of a user"),
    switch!("process.daemon", is_daemon),
    text!("process.pid_file", pid_file, "the path of a file, or \"\" for none"),
    switch!("process.core_dumps", core_dumps),
];
