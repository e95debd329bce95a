//! `-e`: keeps the cache from one run to the next.

mod file;

use std::io::BufWriter;
use std::time::{Duration, Instant, SystemTime};

use core_affinity::CoreId;
use nix::time::ClockId;
use tessera_drivers::{Disk, Wakers};
use tessera_flash::{Flash, Io, NotResumed};
use tessera_host::Failure;
use tessera_host::files::read_table;
use tessera_reactor::{Contents, Options};
use tessera_restart::{Clocks, Destination, LoadError, Loaded, Workers};

pub use self::file::RestartFile;
use crate::os::signals;
use crate::os::systemd::Systemd;
use crate::plan::layout::Layout;

/// Gathers a large value's blocks into fewer writes.
const WRITE_BUFFER_BYTES: usize = 64 << 10;

/// What loading and saving need from the server: its CPUs, systemd for progress, its clock and its
/// flash files.
#[derive(Clone, Copy)]
pub struct Environment<'a> {
    pub layout: &'a Layout,
    pub systemd: &'a Systemd,
    pub wakers: &'a Wakers,
    pub disk: Option<&'a Disk>,
}

/// Afterwards the file is gone, whatever was in it. A signal to stop ends the process before that.
/// False if nothing was loaded.
pub fn load(
    file: &RestartFile,
    contents: &mut Contents,
    options: &Options,
    environment: Environment<'_>,
) -> Result<bool, Failure> {
    let Some(opened) = file.open().transpose() else {
        tracing::info!("starting cold, because there is no {file}");
        return Ok(false);
    };
    tracing::info!("loading {file}");
    let (limits, clocks, began) =
        (options.limits(contents), clocks(options.started, environment.wakers), Instant::now());
    let fits = |key_bytes, flags, value_bytes| limits.item_fits(key_bytes, flags, value_bytes);
    let exit_if_signalled = || {
        if let Some(signal) = signals::pending_stop() {
            tracing::info!("stopping on {signal}; {file} stays as it is");
            std::process::exit(0);
        }
    };
    let disk = environment.disk;
    let write_flash = |io: &mut Io| disk.expect("a cache with flash has files").perform(io);
    let destination = Destination { contents, fits: &fits, write_flash: &write_flash };
    let loaded = opened.map_err(LoadError::from).and_then(|source| {
        environment.with_workers("loading", exit_if_signalled, |workers| {
            tessera_restart::load(&source, clocks, destination, workers)
        })
    });
    exit_if_signalled();
    let is_loaded = loaded.is_ok();
    match loaded {
        Ok(Loaded { kept, expired, too_large, without_room, lost, not_resumed, downtime }) => {
            file.remove()?;
            tracing::info!(
                "loaded {kept} items in {:.3} s, saved {} s ago; left out: {expired} expired or \
                 flushed, {too_large} above -I, {without_room} beyond -m",
                began.elapsed().as_secs_f64(),
                downtime.as_secs(),
            );
            if lost > 0 {
                let why = match not_resumed {
                    None if disk.is_none() => "there is no flash tier now",
                    Some(NotResumed::OtherContents) => {
                        "the flash files have been replaced or used since"
                    }
                    Some(NotResumed::OtherGeometry) => {
                        "the flash files' sizes or segments have changed"
                    }
                    Some(NotResumed::Damaged) | None => "their places on flash are impossible",
                };
                tracing::warn!(
                    "{lost} items whose values were on flash are left out, because {why}"
                );
            }
            if without_room > 0 && !options.evictions {
                tracing::warn!("items were evicted despite -M, because they do not fit in -m");
            }
        }
        Err(flaw) => {
            let aside = file.set_aside()?;
            let aside = aside.display();
            tracing::warn!("starting cold without {file}, because {flaw}; it is now {aside}");
        }
    }
    Ok(is_loaded)
}

/// `started` is the Unix time at which the reactors' clock read zero.
pub fn save(
    file: &RestartFile,
    contents: &mut Contents,
    started: Duration,
    environment: Environment<'_>,
) -> Result<(), Failure> {
    tracing::info!("saving to {file}");
    let (clocks, began) = (clocks(started, environment.wakers), Instant::now());
    if let Some((flash, disk)) = contents.pool.flash().zip(environment.disk) {
        environment.systemd.extend_timeout_during("syncing the flash files", || sync(flash, disk));
    }
    let items = file.replace(|temporary| {
        let mut out = BufWriter::with_capacity(WRITE_BUFFER_BYTES, temporary);
        environment.with_workers(
            "saving",
            || {},
            |workers| tessera_restart::save(contents, clocks, &mut out, workers),
        )
    })?;
    tracing::info!("saved {items} items in {:.3} s", began.elapsed().as_secs_f64());
    Ok(())
}

/// A failure costs only the values that it concerns, since each is checked when it is read.
pub fn finish_writes(flash: &Flash, disk: &Disk) {
    for mut io in flash.unfinished_writes() {
        let moved = disk.perform(&mut io);
        flash.finish_write(io, moved, 0);
    }
}

fn sync(flash: &Flash, disk: &Disk) {
    finish_writes(flash, disk);
    for (number, file) in (1..).zip(disk.files()) {
        if let Err(cause) = file.sync_data() {
            tracing::warn!("cannot sync flash file {number}: {cause}");
        }
    }
}

impl Environment<'_> {
    /// One for each reactor, on its CPU.
    fn with_workers<T>(
        self,
        doing: &str,
        each_second: impl Fn(),
        work: impl FnOnce(&Workers<'_>) -> T,
    ) -> T {
        let (layout, cpus) = (self.layout, self.layout.reactor_cpus());
        // If that CPU is not to be had, any other will do.
        let on_start = |number: usize| match cpus[number] {
            Some(id) => _ = core_affinity::set_for_current(CoreId { id }),
            None => _ = layout.cpus.confine_this_thread(),
        };
        let report = |share: f64| {
            let status = format!("{doing}: {:.0}%", 100.0 * share);
            tracing::info!("{status}");
            self.systemd.extend_timeout(&status);
            each_second();
        };
        work(&Workers { count: cpus.len(), on_start: &on_start, report: &report })
    }
}

/// `started` is the Unix time at which the reactors' clock read zero.
pub fn clocks(started: Duration, wakers: &Wakers) -> Clocks {
    let boot_id = read_table("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    Clocks {
        cache: started + Duration::from_nanos(wakers.now_ns()),
        wall: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
        uptime: ClockId::CLOCK_BOOTTIME.now().expect("Linux has this clock").into(),
        boot_id: u128::from_str_radix(&boot_id.trim().replace('-', ""), 16).unwrap_or(0),
    }
}
