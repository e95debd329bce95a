//! The settings of the `[[namespace]]` tables.

use tessera_host::Failure;
use tessera_reactor::Namespace;

use super::{Config, Origin, Size};

/// Begins a table, so these add up. A reserve belongs to the latest.
pub const NAMESPACE_PREFIX: &str = "namespace.prefix";
/// Each takes a few counters in every partition, and a series for each metric.
pub const MAX_NAMESPACES: usize = 256;

#[derive(Clone)]
pub struct NamespaceTable {
    pub prefix: String,
    pub reserve: Size,
    /// Of the prefix.
    pub origin: Option<Origin>,
}

impl Config {
    /// Refuses tables that clash with each other, or with a cache of `memory`.
    pub fn check_namespaces(&self, memory: Size) -> Result<(), Failure> {
        let mut reserved_bytes = 0;
        for (place, NamespaceTable { prefix, reserve, origin }) in
            self.namespaces.iter().enumerate()
        {
            reserved_bytes += reserve.0;
            let problem = if self.namespaces[..place].iter().any(|other| other.prefix == *prefix) {
                "is given twice; keep one of its tables".into()
            } else if place == MAX_NAMESPACES {
                format!("is one too many; there can be {MAX_NAMESPACES}")
            } else if reserved_bytes > memory.0 / 2 {
                format!(
                    "brings the reserves to {}, which is over half of the {memory} of memory; \
                     lower namespace.reserve or raise memory.limit",
                    Size(reserved_bytes)
                )
            } else {
                continue;
            };
            let origin = origin.as_ref().expect("each table was given somewhere");
            return Err(origin.failure(format_args!("the namespace {prefix:?} {problem}")));
        }
        Ok(())
    }

    pub fn store_namespaces(&self) -> Vec<Namespace> {
        let convert = |table: &NamespaceTable| Namespace {
            prefix: table.prefix.as_bytes().into(),
            reserve_bytes: table.reserve.0,
        };
        self.namespaces.iter().map(convert).collect()
    }
}
