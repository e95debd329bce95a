//! The keys of a `[[namespace]]` table.

use tessera_protocol::MAX_KEY_BYTES;

use super::{Key, MIB};
use crate::config::{NAMESPACE_PREFIX, NamespaceTable, Size};

pub const KEYS: &[Key] = &[
    Key {
        name: NAMESPACE_PREFIX,
        allowed: "1 to 250 bytes of text without spaces or control characters, such as \"session:\"",
        set: |config, text| {
            let is_allowed = (1..=MAX_KEY_BYTES).contains(&text.len())
                && !text.contains(|letter: char| letter == ' ' || letter.is_control());
            let table = NamespaceTable { prefix: text.into(), reserve: Size(0), origin: None };
            is_allowed.then(|| config.namespaces.push(table))
        },
        show: |config| config.namespaces.iter().map(|one| one.prefix.as_str().into()).collect(),
    },
    Key {
        name: "namespace.reserve",
        allowed: "0 to half of memory.limit, as a number of MiB or with a unit, such as \"8 MiB\"",
        set: |config, text| {
            config.namespaces.last_mut()?.reserve = Size::parse(text, MIB, 0..=16 << 40)?;
            Some(())
        },
        show: |config| config.namespaces.iter().map(|one| one.reserve.to_string().into()).collect(),
    },
];
