//! Settles `-e`: the paths of the restart file and of its lock.

use std::path::{Path, PathBuf};

use tessera_host::Failure;

use crate::config::Config;
use crate::os::files::{is_regular_file, with_suffix};

pub fn check(config: &Config) -> Result<(), Failure> {
    let path = config.path(&config.restart_file);
    if config.restart_file.is_empty() || path.symlink_metadata().is_err() || is_regular_file(&path)
    {
        return Ok(());
    }
    let problem =
        format!("is {}, which is a folder, link or device; name a plain file", path.display());
    Err(config.key_error("memory.file", problem))
}

pub fn lock_path(path: &Path) -> PathBuf {
    with_suffix(path, ".lock")
}
