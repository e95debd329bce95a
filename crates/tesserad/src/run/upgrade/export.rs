//! The old process gives its items up as its successor asks for them.

use std::io;

use tessera_restart::Exporter;

use super::channel::Channel;
use super::messages;

/// Enough to share the cost of a message, and little for a wanted key to wait behind.
const OLDEST_BYTES: usize = 96 << 10;
/// Further wanted keys have to be asked for again.
const MAX_WANTED_BYTES: usize = 1 << 20;

/// Each answer has the wanted items, then some of the oldest, then how many keys it has dealt with.
pub fn serve(mut exporter: Exporter, channel: Channel) -> io::Result<()> {
    let (mut answer, mut has_more) = (Vec::new(), true);
    while has_more {
        let (question, mut keys) = (channel.receive()?, 0u32);
        answer.clear();
        for key in messages::read_keys(&question.body) {
            exporter.take(key, &mut answer);
            keys += 1;
            if answer.len() >= MAX_WANTED_BYTES {
                break;
            }
        }
        has_more = exporter.take_oldest(answer.len() + OLDEST_BYTES, &mut answer);
        answer.extend(keys.to_le_bytes());
        channel.send(if has_more { messages::ITEMS } else { messages::LAST_ITEMS }, &answer)?;
    }
    // The successor asks ahead, and its questions must not fail.
    while channel.receive().is_ok() {}
    Ok(())
}
