//! The figures that scheduling rests on. `policy` decides, and the reactor acts.

mod homes;
mod meter;
mod rations;
mod roster;

pub use self::homes::ReceivePath;
pub(crate) use self::meter::{Meter, WINDOW_NS};
pub(crate) use self::rations::{Ration, Rations};
pub(crate) use self::roster::{Placement, Roster};
