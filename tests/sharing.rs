//! The sharing modes and `stats hotkeys`, as an operator sees them.

mod support;

use support::{Server, eventually};

#[test]
fn only_requests_for_another_group_are_forwarded() {
    for (mode, groups) in [("nothing", 4), ("something", 2), ("everything", 1)] {
        let flags = format!("-t 4 --set partition.mode=shared-{mode} --set partition.group=2");
        let mut server = Server::start(&format!("{flags} --set steering.mode=eventfd"));
        if groups != 2 {
            server.await_log("partition.group has no effect");
        }
        let mut client = server.connect();
        assert_eq!(client.stats("settings")["partition_mode"], format!("shared-{mode}"));
        let sets = (0..1000).map(|key| format!("set {key} 0 0 1 noreply\r\nv\r\n"));
        client.send(sets.collect::<String>());
        let [group, executed, forwarded] =
            ["group", "executed", "forwarded"].map(|name| client.by_reactor(name));
        assert_eq!(group, Vec::from_iter((0..4).map(|reactor| reactor * groups / 4)));
        let elsewhere = (0..4).filter(|&reactor| group[reactor] != 0).map(|one| executed[one]);
        assert_eq!(forwarded, [elsewhere.sum(), 0, 0, 0], "{mode}");
        assert_eq!(executed[0] + forwarded[0], 1000, "{mode}");
        assert!((executed[0] - 1000 / groups).abs() < 120, "{mode}: {executed:?}");
    }
}

#[test]
fn hot_keys_are_listed_as_text_unless_that_is_off() {
    let server = Server::start("-t 2");
    let mut client = server.connect();
    assert!(client.stats("hotkeys").is_empty());
    // The key is "a b\r\n".
    assert_eq!(client.ask("ms YSBiDQo= 1 b\r\nv"), "HD");
    eventually("the key is copied", || {
        client.send("mg YSBiDQo= b\r\n".repeat(1000));
        (0..1000).for_each(|_| assert_eq!(client.line(), "HD"));
        client.stats("hotkeys").get("1:copies").is_some_and(|copies| copies == "1")
    });
    assert_eq!(client.stats("hotkeys")["1:key"], "a%20b%0D%0A");
    for (flags, why) in
        [("-X", "not allowed"), ("--set partition.hot_keys=false", "partition.hot_keys")]
    {
        let reply = Server::start(flags).connect().ask("stats hotkeys");
        assert!(reply.starts_with("CLIENT_ERROR") && reply.ends_with(why), "{reply}");
    }
}
