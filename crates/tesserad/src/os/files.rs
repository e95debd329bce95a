//! The small files that operators name.

use std::io;
use std::path::{Path, PathBuf};

use tessera_host::files::Replacement;
pub use tessera_host::files::read_small;

/// For pid and port files. Where possible, whoever waits for one never sees it half written.
pub fn replace_or_overwrite(path: &Path, text: &str) -> io::Result<()> {
    let may_replace = path.symlink_metadata().is_err() || is_regular_file(path);
    match may_replace.then(|| Replacement::create(path)) {
        Some(Ok(replacement)) => replacement.commit(text),
        // The file may be ours though its folder is not.
        _ => std::fs::write(path, text),
    }
}

/// A pipe may serve at the start. Reading it again would block, or find it empty.
pub fn check_rereadable(path: &Path) -> Result<(), String> {
    match path.metadata() {
        Ok(file) if !file.is_file() => Err(format!("{} is not a regular file", path.display())),
        _ => Ok(()),
    }
}

/// False for a link or a device, such as `/dev/null`, which is not ours to replace or remove.
pub fn is_regular_file(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|file| file.is_file())
}

pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
