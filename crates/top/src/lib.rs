//! `tessera-top`, a terminal view of Tessera and memcached servers.
//!
//! This crate is internal: only the program's options and its JSON are a promise to users.
//!
//! [`poll`] asks each server through a [`client`], and keeps what it learns in a
//! [`model::Server`]. [`screen`] and [`report`] show that, and do no I/O. Whatever a server sends
//! goes through [`escape`] as it enters the model, so nothing later has to distrust it.

#![forbid(unsafe_code)]

pub mod cli;
pub mod client;
pub mod escape;
mod job;
pub mod live;
pub mod model;
mod panels;
pub mod poll;
pub mod report;
pub mod screen;
pub mod terminal;
mod units;
