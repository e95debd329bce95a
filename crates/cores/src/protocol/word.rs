use crate::SeatState;

const KIND_BITS: u32 = 2;
const CPU_BITS: u32 = 10;
const KIND: u32 = (1 << KIND_BITS) - 1;
const GRANTED: u32 = 1;
const RECALLED: u32 = 2;

/// A seat in the page. From the lowest bit: its state, the CPU, and the grant's serial number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Word(pub u32);

impl Word {
    /// Unmanaged, and unlike anything that the arbiter writes.
    pub(crate) const CLOSED: Self = Self(KIND);

    pub fn granted(cpu: usize, serial: u32) -> Self {
        assert!(cpu < 1 << CPU_BITS, "an affinity mask has no more CPUs");
        // Never 0, so that no ended grant looks like a seat that has had none.
        let serial = serial % (u32::MAX >> (KIND_BITS + CPU_BITS)) + 1;
        Self((serial << CPU_BITS | cpu as u32) << KIND_BITS | GRANTED)
    }

    pub fn recalled(self) -> Self {
        Self(self.ended().0 | RECALLED)
    }

    /// Unmanaged, but it still tells which grant has ended.
    pub fn ended(self) -> Self {
        Self(self.0 & !KIND)
    }

    #[inline]
    pub fn state(self) -> SeatState {
        let cpu = (self.0 >> KIND_BITS) as usize % (1 << CPU_BITS);
        match self.0 & KIND {
            GRANTED => SeatState::Granted { cpu },
            RECALLED => SeatState::Recalled { cpu },
            _ => SeatState::Unmanaged,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_keeps_its_cpu_and_identity() {
        for (cpu, serial) in [(0, 0), (1023, 7), (5, (1 << 20) - 1), (0, u32::MAX)] {
            let word = Word::granted(cpu, serial);
            assert_eq!(word.state(), SeatState::Granted { cpu });
            assert_eq!(word.recalled().state(), SeatState::Recalled { cpu });
            assert_eq!(word.recalled().ended(), word.ended());
            assert_eq!(word.ended().state(), SeatState::Unmanaged);
            assert_ne!(word.ended(), Word::default());
            assert_ne!(word.ended(), Word::granted(cpu, serial.wrapping_add(1)).ended());
        }
    }
}
