//! Debian's `/etc/memcached.conf`, which has one of memcached's flags on each line.

use std::ffi::OsString;
use std::path::Path;

use crate::os::files::read_small;

pub const FLAG: &str = "flags-file";

/// Puts the flags of each such file in the place of the flag that names it.
pub fn expand(arguments: impl IntoIterator<Item = OsString>) -> Result<Vec<OsString>, String> {
    let (mut arguments, mut expanded) = (arguments.into_iter(), Vec::new());
    while let Some(argument) = arguments.next() {
        let rest = argument.to_str().and_then(|word| word.strip_prefix("--")?.strip_prefix(FLAG));
        let path = match rest.map(|rest| (rest, rest.strip_prefix('='))) {
            Some((_, Some(path))) => path.into(),
            Some(("", _)) => arguments.next().ok_or(format!("--{FLAG} needs a file"))?,
            _ => {
                expanded.push(argument);
                continue;
            }
        };
        expanded.extend(read(path.as_ref())?);
    }
    Ok(expanded)
}

fn read(path: &Path) -> Result<Vec<OsString>, String> {
    let name = path.display();
    let bytes = read_small(path).map_err(|cause| format!("cannot read {name}: {cause}"))?;
    let mut flags = Vec::new();
    for (number, line) in (1..).zip(String::from_utf8_lossy(&bytes).lines().map(str::trim)) {
        // As under Debian's unit, `logfile` and `-d` are left to systemd.
        if line.starts_with('-') && !line.starts_with("-d") && !line.starts_with("-h") {
            let words =
                shlex::split(line).ok_or(format!("{name}:{number}: a quote is not closed"))?;
            flags.extend(words.into_iter().map(OsString::from));
        }
    }
    Ok(flags)
}
