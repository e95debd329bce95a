/// How much a request for cores matters, from 0 to 7. Higher levels are served first, and equal
/// ones share evenly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Priority(u8);

impl Priority {
    /// `None` above 7.
    pub const fn new(level: u8) -> Option<Self> {
        if (level as usize) < crate::protocol::LEVELS { Some(Self(level)) } else { None }
    }

    pub const fn get(self) -> u8 {
        self.0
    }
}
