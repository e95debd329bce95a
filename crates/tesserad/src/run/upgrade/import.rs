//! The new process pulls the items from its predecessor.
//!
//! The predecessor forgets what it sends. So a wanted key that it lacks may be in an earlier
//! answer, and counts as absent only when all of those have been installed.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use tessera_restart::Importer;

use super::channel::{Channel, Message};
use super::messages;
use crate::run::warm::{Keys, Progress, Shipper};

/// So that both processes work at once.
const QUESTIONS_AHEAD: usize = 2;
const MAX_KEYS_PER_QUESTION: usize = 512;
const MAX_UNINSTALLED: usize = 3;

/// Returns when all items are installed, or the cache has ended warming itself.
pub fn pull(importer: Importer, channel: Channel, shipper: &mut Shipper) -> io::Result<()> {
    let mut progress = Progress::default();
    let (mut questions, mut unanswered) = (VecDeque::<Keys>::new(), Keys::new());
    let (mut uninstalled, mut has_more) = (VecDeque::new(), true);
    while has_more && shipper.is_running() {
        while questions.len() < QUESTIONS_AHEAD {
            let room = MAX_KEYS_PER_QUESTION - unanswered.len();
            unanswered.extend(shipper.cache.wanted_keys().try_iter().take(room));
            channel.send(messages::WANTED, &messages::write_keys(&unanswered))?;
            questions.push_back(std::mem::take(&mut unanswered));
        }
        let Message { kind, mut body, .. } = channel.receive()?;
        let count = body.split_off(body.len().saturating_sub(size_of::<u32>()));
        let count = u32::from_le_bytes(messages::field(&mut &count[..])?) as usize;
        let mut keys = questions.pop_front().expect("it has just asked");
        unanswered = keys.split_off(count.min(keys.len()));
        has_more = kind != messages::LAST_ITEMS;

        let mut shipment = shipper.cache.new_shipment();
        shipment.bytes = body;
        let fits =
            |key_bytes, flags, value_bytes| shipper.cache.admits(key_bytes, flags, value_bytes);
        importer.unpack(&mut shipment, fits).map_err(io::Error::other)?;
        uninstalled.push_back((shipper.ship(shipment), keys));

        while let Some((receipt, keys)) = uninstalled.front()
            && (!has_more || uninstalled.len() > MAX_UNINSTALLED || receipt.wait(Duration::ZERO))
        {
            shipper.await_installed(receipt);
            // This changes nothing for those that have come.
            let mut absent = shipper.cache.new_shipment();
            keys.iter().for_each(|key| absent.add_absent(key));
            shipper.ship(absent);
            uninstalled.pop_front();
        }
        progress.log_now_and_then(shipper);
    }
    Ok(())
}
