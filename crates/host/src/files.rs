//! Reads and replaces whole files. Each read has a bound, so that a wrong path such as a device
//! gives an error and does not take all our memory.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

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

/// A temporary file that will be renamed over another, so that no reader sees a partial write.
/// Dropping it before that removes it.
pub struct Replacement {
    file: File,
    temporary: PathBuf,
    target: PathBuf,
    must_sync: bool,
}

impl Replacement {
    pub fn create(target: &Path) -> io::Result<Self> {
        let mut temporary = target.as_os_str().to_owned();
        temporary.push(format!(".{}", std::process::id()));
        let file = File::create_new(&temporary)?;
        Ok(Self { file, temporary: temporary.into(), target: target.into(), must_sync: false })
    }

    /// For a file of settings: it follows links, keeps the permissions, and survives a power cut.
    pub(crate) fn durable(target: &Path) -> io::Result<Self> {
        let mut new = Self::create(&target.canonicalize().unwrap_or_else(|_| target.into()))?;
        new.must_sync = true;
        if let Ok(old) = target.metadata() {
            new.file.set_permissions(old.permissions())?;
        }
        Ok(new)
    }

    pub fn commit(mut self, text: &str) -> io::Result<()> {
        self.file.write_all(text.as_bytes())?;
        if self.must_sync {
            self.file.sync_all()?;
        }
        std::fs::rename(&self.temporary, &self.target)
    }
}

impl Drop for Replacement {
    fn drop(&mut self) {
        // After a commit, there is nothing to remove.
        _ = std::fs::remove_file(&self.temporary);
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn a_replacement_keeps_links_and_permissions_and_leaves_no_temporary_file() {
        let folder = tempfile::tempdir().unwrap();
        let [file, link] = ["file", "link"].map(|name| folder.path().join(name));
        fs::write(&file, "old").unwrap();
        fs::set_permissions(&file, Permissions::from_mode(0o640)).unwrap();
        symlink(&file, &link).unwrap();
        drop(Replacement::create(&file).unwrap());
        assert_eq!(read_table(&file).unwrap(), "old");

        Replacement::durable(&link).unwrap().commit("new").unwrap();
        assert_eq!(read_table(&file).unwrap(), "new");
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o640);
        assert!(link.is_symlink());
        assert_eq!(folder.path().read_dir().unwrap().count(), 2);
    }

    #[test]
    fn a_file_is_read_up_to_its_bound_and_refused_past_it() {
        let length = |bytes| read_within(io::repeat(7).take(bytes), 1).ok().map(|all| all.len());
        assert_eq!([0, 1 << 20, (1 << 20) + 1].map(length), [Some(0), Some(1 << 20), None]);
        let endless = Path::new("/dev/zero");
        assert_eq!(read_small(endless).unwrap_err().kind(), ErrorKind::FileTooLarge);
        assert_eq!(read_table(endless).unwrap_err().kind(), ErrorKind::FileTooLarge);
    }
}
