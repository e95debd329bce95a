//! The start of a file: its format, and what is saved of the cache beside its items.

use std::io::{self, Read, Write};
use std::time::Duration;

use tessera_store::Contents;

use crate::frame::{self, Frames, ReadAt, field};
use crate::{Clocks, LoadError};

const MAGIC: [u8; 8] = *b"TESSERA\n";
/// A cache without flash is still saved in this one, which earlier releases can read.
const PLAIN_FORMAT: u32 = 1;
const FLASH_FORMAT: u32 = 2;
pub const LATEST_FORMAT: u32 = FLASH_FORMAT;
/// Well above what the most segments take.
const MAX_FLASH_BYTES: usize = 4 << 20;
const PREFIX_BYTES: usize = MAGIC.len() + size_of::<u32>();
const BODY_BYTES: usize = 52;
/// No server gets this far, and from here its ids still cannot overflow.
const MAX_CAS_LIMIT: u64 = 1 << 63;

pub(crate) struct FileHeader {
    pub clocks: Clocks,
    pub cas_limit: u64,
    pub pending_flush: Option<u32>,
    /// The state of the flash tier, if there was one.
    pub flash: Option<Vec<u8>>,
}

impl FileHeader {
    pub fn of(contents: &Contents, clocks: Clocks) -> Self {
        let flash = contents.pool.flash().map(|flash| flash.save());
        Self {
            clocks,
            cas_limit: contents.cas_limit(),
            pending_flush: contents.pending_flush,
            flash,
        }
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let Clocks { cache, wall, uptime, boot_id } = self.clocks;
        let mut body = Vec::new();
        [cache, wall, uptime]
            .iter()
            .for_each(|time| body.extend((time.as_nanos() as u64).to_le_bytes()));
        body.extend(boot_id.to_le_bytes());
        body.extend(self.cas_limit.to_le_bytes());
        body.extend(self.pending_flush.unwrap_or(0).to_le_bytes());
        out.write_all(&MAGIC)?;
        let format = if self.flash.is_some() { FLASH_FORMAT } else { PLAIN_FORMAT };
        out.write_all(&format.to_le_bytes())?;
        let flash = self.flash.as_ref().map(|state| (frame::FLASH, state));
        [(frame::HEADER, &body)].into_iter().chain(flash).try_for_each(|(kind, body)| {
            out.write_all(&frame::head(kind, [&body[..]]))?;
            out.write_all(body)
        })
    }

    /// Returns the frames that follow, too.
    pub fn read<S: ReadAt + ?Sized>(source: &S) -> Result<(Self, Frames<'_, S>), LoadError> {
        let mut prefix = [0; PREFIX_BYTES];
        let present = &mut prefix[..source.bytes()?.min(PREFIX_BYTES as u64) as usize];
        source.read_exact_at(present, 0)?;
        if !present.iter().zip(&MAGIC).all(|(found, expected)| found == expected) {
            return Err(LoadError::NotARestartFile);
        }
        let format =
            u32::from_le_bytes(field(&mut present.get(MAGIC.len()..).unwrap_or_default())?);
        match format {
            0 => return Err(LoadError::NotARestartFile),
            PLAIN_FORMAT | FLASH_FORMAT => {}
            later => return Err(LoadError::Newer(later)),
        }
        let (mut frames, mut body) = (Frames::new(source, PREFIX_BYTES as u64)?, [0; BODY_BYTES]);
        let mut first = frames.next()?;
        if first.kind != frame::HEADER || first.unread_bytes() != BODY_BYTES {
            return Err(LoadError::Damaged("it has no header"));
        }
        first.read_exact(&mut body)?;
        first.verify()?;
        let flash = (format == FLASH_FORMAT).then(|| Self::read_flash(&mut frames)).transpose()?;
        Ok((Self { flash, ..Self::parse(&body)? }, frames))
    }

    fn read_flash<S: ReadAt + ?Sized>(frames: &mut Frames<'_, S>) -> Result<Vec<u8>, LoadError> {
        let mut frame = frames.next()?;
        if frame.kind != frame::FLASH || frame.unread_bytes() > MAX_FLASH_BYTES {
            return Err(LoadError::Damaged("it does not describe the flash files"));
        }
        let mut state = vec![0; frame.unread_bytes()];
        frame.read_exact(&mut state)?;
        frame.verify().map(|()| state)
    }

    fn parse(mut body: &[u8]) -> Result<Self, LoadError> {
        let mut time = || field(&mut body).map(u64::from_le_bytes).map(Duration::from_nanos);
        let (cache, wall, uptime) = (time()?, time()?, time()?);
        let clocks =
            Clocks { cache, wall, uptime, boot_id: u128::from_le_bytes(field(&mut body)?) };
        let cas_limit = u64::from_le_bytes(field(&mut body)?);
        let pending_flush = Some(u32::from_le_bytes(field(&mut body)?)).filter(|&at| at != 0);
        if cas_limit > MAX_CAS_LIMIT {
            return Err(LoadError::Damaged("its next cas id is impossible"));
        }
        Ok(Self { clocks, cas_limit, pending_flush, flash: None })
    }
}
