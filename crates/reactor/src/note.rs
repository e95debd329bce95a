use tessera_steering::ReactorId;
use tessera_store::Source;

use crate::room::Need;
use crate::server::Socket;
use crate::stats::Snapshot;

/// A message to a reactor that is not a batch of requests.
///
/// Their number is bounded: connections by `-c`, and the rest because a reactor awaits the answer
/// before it asks again.
pub(crate) enum Note {
    Connection(Socket),
    MakeRoom { asker: ReactorId, need: Need, source: Source },
    RoomMade,
    SendSnapshot { asker: ReactorId, then_reset: bool },
    Snapshot(Box<Snapshot>),
}
