//! The start of a file: its format, and what is saved of the cache beside its items.

use std::io::{self, Read, Write};
use std::time::Duration;

use crate::frame::{self, Frames, ReclaimSource, field};
use crate::{Flaw, Moment};

const MAGIC: [u8; 8] = *b"TESSERA\n";
const FORMAT: u32 = 1;
const PREFIX_BYTES: usize = MAGIC.len() + size_of::<u32>();
const BODY_BYTES: usize = 52;
/// No server gets this far, and from here its ids still cannot overflow.
const MAX_CAS_LIMIT: u64 = 1 << 63;

pub(crate) struct Header {
    pub moment: Moment,
    pub cas_limit: u64,
    pub pending_flush: Option<u32>,
}

impl Header {
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let Moment { cache, wall, uptime, boot_id } = self.moment;
        let mut body = Vec::new();
        [cache, wall, uptime]
            .iter()
            .for_each(|time| body.extend((time.as_nanos() as u64).to_le_bytes()));
        body.extend(boot_id.to_le_bytes());
        body.extend(self.cas_limit.to_le_bytes());
        body.extend(self.pending_flush.unwrap_or(0).to_le_bytes());
        out.write_all(&MAGIC)?;
        out.write_all(&FORMAT.to_le_bytes())?;
        out.write_all(&frame::head(frame::HEADER, [&body[..]]))?;
        out.write_all(&body)
    }

    /// Gives the frames that follow, too.
    pub fn read<S: ReclaimSource + ?Sized>(source: &S) -> Result<(Self, Frames<'_, S>), Flaw> {
        let mut prefix = [0; PREFIX_BYTES];
        let present = &mut prefix[..source.bytes()?.min(PREFIX_BYTES as u64) as usize];
        source.read_exact_at(present, 0)?;
        if !present.iter().zip(&MAGIC).all(|(found, expected)| found == expected) {
            return Err(Flaw::Foreign);
        }
        match u32::from_le_bytes(field(&mut present.get(MAGIC.len()..).unwrap_or_default())?) {
            0 => return Err(Flaw::Foreign),
            FORMAT => {}
            later => return Err(Flaw::Newer(later)),
        }
        let (mut frames, mut body) = (Frames::new(source, PREFIX_BYTES as u64)?, [0; BODY_BYTES]);
        let mut first = frames.next()?;
        if first.kind != frame::HEADER || first.unread_bytes() != BODY_BYTES {
            return Err(Flaw::Damaged("it has no header"));
        }
        first.read_exact(&mut body)?;
        first.verify()?;
        Ok((Self::parse(&body)?, frames))
    }

    fn parse(mut body: &[u8]) -> Result<Self, Flaw> {
        let mut time = || field(&mut body).map(u64::from_le_bytes).map(Duration::from_nanos);
        let (cache, wall, uptime) = (time()?, time()?, time()?);
        let moment =
            Moment { cache, wall, uptime, boot_id: u128::from_le_bytes(field(&mut body)?) };
        let cas_limit = u64::from_le_bytes(field(&mut body)?);
        let pending_flush = Some(u32::from_le_bytes(field(&mut body)?)).filter(|&at| at != 0);
        if cas_limit > MAX_CAS_LIMIT {
            return Err(Flaw::Damaged("its next cas id is impossible"));
        }
        Ok(Self { moment, cas_limit, pending_flush })
    }
}
