//! Reads a meta command's flags. As in memcached, every command knows them all and uses some.

use std::num::NonZeroU64;

use arrayvec::ArrayVec;

use crate::text::{Words, error_line};
use crate::{Error, Exptime, MAX_ECHO_BYTES, Recache, number};

const MAX_OPAQUE_BYTES: usize = 31;
const BAD_TOKEN: &str = "CLIENT_ERROR bad token in command line format";

#[derive(Default)]
pub(super) struct Flags {
    /// A bit for each letter.
    seen: u128,
    pub touch: Option<Exptime>,
    pub vivify: Option<Exptime>,
    /// What an item that is created gets: the later of `N` and `T`.
    pub created_exptime: Exptime,
    pub recache: Option<Recache>,
    pub client_flags: u32,
    pub compare: Option<u64>,
    pub new_cas: Option<NonZeroU64>,
    pub mode: Option<u8>,
    pub initial: u64,
    pub delta: Option<u64>,
    pub opaque_is_too_long: bool,
}

impl Flags {
    /// An error is the line to answer with.
    pub fn read(
        words: Words<'_>,
        echo: &mut ArrayVec<u8, MAX_ECHO_BYTES>,
    ) -> Result<Self, &'static str> {
        let (mut flags, mut bad_argument) = (Self::default(), Ok(()));
        echo.clear();
        for word in words {
            let (letter, argument) = (word[0], &word[1..]);
            if letter >= 127 || flags.has(letter) {
                return Err("CLIENT_ERROR duplicate flag");
            }
            if !b"bcfhklqstuvxCDEFIJLMNOPRT".contains(&letter) {
                return Err("CLIENT_ERROR invalid flag");
            }
            flags.seen |= 1 << letter;
            // The last bad argument names the error, but that of `F` has no name of its own.
            let taken = flags.take(letter, argument, echo);
            bad_argument =
                if letter == b'F' { bad_argument.and(taken) } else { taken.and(bad_argument) };
        }
        bad_argument.map(|()| flags)
    }

    pub fn has(&self, letter: u8) -> bool {
        self.seen >> letter & 1 == 1
    }

    fn take(
        &mut self,
        letter: u8,
        argument: &[u8],
        echo: &mut ArrayVec<u8, MAX_ECHO_BYTES>,
    ) -> Result<(), &'static str> {
        let time = || number::signed(argument).map(Exptime::from_signed).ok_or(BAD_TOKEN);
        let number = |problem| number::unsigned::<u64>(argument).ok_or(problem);
        match letter {
            b'c' | b'f' | b'h' | b'k' | b'l' | b's' | b't' => echo.push(letter),
            b'O' if argument.len() > MAX_OPAQUE_BYTES => self.opaque_is_too_long = true,
            b'O' => echo
                .extend([letter, argument.len() as u8].into_iter().chain(argument.iter().copied())),
            b'N' | b'T' => {
                let time = time()?;
                self.created_exptime = time;
                *if letter == b'N' { &mut self.vivify } else { &mut self.touch } = Some(time);
                echo.extend([letter].into_iter().chain(time.0.to_le_bytes()));
            }
            b'R' => self.recache = Some(Recache { within: time()?, after_touch: self.has(b'T') }),
            b'F' => {
                self.client_flags =
                    number::unsigned(argument).ok_or(error_line(Error::BadFormat))?;
            }
            b'C' => self.compare = Some(number(BAD_TOKEN)?),
            b'E' => self.new_cas = NonZeroU64::new(number(BAD_TOKEN)?),
            b'J' => self.initial = number("CLIENT_ERROR invalid numeric initial value")?,
            b'D' => self.delta = Some(number("CLIENT_ERROR invalid numeric delta value")?),
            b'M' => self.mode = Some(argument.first().copied().unwrap_or(b' ')),
            _ => {}
        }
        Ok(())
    }
}
