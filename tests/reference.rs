//! `docs/stats.md` lists exactly the `stats` fields and the metrics that a real server has.

mod support;

use std::collections::BTreeSet;
use std::io::Read;

use support::{Client, Server, eventually};

const PAGE: &str = include_str!("../docs/stats.md");
/// Everything that adds a field, or may come to.
const ALL_FEATURES: &str = "-Z -o ssl_session_cache,track_sizes -D : -t 2 \
    --set metrics.listen=127.0.0.1:0 --set partition.hot_keys=true --set cores.elastic=true \
    --set flash.churn=true --set namespace.prefix=user:";
const KEY: &str = "user:1";

type Names = BTreeSet<String>;

/// The rows of the tables under a `##` heading, each as its cells.
fn rows(heading: &str) -> impl Iterator<Item = Vec<&'static str>> {
    let section = PAGE.split("\n## ").find(|section| section.lines().next() == Some(heading));
    let lines = section.unwrap_or_else(|| panic!("docs/stats.md has no section {heading}")).lines();
    lines
        .filter(|line| line.starts_with("| `"))
        .map(|row| row.split('|').skip(1).map(str::trim).collect())
}

/// Gives a line for each way in which a section and the server differ.
fn differences(heading: &str, served: &Names) -> Vec<String> {
    let (mut listed, mut problems) = (Names::new(), Vec::new());
    for cells in rows(heading) {
        let name = cells[0].trim_matches('`');
        if !listed.insert(name.into()) {
            problems.push(format!("{heading}: the page lists {name} twice"));
        }
        if !cells[1].ends_with('.') {
            problems.push(format!("{heading}: the page has no sentence about {name}"));
        }
    }
    let missing =
        served.difference(&listed).map(|name| format!("{heading}: the page lacks {name}"));
    let surplus =
        listed.difference(served).map(|name| format!("{heading}: the server lacks {name}"));
    problems.into_iter().chain(missing).chain(surplus).collect()
}

fn assert_none(problems: Vec<String>) {
    assert!(problems.is_empty(), "docs/stats.md is out of date:\n{}", problems.join("\n"));
}

/// The page writes `N` for the number of a size class, reactor, connection or rank, or for a size.
fn with_placeholder(name: &str) -> String {
    let is_digit = |letter: char| letter.is_ascii_digit();
    let start = ["items:", "reactor"].into_iter().find(|start| name.starts_with(start));
    let (start, rest) = name.split_at(start.map_or(0, str::len));
    if rest.starts_with(is_digit) {
        format!("{start}N{}", rest.trim_start_matches(is_digit))
    } else {
        name.into()
    }
}

/// A client of a server that has an item, so that the fields of a size class appear.
fn client_with_item(server: &Server) -> Client {
    let mut client = server.connect();
    assert_eq!(client.set(KEY, b"value"), "STORED");
    client
}

#[test]
fn the_page_lists_every_stats_field() {
    // Some fields appear only while a feature is off.
    let servers = [Server::start_tunnelled(ALL_FEATURES), Server::start("")];
    let mut clients = servers.each_ref().map(client_with_item);
    let mut problems = Vec::new();
    let memcacheds = ["", "settings", "items", "slabs", "sizes", "conns", "extstore"];
    for group in memcacheds.into_iter().chain(["reactors", "bigkeys", "namespaces", "sizing"]) {
        let fields = clients.iter_mut().flat_map(|client| client.stats(group).into_keys());
        let heading = format!("`{}`", format!("stats {group}").trim());
        problems
            .extend(differences(&heading, &fields.map(|name| with_placeholder(&name)).collect()));
    }
    assert_none(problems);
}

#[test]
fn the_page_lists_every_field_of_a_hot_key() {
    let server = Server::start("-t 2");
    let (mut client, mut fields) = (client_with_item(&server), Names::new());
    eventually("the key is hot", || {
        client.send(format!("get {KEY}\r\n").repeat(500));
        (0..500).for_each(|_| assert!(client.value().is_some()));
        fields = client.stats("hotkeys").keys().map(|name| with_placeholder(name)).collect();
        !fields.is_empty()
    });
    assert_none(differences("`stats hotkeys`", &fields));
}

#[test]
fn the_page_lists_every_field_of_a_prefix() {
    let server = Server::start("-D :");
    let line = client_with_item(&server).ask("stats detail dump");
    // Names and values alternate, as in `PREFIX user get 0`.
    let fields = line.split(' ').step_by(2).map(String::from).collect();
    assert_none(differences("`stats detail dump`", &fields));
}

#[test]
fn the_page_lists_every_metric_with_its_type_and_labels() {
    // Only a server without flash estimates other sizes.
    let servers =
        [Server::start_tunnelled(ALL_FEATURES), Server::start("--set metrics.listen=127.0.0.1:0")];
    let page = servers.map(scrape).concat();
    let families = page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '));
    let (mut served, mut problems) = (Names::new(), Vec::new());
    for (family, kind) in families {
        let samples = page.lines().filter_map(|line| Some(line.rsplit_once(' ')?.0));
        let labelled = samples.filter(|sample| sample.starts_with(&format!("{family}{{")));
        let mut names = Names::from_iter(labelled.map(without_varying_values));
        if names.is_empty() {
            names.insert(family.into());
        }
        let listed =
            rows("Prometheus metrics").filter(|row| names.contains(row[0].trim_matches('`')));
        let mistyped = listed.filter(|row| row[2] != kind);
        problems.extend(mistyped.map(|row| format!("{} is a {kind}, not a {}", row[0], row[2])));
        served.extend(names);
    }
    problems.extend(differences("Prometheus metrics", &served));
    assert_none(problems);
}

fn scrape(mut server: Server) -> String {
    let address = server.await_log("metrics at http://").replace("/metrics", "").parse().unwrap();
    let mut page = String::new();
    // A scrape leaves out the cache's figures if a reactor is slow to answer.
    eventually("a scrape is complete", || {
        let mut client = Client::connect(address);
        client.send("GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n");
        page.clear();
        client.0.read_to_string(&mut page).unwrap();
        page.contains("\ntessera_items ")
    });
    page
}

/// Values such as `command="get"` have a row each. Reactors, prefixes and the version do not.
fn without_varying_values(sample: &str) -> String {
    match sample.split_once('=') {
        Some((start, _))
            if ["{reactor", "{prefix", "{version"].iter().any(|end| start.ends_with(end)) =>
        {
            format!("{start}}}")
        }
        _ => sample.into(),
    }
}
