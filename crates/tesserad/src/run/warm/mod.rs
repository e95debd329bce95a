//! Warming from another server, which is only read.
//!
//! One thread copies all items in the background, and another fetches those that requests are
//! waiting for. Either may be held up by the source, so a third keeps the time.

mod client;
mod copy;
mod shipper;

use std::io;
use std::thread::Builder;
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, Sender, select, unbounded};

use self::client::Client;
pub use self::shipper::{Progress, Shipper};
use crate::plan::source::Source;

const REVIEW_EVERY: Duration = Duration::from_millis(50);

pub type Keys = Vec<Box<[u8]>>;

pub fn start(source: Source, shipper: Shipper) -> io::Result<()> {
    tracing::info!("warming from {}", source.address);
    let ((copy_ended, copied), (fetch_ended, fetched)) = (unbounded(), unbounded());
    let (wanted, to_fetch) = unbounded();
    let (own_source, own_shipper) = (source.clone(), shipper.clone());
    Builder::new().name("warm-copy".into()).spawn(move || {
        // If nobody listens, warming has ended.
        _ = copy_ended.send(copy::run(&own_source, own_shipper));
    })?;
    let (own_source, own_shipper) = (source.clone(), shipper.clone());
    Builder::new()
        .name("warm-fetch".into())
        .spawn(move || fetch(&own_source, own_shipper, &to_fetch, &fetch_ended))?;
    Builder::new().name("warm".into()).spawn(move || {
        let outcome = supervise(&source, &shipper, &copied, (&wanted, &fetched));
        _ = shipper
            .finish(outcome.map_err(|cause| format!("{} {}", source.address, explain(&cause))));
    })?;
    Ok(())
}

fn supervise(
    source: &Source,
    shipper: &Shipper,
    copied: &Receiver<io::Result<()>>,
    (wanted, fetched): (&Sender<Keys>, &Receiver<io::Result<()>>),
) -> io::Result<()> {
    let (began, keys, mut progress) =
        (Instant::now(), shipper.cache.wanted_keys(), Progress::default());
    // No key that is still to be fetched was wanted before this.
    let mut wanted_after = began;
    while shipper.is_running() {
        if began.elapsed() > source.time_limit {
            return Err(io::Error::other("warm.limit_seconds is over"));
        }
        progress.log_now_and_then(shipper);
        let was_idle = keys.is_empty();
        select! {
            recv(copied) -> outcome => return outcome.expect("the copy reports its end"),
            recv(keys) -> first => {
                let deadline = if was_idle { Instant::now() } else { wanted_after } + source.timeout;
                wanted_after = Instant::now();
                wanted.send(first.into_iter().chain(keys.try_iter()).collect()).expect("it outlasts this");
                fetched.recv_deadline(deadline).map_err(|_| io::ErrorKind::WouldBlock)??;
            }
            default(REVIEW_EVERY) => wanted_after = Instant::now(),
        }
    }
    Ok(())
}

fn fetch(
    source: &Source,
    mut shipper: Shipper,
    wanted: &Receiver<Keys>,
    fetched: &Sender<io::Result<()>>,
) {
    let mut client = Client::connect(source, source.timeout);
    for keys in wanted {
        let mut fetch = |client: &mut io::Result<Client>| match client {
            Ok(client) => client.fetch(&keys, true, &mut shipper),
            Err(cause) => Err(io::Error::new(cause.kind(), cause.to_string())),
        };
        // The source may have closed it for being idle.
        let outcome = fetch(&mut client).or_else(|_| {
            client = Client::connect(source, source.timeout);
            fetch(&mut client)
        });
        _ = fetched.send(outcome);
    }
}

fn explain(cause: &io::Error) -> String {
    match cause.kind() {
        io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => "does not answer in time".into(),
        io::ErrorKind::UnexpectedEof => "has closed the connection".into(),
        _ => format!("has not been read to its end: {cause}"),
    }
}
