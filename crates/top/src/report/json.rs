//! The report for scripts. Its names are a promise to users, and `docs/top.md` lists them.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::model::{
    BigKey, Flash, HotKey, Namespaces, Prefixes, Rates, Reactor, Section, Server, Sizing, Summary,
};

#[derive(Serialize)]
struct Report<'a> {
    servers: Vec<Entry<'a>>,
}

#[derive(Serialize)]
struct Entry<'a> {
    name: &'a str,
    address: &'a str,
    error: Option<&'a str>,
    summary: Option<&'a Summary>,
    rates: Option<Rates>,
    prefixes: Option<&'a Prefixes>,
    sizing: Option<&'a Sizing>,
    hot_keys: Option<&'a Vec<HotKey>>,
    hot_keys_by_bytes: Option<&'a Vec<HotKey>>,
    big_keys: Option<&'a Vec<BigKey>>,
    namespaces: Option<&'a Namespaces>,
    reactors: Option<&'a Vec<Reactor>>,
    flash: Option<&'a Flash>,
    unavailable: Reasons,
}

/// Why sections are null, by their names.
#[derive(Default, Serialize)]
struct Reasons(BTreeMap<&'static str, String>);

impl Reasons {
    fn take<'a, T>(&mut self, name: &'static str, section: &'a Section<T>) -> Option<&'a T> {
        section.as_ref().map_err(|absent| self.0.insert(name, absent.to_string())).ok()
    }
}

pub fn json(servers: &[Server]) -> String {
    let report = Report { servers: servers.iter().map(entry).collect() };
    serde_json::to_string_pretty(&report).expect("all the keys of maps are strings") + "\n"
}

fn entry(server: &Server) -> Entry<'_> {
    let mut reasons = Reasons::default();
    Entry {
        name: &server.name,
        address: &server.address,
        error: server.error.as_deref(),
        summary: server.summary.as_ref(),
        rates: server.rates,
        prefixes: reasons.take("prefixes", &server.prefixes),
        sizing: reasons.take("sizing", &server.sizing),
        hot_keys: reasons.take("hot_keys", &server.hot_keys),
        hot_keys_by_bytes: reasons.take("hot_keys_by_bytes", &server.hot_keys_by_bytes),
        big_keys: reasons.take("big_keys", &server.big_keys),
        namespaces: reasons.take("namespaces", &server.namespaces),
        reactors: reasons.take("reactors", &server.reactors),
        flash: server.flash.as_ref(),
        unavailable: if server.error.is_some() { Reasons::default() } else { reasons },
    }
}
