//! Scenarios over real sockets, linked as one test binary.

#[path = "../support/mod.rs"]
mod support;

mod admin;
mod coalescing;
mod command_line;
mod freshness;
mod privacy;
mod proxying;
mod purging;
mod races;
mod readme;
mod revalidation;
mod staleness;
