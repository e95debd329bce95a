//! Whether the flash files' disks suit them.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::sys::statfs::{TMPFS_MAGIC, statfs};

use super::{Context, Finding, Status, ok};
use crate::config::Size;

const MIB: u64 = 1 << 20;

pub fn disks(&Context { plan, .. }: &Context<'_>) -> Finding {
    let Some(options) = &plan.flash else { return ok("there is no flash tier") };
    // By device: what the files that have been looked at will take from it.
    let mut claims = Vec::new();
    for file in &plan.config.flash.files {
        let path = plan.config.path(&file.path);
        let (name, folder) = (path.display(), path.parent().unwrap_or(Path::new("/")));
        let (Ok(system), Ok(device)) = (statfs(folder), folder.metadata().map(|it| it.dev()))
        else {
            let remedy = format!("create the folder {}", folder.display());
            return Status::Fail.because(format!("{name} has no folder"), remedy);
        };
        let held_bytes = path.metadata().map_or(0, |present| present.blocks() * 512);
        claims.push((device, (file.size.0 as u64).saturating_sub(held_bytes)));
        let needed: u64 = claims.iter().filter(|one| one.0 == device).map(|one| one.1).sum();
        let free = system.blocks_available() * system.block_size() as u64;
        if needed > free {
            let (needed, free) = (needed.div_ceil(MIB), free / MIB);
            return Status::Fail.because(
                format!("{name} needs {needed} MiB more of its disk, which has {free} MiB free"),
                "give the file a smaller size, or a larger disk",
            );
        }
        if system.filesystem_type() == TMPFS_MAGIC {
            return Status::Warn.because(
                format!("{name} is on tmpfs, so it takes memory and saves none"),
                "put the file on an SSD, or raise -m instead",
            );
        }
    }
    let (segments, size) = (options.geometry.segments(), Size(options.geometry.segment_bytes()));
    ok(format!("the disks have room for {segments} segments of {size}"))
}
