//! What clients may do, and how they prove who they are.

use super::{KIB, Key, MIB, one, one_of, switch, text};
use crate::config::values::{ClientCerts, Size, choice, name_of};

const FILE: &str = "the path of a file, or \"\" for none";
// The numbers are those of memcached's options.
const KEY_FORMATS: &[(&str, bool)] = &[("pem", false), ("der", true), ("1", false), ("2", true)];
const CLIENT_CERTS: &[(&str, ClientCerts)] = &[
    ("none", ClientCerts::None),
    ("optional", ClientCerts::Optional),
    ("required", ClientCerts::Required),
    ("0", ClientCerts::None),
    ("1", ClientCerts::Optional),
    ("2", ClientCerts::Required),
    ("3", ClientCerts::Required),
];
const MINOR_VERSIONS: &[(&str, u8)] = &[("1.0", 0), ("1.1", 1), ("1.2", 2), ("1.3", 3)];

pub const KEYS: &[Key] = &[
    switch!("commands.cas", features.cas),
    switch!("commands.flush_all", features.flush_all),
    switch!("commands.dumps", features.dumps),
    switch!("commands.crawler", features.crawler),
    switch!("commands.watch", features.watch),
    switch!("commands.shutdown", features.shutdown),
    switch!("stats.sizes", features.stats_sizes),
    switch!("stats.detail", features.stats_detail),
    Key {
        name: "stats.prefix_delimiter",
        allowed: "one visible ASCII character",
        set: |config, text| match *text.as_bytes() {
            [byte] => byte.is_ascii_graphic().then(|| config.features.prefix_delimiter = byte),
            _ => None,
        },
        show: |config| one(char::from(config.features.prefix_delimiter).to_string()),
    },
    Key {
        name: "stats.watcher_buffer",
        allowed: "1 KiB to 64 MiB, as a number of KiB or with a unit",
        set: |config, text| {
            Size::parse(text, KIB, KIB..=64 * MIB)
                .map(|size| config.features.watcher_buffer_bytes = size.0)
        },
        show: |config| one(Size(config.features.watcher_buffer_bytes).to_string()),
    },
    text!("auth.file", auth_file, FILE),
    switch!("auth.sasl", sasl),
    text!("auth.sasl_file", sasl_file, FILE),
    switch!("tls.enabled", tls.enabled),
    text!("tls.chain_cert", tls.chain_cert, FILE),
    text!("tls.key", tls.key, FILE),
    one_of!("tls.key_format", tls.key_is_der, KEY_FORMATS, "pem (or 1), der (or 2)"),
    text!("tls.ca_cert", tls.ca_cert, FILE),
    one_of!(
        "tls.client_certs",
        tls.client_certs,
        CLIENT_CERTS,
        "none (or 0), optional (or 1), required (or 2 or 3)"
    ),
    Key {
        name: "tls.min_version",
        allowed: "\"1.2\" (or 2), \"1.3\" (or 3)",
        set: |config, text| {
            let version = text.strip_prefix("tlsv").unwrap_or(text);
            let minor =
                choice(version, MINOR_VERSIONS).or(choice(&format!("1.{version}"), MINOR_VERSIONS));
            minor.map(|minor| config.tls.min_minor_version = minor)
        },
        show: |config| one(name_of(config.tls.min_minor_version, MINOR_VERSIONS)),
    },
    text!(
        "tls.ciphers",
        tls.ciphers,
        "OpenSSL's names of TLS 1.2 suites with colons between, or \"\" for all"
    ),
    switch!("tls.session_cache", tls.session_cache),
];
