//! Settles the flash tier: its segments, and its buffers.

use std::hash::{BuildHasher, RandomState};

use tessera_flash::{Geometry, Options};
use tessera_host::Failure;

use crate::config::{Config, Size};

pub const KEY: &str = "flash.files";
const MAX_FILES: usize = 64;

/// `None` if there are no files.
pub fn resolve(config: &Config, notices: &mut Vec<String>) -> Result<Option<Options>, Failure> {
    let flash = &config.flash;
    if flash.files.is_empty() {
        let others = config.differences(&Config::default()).collect::<Vec<_>>();
        let unused = others.into_iter().filter(|key| key.starts_with("flash."));
        notices.extend(unused.map(|key| format!("{key} has no effect: there is no {KEY}")));
        return Ok(None);
    }
    check(config).map_err(|problem| config.key_error(KEY, problem))?;
    let options = options(config).expect("there are files");
    if flash.files.iter().any(|file| file.bucket.is_some_and(|bucket| bucket != "default")) {
        notices.push("a flash file's bucket has no effect: all files take all values".into());
    }
    if options.geometry.max_entry_bytes() < config.max_item.0 {
        let most = Size(options.geometry.max_entry_bytes());
        notices
            .push(format!("values above {most} cannot go to flash, because its files are small"));
    }
    notices
        .extend(flash.churn.then(|| "flash.churn is for tests, and makes the server slow".into()));
    Ok(Some(if flash.churn { options.churning() } else { options }))
}

/// What the buffers can take on top of `-m`.
pub fn buffer_bytes(config: &Config) -> usize {
    let is_valid = check(config).is_ok();
    is_valid.then(|| options(config)).flatten().map_or(0, |options| options.most_buffer_bytes())
}

fn options(config: &Config) -> Option<Options> {
    let flash = Some(&config.flash).filter(|flash| !flash.files.is_empty())?;
    let sizes = Vec::from_iter(flash.files.iter().map(|file| file.size.0 as u64));
    // The standard library keys this from the kernel's randomness.
    let run = RandomState::new().hash_one(());
    let options = Options {
        tuning: flash.tuning,
        timeout_ns: u64::from(flash.timeout_ms) * 1_000_000,
        ..Options::new(Geometry::for_files(&sizes, config.max_item.0), config.memory.0, run)
    };
    Some(options.for_values_up_to(config.max_item.0))
}

fn check(config: &Config) -> Result<(), String> {
    let files = &config.flash.files;
    let paths = Vec::from_iter(files.iter().map(|file| config.path(&file.path)));
    let total: u64 = files.iter().map(|file| file.size.0 as u64).sum();
    let twice = paths.iter().enumerate().find(|&(place, path)| paths[..place].contains(path));
    Err(match twice {
        Some((_, path)) => format!("names {} twice", path.display()),
        _ if files.len() > MAX_FILES => format!("names more than {MAX_FILES} files"),
        _ if total > Geometry::MAX_TOTAL_BYTES => "come to more than 127 TiB".into(),
        _ if paths.contains(&config.path(&config.restart_file)) => {
            "names the restart file; give -e another".into()
        }
        _ if !config.evictions && !files.is_empty() => {
            "cannot be used with -M, because flash drops its oldest values when it is full".into()
        }
        _ => return Ok(()),
    })
}
