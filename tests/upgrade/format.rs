//! The test plays the old process, with the bytes of format 1 as `docs/upgrade.md` gives them.
//! They may never change: every later release must take over from this one.

use std::io::{IoSlice, Read};
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};

use crate::support::{Client, PATIENCE, Server, eventually, tesserad};

/// One item is announced. Its clocks are of no known boot, and the next cas id is 1000.
const HEADER: &[u8] = include_bytes!("format-1.header");
/// `key` is `value`, with flags 7, cas id 99 and no expiry. No wanted key has been dealt with.
const ITEMS: &[u8] = include_bytes!("format-1.items");

fn send(channel: &UnixStream, kind: u8, body: &[u8], file: Option<RawFd>) {
    let message = [&[kind][..], &(body.len() as u32).to_le_bytes(), body].concat();
    let files = file.as_ref().map(|file| ControlMessage::ScmRights(std::slice::from_ref(file)));
    let parts = [IoSlice::new(&message)];
    sendmsg::<()>(channel.as_raw_fd(), &parts, files.as_slice(), MsgFlags::empty(), None).unwrap();
}

fn receive(mut channel: &UnixStream) -> (char, String) {
    let (mut head, mut body) = ([0; 5], String::new());
    channel.set_read_timeout(Some(PATIENCE)).unwrap();
    channel.read_exact(&mut head).unwrap();
    let [kind, length @ ..] = head;
    channel.take(u32::from_le_bytes(length).into()).read_to_string(&mut body).unwrap();
    (kind.into(), body)
}

fn offer(formats: [u32; 2], timeout_ms: u32) -> (Server, UnixStream) {
    let ((control, theirs), mut command) = (UnixStream::pair().unwrap(), tesserad(""));
    command.env("TESSERA_UPGRADE", "1").stdin(OwnedFd::from(theirs));
    send(
        &control,
        b'O',
        &[formats[0], formats[1], timeout_ms].map(u32::to_le_bytes).concat(),
        None,
    );
    (Server::launch(command), control)
}

#[test]
fn format_1_is_taken_over() {
    let ((_server, control), (items, their_items)) =
        (offer([1, 2], 60_000), UnixStream::pair().unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut client = Client::connect(listener.local_addr().unwrap());
    let (accepted, _): (TcpStream, _) = listener.accept().unwrap();
    send(&control, b'L', &[0], Some(listener.as_raw_fd()));
    send(&control, b'I', &[], Some(their_items.as_raw_fd()));
    assert_eq!(receive(&control).0, 'R');
    send(&control, b'H', HEADER, None);
    // It stands within the keys of a `gets`.
    let name = format!("tcp:{}", listener.local_addr().unwrap());
    let state = [&[0, 1, 5][..], &[0; 8], &[name.len() as u8, 0], name.as_bytes(), b" ke"].concat();
    send(&control, b'C', &state, Some(accepted.as_raw_fd()));
    send(&control, b'E', &[], None);
    assert_eq!(receive(&items).0, 'W');
    send(&items, b'Z', ITEMS, None);
    assert_eq!(receive(&control).0, 'D');
    assert_eq!(
        [client.ask("y"), client.line(), client.line()],
        ["VALUE key 7 5 99", "value", "END"]
    );
    assert!(client.ask("ms other 0 c\r\n")[4..].parse::<u64>().unwrap() >= 1000);
}

#[test]
fn a_later_format_is_refused() {
    for (formats, cause) in [([2, 1], "upgrade format 2"), ([1, 3], "restart format 3")] {
        let (_server, control) = offer(formats, 60_000);
        let (kind, why) = receive(&control);
        assert!(kind == 'N' && why.contains(cause), "{why}");
    }
}

#[test]
fn nonsense_in_place_of_the_items_leaves_misses() {
    let ((_server, control), (items, their_items)) =
        (offer([1, 2], 60_000), UnixStream::pair().unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    send(&control, b'L', &[0], Some(listener.as_raw_fd()));
    send(&control, b'I', &[], Some(their_items.as_raw_fd()));
    send(&control, b'H', HEADER, None);
    let mut client = Client::connect(listener.local_addr().unwrap());
    client.send("get key\r\n");
    eventually("the get waits", || {
        Client::connect(listener.local_addr().unwrap()).stat("", "warm_fetches") == 1
    });
    send(&items, b'A', &ITEMS[1..], None);
    assert_eq!((client.value(), client.stats("")["warm_state"].as_str()), (None, "failed"));
}
