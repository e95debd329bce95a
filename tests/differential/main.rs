//! Sends seeded random requests in all three protocols to `tesserad` and to memcached, and
//! compares the replies: `cargo test --test differential -- PATH_TO_MEMCACHED [SEEDS]`.
//!
//! The requests stay clear of the differences in `docs/compatibility.md`.

mod peer;
mod requests;
#[path = "../support/mod.rs"]
mod support;

use std::process::ExitCode;

use fastrand::Rng;

use crate::peer::Peer;

const BURSTS_PER_SEED: usize = 150;

fn main() -> ExitCode {
    let mut arguments = std::env::args().skip(1);
    let (Some(memcached), Ok(seeds)) =
        (arguments.next(), arguments.next().map_or(Ok(200), |n| n.parse()))
    else {
        eprintln!("usage: cargo test --test differential -- PATH_TO_MEMCACHED [SEEDS]");
        return ExitCode::FAILURE;
    };
    let mut requests = 0;
    let sizes = ["-m 256", "-I 1k -o slab_chunk_max=1"].map(|sizes| (sizes, "-t 3"));
    let on_flash = &format!("-t 3 {}", support::FORCED_TO_FLASH);
    let on_flash = ["io-uring", "epoll"].into_iter().filter_map(|backend| {
        Some(format!("{on_flash} {}", support::driver_flags(backend, "the comparison with flash")?))
    });
    let modes = support::CHURNING_MODES.into_iter().chain([support::MOVING]).map(String::from);
    let modes = Vec::from_iter(modes.chain(on_flash));
    for (sizes, mode) in sizes.into_iter().chain(modes.iter().map(|mode| ("-m 256", &**mode))) {
        // Its background threads hold items now and then, which changes what `incr` does.
        let flags = &format!("{sizes} -o no_lru_maintainer");
        let mut peers = [(support::BINARY, mode), (&memcached, "-t 3")]
            .map(|(binary, mode)| Peer::start(binary, &format!("{mode} {flags}")));
        for seed in 0..seeds {
            let (rng, mut history) = (&mut Rng::with_seed(seed), Vec::new());
            peers.iter_mut().for_each(Peer::reset);
            for _ in 0..BURSTS_PER_SEED {
                let burst = requests::burst(rng);
                requests += burst.len();
                let [ours, theirs] = peers.each_mut().map(|peer| peer.play(&burst));
                history.push(format!("{burst:?}").chars().take(1500).collect::<String>());
                if let Some(at) =
                    (0..ours.len().max(theirs.len())).find(|&at| ours.get(at) != theirs.get(at))
                {
                    let excerpt = |lines: &[String]| {
                        format!("{:.300}", lines.get(at).map_or("nothing", |line| line))
                    };
                    eprintln!("{}", history[history.len().saturating_sub(3)..].join("\n"));
                    eprintln!(
                        "With {mode} {flags} and seed {seed}, reply {at} of the last burst differs."
                    );
                    eprintln!("tesserad:  {}\nmemcached: {}", excerpt(&ours), excerpt(&theirs));
                    return ExitCode::FAILURE;
                }
            }
        }
    }
    println!("No difference in {requests} requests.");
    ExitCode::SUCCESS
}
