//! Reads files whole, each within a bound, so that a wrong path such as a device gets an error
//! and not all our memory.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

const SETTINGS_MIB: usize = 1;
/// `/proc/interrupts` has 11 bytes for each CPU and IRQ, and so tens of MiB on the largest hosts.
const TABLE_MIB: usize = 64;

/// For what an operator writes: settings, passwords, keys and certificates.
pub fn read_small(path: &Path) -> io::Result<Vec<u8>> {
    read_within(File::open(path)?, SETTINGS_MIB)
}

/// For text that grows with the machine: `/proc`, `/sys`, and our records of them.
pub fn read_table(path: impl AsRef<Path>) -> io::Result<String> {
    let bytes = read_within(File::open(path)?, TABLE_MIB)?;
    String::from_utf8(bytes).map_err(|cause| io::Error::new(ErrorKind::InvalidData, cause))
}

pub fn read_within(source: impl Read, max_mib: usize) -> io::Result<Vec<u8>> {
    let (mut bytes, max_bytes) = (Vec::new(), max_mib << 20);
    source.take(max_bytes as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > max_bytes {
        let problem =
            format!("it is over {max_mib} MiB, which is too large for a file of its kind");
        return Err(io::Error::new(ErrorKind::FileTooLarge, problem));
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_read_up_to_its_bound_and_refused_past_it() {
        let length = |bytes| read_within(io::repeat(7).take(bytes), 1).ok().map(|all| all.len());
        assert_eq!([0, 1 << 20, (1 << 20) + 1].map(length), [Some(0), Some(1 << 20), None]);
        let endless = Path::new("/dev/zero");
        assert_eq!(read_small(endless).unwrap_err().kind(), ErrorKind::FileTooLarge);
        assert_eq!(read_table(endless).unwrap_err().kind(), ErrorKind::FileTooLarge);
    }
}
