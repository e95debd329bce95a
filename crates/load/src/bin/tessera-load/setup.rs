//! From options to clients and workloads, with the checks that span several options.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use tessera_load::{Clients, Gaps, Items, Keys, Pace, Rounds, Sizes, Workload};

use crate::Failure;
use crate::args::{ClientArgs, MixArgs, RequestArgs, RoundArgs};

pub const DEFAULT_CONNECTIONS: usize = 16;
const DEFAULT_VALUE_BYTES: u32 = 200;
const DEFAULT_IN_FLIGHT: usize = 1024;

impl ClientArgs {
    pub fn clients(&self, default_connections: usize) -> Result<Clients, Failure> {
        let connections = self.connections.unwrap_or(default_connections.max(self.threads));
        if connections < self.threads {
            return Err(Failure::Usage("each of the --threads needs a connection".into()));
        }
        Ok(Clients {
            protocol: self.protocol,
            connections,
            threads: self.threads,
            spins: !self.sleep,
            timeout: self.timeout,
            seed: self.seed.unwrap_or_else(|| RandomState::new().hash_one(0)),
        })
    }
}

impl RoundArgs {
    pub fn rounds(&self, count: usize) -> Rounds {
        Rounds { count, retries: self.retries.into() }
    }
}

impl MixArgs {
    pub fn workload(&self, rate: Option<u64>) -> Result<Workload, Failure> {
        let keys = Keys::parse(&self.popularity, self.keys).map_err(|remedy| {
            Failure::Usage(format!("--popularity {}: {remedy}", self.popularity.escape_debug()))
        })?;
        let workload = self.requests.workload(keys, None, rate)?;
        Ok(Workload { set_share: self.sets, sets_after_miss: self.set_after_miss, ..workload })
    }
}

impl RequestArgs {
    pub fn workload(
        &self,
        keys: Keys,
        traced_sizes: Option<Sizes>,
        rate: Option<u64>,
    ) -> Result<Workload, Failure> {
        if rate.is_none() && (self.gaps.is_some() || self.in_flight.is_some()) {
            return Err(Failure::Usage("--gaps and --in-flight need an open loop's --rate".into()));
        }
        self.check_depth(self.depth)?;
        Ok(Workload {
            items: Arc::new(Items::new(self.key_size.clone(), self.value_sizes(traced_sizes))),
            keys,
            keys_per_get: self.multiget,
            set_share: 0.0,
            ttl_seconds: self.ttl.clone(),
            sets_after_miss: false,
            depth: self.depth,
            pace: rate.map_or(Pace::Closed, |rate| self.pace(rate as f64)),
        })
    }

    pub fn check_depth(&self, depth: usize) -> Result<(), Failure> {
        if self.in_flight.is_some_and(|in_flight| in_flight < depth) {
            return Err(Failure::Usage("--in-flight must be at least --depth".into()));
        }
        Ok(())
    }

    pub fn value_sizes(&self, traced_sizes: Option<Sizes>) -> Sizes {
        self.value_size.clone().or(traced_sizes).unwrap_or(Sizes::fixed(DEFAULT_VALUE_BYTES))
    }

    pub fn pace(&self, per_second: f64) -> Pace {
        let max_in_flight = self.in_flight.unwrap_or(DEFAULT_IN_FLIGHT);
        Pace::Open { per_second, gaps: self.gaps.unwrap_or(Gaps::Poisson), max_in_flight }
    }
}
