//! memcached's `-o` options.

use super::flags::NO_SLABS;

#[derive(Clone)]
pub enum Effect {
    /// Keys and their values.
    Sets(Vec<(&'static str, String)>),
    Ignored {
        option: String,
        why: &'static str,
    },
    /// Adds to the files that earlier options have named.
    FlashFile(String),
    /// Has no effect either, but `stats settings` shows it.
    TlsBufferSize {
        kibibytes: usize,
    },
}

/// The value of one `-o`: options with commas between.
pub fn parse(list: &str) -> Result<Vec<Effect>, String> {
    list.split(',').map(str::trim).filter(|option| !option.is_empty()).map(effect).collect()
}

fn effect(option: &str) -> Result<Effect, String> {
    let (name, value) =
        option.split_once('=').map_or((option, None), |(name, value)| (name, Some(value)));
    let value = || {
        value
            .filter(|value| !value.is_empty())
            .ok_or_else(|| format!("{name} needs a value, as in {name}=VALUE"))
    };
    let set = |key, text: &str| Ok(Effect::Sets(vec![(key, text.into())]));
    let ignore = |why| Ok(Effect::Ignored { option: name.into(), why });
    let refuse = |why| Err(format!("{name} is not supported: {why}"));
    match name {
        "idle_timeout" => set("network.idle_timeout", value()?),
        "maxconns_fast" => set("network.reject_surplus", "true"),
        "no_maxconns_fast" => set("network.reject_surplus", "false"),
        "track_sizes" => set("stats.sizes", "true"),
        "watcher_logbuf_size" => set("stats.watcher_buffer", value()?),
        "lru_crawler" => set("commands.crawler", "true"),
        "no_lru_crawler" => set("commands.crawler", "false"),
        "no_modern" => {
            let keys = ["network.reject_surplus", "commands.crawler"];
            Ok(Effect::Sets(keys.map(|key| (key, "false".into())).into()))
        }
        "ssl_chain_cert" => set("tls.chain_cert", value()?),
        "ssl_key" => set("tls.key", value()?),
        "ssl_keyformat" => set("tls.key_format", value()?),
        "ssl_ca_cert" => set("tls.ca_cert", value()?),
        "ssl_verify_mode" => set("tls.client_certs", value()?),
        "ssl_min_version" => set("tls.min_version", value()?),
        "ssl_ciphers" => set("tls.ciphers", value()?),
        "ssl_session_cache" => set("tls.session_cache", "true"),
        "ssl_wbuf_size" => match value()?.parse::<u16>() {
            Ok(kibibytes) => Ok(Effect::TlsBufferSize { kibibytes: kibibytes.into() }),
            Err(_) => Err(format!("{name} takes a number of KiB")),
        },
        "ssl_kernel_tls" => ignore("the server does its own encryption"),

        "hashpower" | "no_hashexpand" | "hash_algorithm" => {
            ignore("the index has its own hash, and grows a block at a time")
        }
        "lru_maintainer" | "no_lru_maintainer" | "hot_lru_pct" | "warm_lru_pct"
        | "hot_max_factor" | "warm_max_factor" | "temporary_ttl" | "tail_repair_time" => {
            ignore("eviction is not by LRU")
        }
        "lru_crawler_sleep" | "lru_crawler_tocrawl" => {
            ignore("expired items are found without crawling")
        }
        "slab_reassign"
        | "no_slab_reassign"
        | "slab_automove"
        | "no_slab_automove"
        | "slab_automove_ratio"
        | "slab_automove_window"
        | "slab_automove_freeratio"
        | "slab_sizes"
        | "slab_chunk_max"
        | "no_chunked_items" => ignore(NO_SLABS),
        "read_buf_mem_limit" | "resp_obj_mem_limit" | "worker_logbuf_size" => {
            ignore("buffers have bounds of their own")
        }
        "modern" | "no_drop_privileges" | "inline_ascii_resp" | "no_inline_ascii_resp" => {
            ignore("it changes nothing from the default")
        }
        "sock_cookie_id" => ignore("sockets are not marked"),

        "drop_privileges" => {
            refuse("there is no seccomp sandbox; have the service manager provide one")
        }
        "ext_path" => Ok(Effect::FlashFile(value()?.into())),
        "ext_item_size" => set("flash.item_size", value()?),
        "ext_item_age" => set("flash.item_age", value()?),
        "ext_max_frag" => set("flash.compact_below", value()?),
        "ext_recache_rate" => match value()?.parse::<u32>() {
            Ok(rate) => set("flash.recache", if rate > 0 { "true" } else { "false" }),
            Err(_) => Err(format!("{name} takes a number, where 0 is never")),
        },
        "ext_page_size" | "ext_wbuf_size" => {
            ignore("segments and buffers are sized from the files, -m and -I")
        }
        "ext_threads" | "ext_io_depth" => ignore("each reactor has many reads under way at once"),
        "ext_low_ttl" | "ext_compact_under" | "ext_drop_under" | "ext_drop_unread"
        | "ext_max_sleep" => ignore("flash is written and compacted as memory is needed"),
        _ if name.starts_with("proxy_") => {
            refuse("there is no proxy; put twemproxy or mcrouter in front")
        }
        _ => Err(format!("{name:?} is not one of memcached's options")),
    }
}
