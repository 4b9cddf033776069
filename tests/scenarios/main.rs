//! Scenarios over real sockets, linked as one test binary.

#[path = "../support/mod.rs"]
mod support;

mod admin;
mod bodies;
mod certificates;
mod coalescing;
mod command_line;
mod dialects;
mod freshness;
mod limits;
mod privacy;
mod proxying;
mod purging;
mod races;
mod readme;
mod revalidation;
mod rules;
mod shielding;
mod staleness;
mod warming;
mod webhooks;
