//! The small files that operators name.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

pub use tessera_host::files::read_small;

/// Whoever waits for the file never sees it half written.
pub fn write_whole(path: &Path, text: &str) -> io::Result<()> {
    let mut temporary = path.as_os_str().to_owned();
    temporary.push(format!(".{}", std::process::id()));
    let may_replace = path.symlink_metadata().is_err() || is_regular_file(path);
    // The file may be ours though its folder is not.
    let Some(Ok(mut file)) = may_replace.then(|| File::create_new(&temporary)) else {
        return std::fs::write(path, text);
    };
    let renamed = file.write_all(text.as_bytes()).and_then(|()| std::fs::rename(&temporary, path));
    renamed.inspect_err(|_| _ = std::fs::remove_file(&temporary))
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
