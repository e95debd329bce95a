//! The binary protocol, from the client's side.

use std::io::{self, Read};

/// `status` is zero in a request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Packet {
    pub opcode: u8,
    pub status: u16,
    pub opaque: u32,
    pub cas: u64,
    pub extras: Vec<u8>,
    pub key: Vec<u8>,
    pub value: Vec<u8>,
}

impl Packet {
    pub fn new(opcode: u8, key: &[u8], value: &[u8]) -> Self {
        Self { opcode, key: key.into(), value: value.into(), ..Self::default() }
    }

    pub fn set(key: &[u8], value: &[u8]) -> Self {
        Self { extras: vec![0; 8], ..Self::new(0x01, key, value) }
    }

    pub fn request(&self) -> Vec<u8> {
        let body = [&self.extras[..], &self.key, &self.value].concat();
        let mut bytes = vec![0x80, self.opcode];
        bytes.extend((self.key.len() as u16).to_be_bytes());
        bytes.extend([self.extras.len() as u8, 0, 0, 0]);
        bytes.extend([body.len() as u32, self.opaque].map(u32::to_be_bytes).concat());
        bytes.extend(self.cas.to_be_bytes());
        [bytes, body].concat()
    }

    /// `None` if the server has closed.
    pub fn read(from: &mut impl Read) -> Option<Self> {
        Self::try_read(from).ok()
    }

    pub fn try_read(from: &mut impl Read) -> io::Result<Self> {
        let mut header = [0; 24];
        from.read_exact(&mut header)?;
        assert_eq!(header[0], 0x81);
        let number = |at: std::ops::Range<usize>| {
            header[at].iter().fold(0, |sum, &b| sum << 8 | u64::from(b))
        };
        let mut extras = vec![0; number(8..12) as usize];
        from.read_exact(&mut extras)?;
        let mut key = extras.split_off(header[4].into());
        let value = key.split_off(number(2..4) as usize);
        let (status, opaque, cas) = (number(6..8) as u16, number(12..16) as u32, number(16..24));
        Ok(Self { opcode: header[1], status, opaque, cas, extras, key, value })
    }
}
