use crate::Exptime;

/// A request about the server and not about a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admin<'a> {
    FlushAll(Exptime),
    /// The prefix is not empty, and no longer than a key.
    FlushPrefix(&'a [u8]),
    Stats(StatsGroup),
    /// Switches counting by key prefix.
    StatsDetail(bool),
    Dump(Dump),
    Verbosity(u32),
    Version,
    Watch(EventKinds),
    /// Switches the `lru_crawler` commands.
    Crawler(bool),
    /// Looks for expired items now. `None` names a class that cannot exist.
    Crawl(Option<Classes>),
    MemoryLimit {
        mebibytes: u32,
    },
    /// `None` for a mode that does not exist.
    Shutdown(Option<ShutdownMode>),
    RefreshCertificates,
    Flash(FlashSetting),
}

/// What an `extstore` command sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlashSetting {
    ItemSize(u32),
    ItemAge(u32),
    RecacheRate(u32),
    MaxFragment { thousandths: u16 },
    Ignored(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShutdownMode {
    Plain,
    /// Saves the cache, if there is a file for it.
    Graceful,
}

/// The groups that are of bounded size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatsGroup {
    General,
    Settings,
    Items,
    Slabs,
    Prefixes,
    Reactors,
    HotKeys(Ranking),
    Namespaces,
    Sizing,
    /// `stats extstore`.
    Flash,
    Reset,
}

/// What makes a key hot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ranking {
    Requests,
    Bytes,
}

/// A reply that grows with the cache or the clients, and so is made in slices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dump {
    /// `lru_crawler metadump`. `None` names a class that cannot exist.
    Metadata(Option<Classes>),
    /// `lru_crawler mgdump`.
    Keys(Option<Classes>),
    /// `stats cachedump`. A limit of zero is none.
    Items {
        classes: Classes,
        limit: u32,
    },
    Sizes,
    /// `stats bigkeys`.
    Largest,
    Connections,
}

/// A bit for each slab class, of which memcached has 1 to 63.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Classes(pub(crate) u64);

impl Classes {
    pub const ALL: Self = Self(u64::MAX);

    pub fn contains(self, class: u8) -> bool {
        self.0 >> class & 1 == 1
    }
}

/// What a watcher wants to be told of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EventKinds(pub u8);

impl EventKinds {
    pub const FETCHES: Self = Self(1);
    pub const MUTATIONS: Self = Self(2);
    pub const EVICTIONS: Self = Self(4);
    pub const DELETIONS: Self = Self(8);
    pub const CONNECTIONS: Self = Self(16);

    #[inline]
    pub fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}
