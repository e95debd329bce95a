//! What the screen and the reports look like.

use std::time::{Duration, Instant};

use insta::assert_snapshot;
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::KeyCode;
use tessera_top::model::Server;
use tessera_top::report;
use tessera_top::screen::View;

use crate::fixtures::{hostile, memcached, now, server, tessera, unread};

fn screen(servers: &[&Server], keys: &str, (width, height): (u16, u16), now: Instant) -> String {
    let mut view = View::default();
    for key in keys.chars() {
        view.press(if key == '\t' { KeyCode::Tab } else { KeyCode::Char(key) }, servers.len());
    }
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| view.draw(frame, servers, now)).unwrap();
    terminal.backend().to_string()
}

fn pages(server: &Server, keys: &[&str], size: (u16, u16), now: Instant) -> String {
    keys.iter().map(|keys| screen(&[server], keys, size, now)).collect()
}

#[test]
fn screens_of_tessera() {
    let now = now();
    let server = server("cache-1", tessera, now);
    assert_snapshot!("overview", screen(&[&server], "", (120, 36), now));
    assert_snapshot!("pages", pages(&server, &["2", "3", "4", "5", "6"], (100, 20), now));
    let sizes = [(80, 24), (50, 20), (20, 6), (5, 2), (1, 1)];
    assert_snapshot!(
        "small",
        String::from_iter(sizes.map(|size| screen(&[&server], "", size, now)))
    );
}

#[test]
fn the_walks_say_how_old_they_are() {
    let now = now();
    let mut server = server("cache-1", tessera, now);
    [server.prefixes_at, server.big_keys_at] =
        [22, 7].map(|seconds| Some(now - Duration::from_secs(seconds)));
    let screens = pages(&server, &["2", "3", "4", "5", "6"], (80, 24), now);
    assert!(screens.contains("As of 22s ago. Estimated") && screens.contains("As of 7s ago."));
}

#[test]
fn screen_of_memcached() {
    let now = now();
    assert_snapshot!("memcached", screen(&[&server("old", memcached, now)], "", (100, 24), now));
}

#[test]
fn screen_of_a_stalled_server_among_others() {
    let now = now();
    let (good, stalled) =
        (server("a", tessera, now), server("b", memcached, now - Duration::from_secs(9)));
    let mut down = unread("c");
    down.record_failure("Connection refused".into());
    assert_snapshot!("stalled", screen(&[&good, &stalled, &down], "\t", (110, 24), now));
}

#[test]
fn hostile_replies_stay_text() {
    let now = now();
    let servers = [server("evil", hostile, now)];
    let screens = pages(&servers[0], &["1", "3", "5"], (100, 20), now);
    let (text, json) = (report::text(&servers), report::json(&servers));
    assert!(!screens.contains(|one: char| one.is_control() && one != '\n'));
    assert!(text.bytes().chain(json.bytes()).all(|byte| matches!(byte, b'\n' | b' '..=b'~')));
    let json: serde_json::Value = serde_json::from_str(&json).unwrap();
    assert_eq!(json["servers"][0]["big_keys"][2]["key"], "\"},\\%0D%0AEND");
    assert_snapshot!("hostile", screens + &text);
}

#[test]
fn every_page_fills_every_size() {
    let now = now();
    let all = [server("a", tessera, now), server("b", hostile, now), unread("c")];
    for keys in ["1", "2", "3", "4", "5jjjjjjjj", "6", "\t1", "\t3", "\t\t1"] {
        for width in [1, 2, 4, 5, 9, 30, 76, 300] {
            for height in [1, 2, 3, 7, 12, 90] {
                let screen = screen(&all.each_ref(), keys, (width, height), now);
                assert_eq!(
                    screen.lines().count(),
                    usize::from(height),
                    "{keys:?} at {width}x{height}"
                );
            }
        }
    }
}

#[test]
fn scrolling_stops_at_the_last_row() {
    let now = now();
    let server = server("evil", hostile, now);
    let [top, end] = ["4", "4jjjjjjjjj"].map(|keys| screen(&[&server], keys, (80, 7), now));
    assert!(top.contains("3 more") && !top.contains("%25zz"), "{top}");
    assert!(!end.contains("more") && end.contains("%25zz") && end.contains("%FF"), "{end}");
}

fn pool() -> [Server; 3] {
    let mut down = unread("down=cache-3");
    down.record_failure("Connection refused".into());
    [server("cache-1", tessera, now()), server("cache-2", memcached, now()), down]
}

#[test]
fn reports() {
    assert_snapshot!("text", report::text(&pool()));
    assert_snapshot!("json", report::json(&pool()));
}

#[test]
fn the_manual_names_every_field_of_the_json() {
    let (manual, json) = (include_str!("../../../../docs/top.md"), report::json(&pool()));
    let names = json.lines().filter_map(|line| line.trim().strip_prefix('"')?.split_once("\":"));
    let missing = Vec::from_iter(names.filter(|(name, _)| !manual.contains(&format!("`{name}`"))));
    assert_eq!(missing, []);
}
