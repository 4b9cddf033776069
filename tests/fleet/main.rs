//! Real processes on a real nats-server, which must be on the path: `cargo test --test fleet`.

#[path = "../support/mod.rs"]
mod support;

mod faults;
mod fleet;
mod hints_and_deltas;
mod membership;
mod partitions;
mod purging;
mod relay;
mod sharing;
mod timing;
mod together;
