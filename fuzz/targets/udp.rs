//! A datagram, and the datagrams of its reply.

#![no_main]

use std::sync::mpsc::{TryRecvError, channel};

libfuzzer_sys::fuzz_target!(|datagram: &[u8]| {
    let (mut server, (sender, replies)) = (tessera_fuzz::server(), channel());
    server.deliver(datagram, Box::new(move |reply| sender.send(reply).unwrap()));
    tessera_fuzz::check_serves(&mut server);
    let mut reply = match replies.try_recv() {
        Ok(reply) => reply,
        Err(cause) => return assert_eq!(cause, TryRecvError::Disconnected, "it is stuck"),
    };
    let mut all = Vec::new();
    reply.send_while(|one| {
        all.push(one.to_vec());
        true
    });
    for (sequence, one) in (0_u16..).zip(&all) {
        let header = [&datagram[..2], &sequence.to_be_bytes(), &(all.len() as u16).to_be_bytes()];
        assert!(one.starts_with(&header.concat()) && one.len() <= 1400);
    }
});
