//! Whether an owner lends its partitions or keeps them.
//!
//! Borrowing moves a partition's cache lines to the borrower. Forwarding moves the requests, and
//! has a price for each batch and a much higher one for each wakeup. So an owner keeps its partitions
//! only while it would be awake anyway, and batches are large or borrowers keep colliding.

/// The shares of its time for which an owner must be busy to start keeping, and to go on.
const BUSY_TO_KEEP: f64 = 0.6;
const BUSY_TO_GO_ON: f64 = 0.4;
/// The same for the requests in a batch.
const BATCH_TO_KEEP: f64 = 6.0;
const BATCH_TO_GO_ON: f64 = 4.0;
/// Of the requests that a lender executes, the share that comes from borrowers who failed.
const CONTENDED: f64 = 0.3;
/// Keeping hides whether borrowers would still collide, so it is tried again after so many windows.
const CONTENTION_WINDOWS: u32 = 50;

/// One reactor over one window.
#[derive(Clone, Copy, Debug, Default)]
pub struct OwnerLoad {
    /// A share of the time.
    pub busy: f64,
    /// If so, it may be off its CPU when a batch comes.
    pub shares_cpu: bool,
    /// How many of its own requests it has in a turn, for each owner. Its peers are taken to be alike.
    pub batch_size: f64,
    /// Of the requests that it has executed, the share that peers forwarded.
    pub served_share: f64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct LendingPolicy {
    contention_windows_left: u32,
}

impl LendingPolicy {
    /// Call at the end of each window. True if the owner is to lend from now on.
    pub fn decide(&mut self, lends: bool, load: OwnerLoad) -> bool {
        let (least_busy, least_batch) =
            if lends { (BUSY_TO_KEEP, BATCH_TO_KEEP) } else { (BUSY_TO_GO_ON, BATCH_TO_GO_ON) };
        let is_awake = load.busy >= least_busy && !load.shares_cpu;
        self.contention_windows_left = match is_awake {
            true if lends && load.served_share >= CONTENDED => CONTENTION_WINDOWS,
            true => self.contention_windows_left.saturating_sub(1),
            false => 0,
        };
        !(is_awake && (load.batch_size >= least_batch || self.contention_windows_left > 0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SATURATED: OwnerLoad =
        OwnerLoad { busy: 1.0, shares_cpu: false, batch_size: 32.0, served_share: 0.0 };

    #[test]
    fn an_owner_keeps_only_where_forwarding_pays() {
        for (case, load, when_lending, when_keeping) in [
            ("large batches", SATURATED, false, false),
            ("small batches", OwnerLoad { batch_size: 1.0, ..SATURATED }, true, true),
            ("light load", OwnerLoad { busy: 0.1, ..SATURATED }, true, true),
            ("a shared CPU", OwnerLoad { shares_cpu: true, ..SATURATED }, true, true),
            ("near the threshold", OwnerLoad { busy: 0.5, ..SATURATED }, true, false),
        ] {
            let decisions = [true, false].map(|lends| LendingPolicy::default().decide(lends, load));
            assert_eq!(decisions, [when_lending, when_keeping], "{case}");
        }
    }

    #[test]
    fn after_collisions_it_keeps_for_a_while_and_then_tries_again() {
        let load = OwnerLoad { batch_size: 1.0, served_share: 0.5, ..SATURATED };
        let mut policy = LendingPolicy::default();
        assert!(!policy.decide(true, load));
        let kept_windows = (0..1000).position(|_| policy.decide(false, load));
        assert_eq!(kept_windows, Some(CONTENTION_WINDOWS as usize - 1));
    }
}
