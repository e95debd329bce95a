//! `INSTA_UPDATE=always cargo test -p tessera-top` renews the snapshots.

mod access;
mod fixtures;
mod mock;
mod once;
mod rates;
mod snapshots;
mod terminal;
