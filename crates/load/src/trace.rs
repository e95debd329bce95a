//! Recorded sequences of keys.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use crate::error::excerpt;
use crate::{Error, Keys, Sizes};

const XZ_MAGIC: &[u8] = b"\xfd7zXZ\0";
/// gzip, zstd and bzip2, which would pass for a run of numbers.
const FOREIGN_MAGIC: [&[u8]; 3] = [b"\x1f\x8b\x08", b"\x28\xb5\x2f\xfd", b"BZh91AY"];
const MAX_LINE_BYTES: u64 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum TraceFormat {
    /// A line per request: `KEY`, or `KEY VALUE_BYTES`
    Text,
    /// Big-endian 32-bit keys
    Be32,
    /// Big-endian 64-bit keys
    Be64,
}

pub struct Trace {
    pub format: TraceFormat,
    pub keys: Keys,
    pub length: usize,
    /// If the file has them.
    pub value_sizes: Option<Sizes>,
}

impl Trace {
    /// Without a `format`, a file with a zero byte near its start is `Be32` and any other `Text`.
    /// Either may be compressed with xz. It stops after `max_length` keys.
    pub fn read(
        path: &Path,
        format: Option<TraceFormat>,
        max_length: usize,
    ) -> Result<Self, Error> {
        let trace = File::open(path).and_then(|file| Self::parse(file, format, max_length));
        let problem = |cause: io::Error| match cause.kind() {
            io::ErrorKind::UnexpectedEof => "it is cut short".into(),
            _ => cause.to_string(),
        };
        trace.map_err(|cause| Error::Trace { path: path.into(), problem: problem(cause) })
    }

    fn parse(file: File, format: Option<TraceFormat>, max_length: usize) -> io::Result<Self> {
        let mut input: Box<dyn BufRead> = Box::new(BufReader::new(file));
        if input.fill_buf()?.starts_with(XZ_MAGIC) {
            input = Box::new(BufReader::new(lzma_rust2::XzReader::new(input, true)));
        }
        let start = input.fill_buf()?;
        if format.is_none() && FOREIGN_MAGIC.iter().any(|magic| start.starts_with(magic)) {
            return Err(io::Error::other("it is compressed, but not with xz; unpack it first"));
        }
        let guess =
            if input.fill_buf()?.contains(&0) { TraceFormat::Be32 } else { TraceFormat::Text };
        let format = format.unwrap_or(guess);
        let (ids, sizes) = match format {
            TraceFormat::Text => read_lines(input, max_length)?,
            TraceFormat::Be32 => (read_numbers(input, 4, max_length)?, Vec::new()),
            TraceFormat::Be64 => (read_numbers(input, 8, max_length)?, Vec::new()),
        };
        if ids.is_empty() {
            return Err(io::Error::other("it holds no request"));
        }
        let value_sizes = (!sizes.is_empty()).then_some(Sizes::Listed(sizes));
        Ok(Self { format, length: ids.len(), keys: Keys::Trace(Arc::new(ids)), value_sizes })
    }
}

fn read_numbers(mut input: impl BufRead, width: usize, max_length: usize) -> io::Result<Vec<u64>> {
    let (mut ids, mut bytes) = (Vec::new(), [0; 8]);
    while ids.len() < max_length && !input.fill_buf()?.is_empty() {
        input.read_exact(&mut bytes[8 - width..]).map_err(|cause| {
            io::Error::other(format!("key {} is not {width} whole bytes: {cause}", ids.len() + 1))
        })?;
        ids.push(u64::from_be_bytes(bytes));
    }
    Ok(ids)
}

/// Keys are numbered as they first appear, and keep the size that they have there.
fn read_lines(mut input: impl BufRead, max_length: usize) -> io::Result<(Vec<u64>, Vec<u32>)> {
    let (mut ids, mut sizes, mut known) = (Vec::new(), Vec::new(), HashMap::<Vec<u8>, u64>::new());
    let (mut line, mut line_number) = (Vec::new(), 0);
    while ids.len() < max_length {
        line.clear();
        line_number += 1;
        let line_bytes = input.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? as u64;
        let malformed = |problem: &str| {
            let line = excerpt(line.trim_ascii_end());
            io::Error::other(format!("line {line_number}, \"{line}\", {problem}"))
        };
        let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let (key, size) = match [words.next(), words.next(), words.next()] {
            _ if line_bytes == 0 => break,
            _ if line_bytes == MAX_LINE_BYTES => return Err(malformed("is too long")),
            [None | Some([b'#', ..]), ..] => continue,
            [Some(key), size, None] if !key.iter().any(u8::is_ascii_control) => (key, size),
            _ => return Err(malformed("is neither `KEY` nor `KEY VALUE_BYTES`")),
        };
        let size = size.map(|size| value_bytes(size).ok_or_else(|| malformed("has a bad size")));
        let size = size.transpose()?;
        if !ids.is_empty() && size.is_some() == sizes.is_empty() {
            return Err(malformed("differs from those before it: give sizes on all lines or none"));
        }
        ids.push(known.get(key).copied().unwrap_or_else(|| {
            let id = known.len() as u64;
            known.insert(key.into(), id);
            sizes.extend(size);
            id
        }));
    }
    Ok((ids, sizes))
}

fn value_bytes(word: &[u8]) -> Option<u32> {
    str::from_utf8(word).ok()?.parse().ok().filter(|&bytes| bytes <= Sizes::MAX_VALUE_BYTES)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn read(
        bytes: &[u8],
        format: Option<TraceFormat>,
    ) -> Result<(Vec<u64>, Option<Sizes>), String> {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(bytes).unwrap();
        let trace = Trace::read(file.path(), format, 3).map_err(|error| error.to_string())?;
        let Keys::Trace(ids) = trace.keys else { panic!("a trace lists its keys") };
        Ok((ids.to_vec(), trace.value_sizes))
    }

    fn xz(bytes: &[u8]) -> Vec<u8> {
        let mut writer = lzma_rust2::XzWriter::new(Vec::new(), <_>::default()).unwrap();
        writer.write_all(bytes).unwrap();
        writer.finish().unwrap()
    }

    #[test]
    fn each_format_is_read_plain_and_compressed() {
        for (bytes, format, ids, sizes) in [
            (&b"# keys\nb\r\n\na\nb\nc"[..], None, vec![0, 1, 0], None),
            (b"a 10\nb 0\na 99", None, vec![0, 1, 0], Some(Sizes::Listed(vec![10, 0]))),
            (b"\0\0\0\x01\0\0\x01\0", None, vec![1, 256], None),
            (b"\0\0\0\x01\0\0\x01\0", Some(TraceFormat::Be64), vec![(1 << 32) + 256], None),
        ] {
            assert_eq!(read(&xz(bytes), format), read(bytes, format));
            assert_eq!(read(bytes, format), Ok((ids, sizes)));
        }
    }

    #[test]
    fn a_malformed_trace_is_named() {
        for (bytes, expected) in [
            (&b""[..], "holds no request"),
            (b"a 1\nb -1\n", "line 2, \"b -1\", has a bad size"),
            (b"a 1\nb\n", "line 2, \"b\", differs"),
            (b"a\n\nb 1\n", "line 3, \"b 1\", differs"),
            (b"a 1 2\n", "line 1, \"a 1 2\", is neither"),
            (b"\x1b[2J\n", "line 1, \"\\x1b[2J\", is neither"),
            (&[b'a'; 2000], "is too long"),
            (b"\0\0\0\x01\0\0", "key 2 is not 4 whole bytes"),
            (&xz(b"a\nb\n")[..30], "is cut short"),
            (b"\x1f\x8b\x08\0\0\0\0\0", "not with xz"),
        ] {
            let error = read(bytes, None).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
