//! Scenarios over real sockets, linked as one test binary.

#[path = "../support/mod.rs"]
mod support;

mod admin;
mod auditing;
mod batching;
mod bodies;
mod certificates;
mod coalescing;
mod command_line;
mod crashes;
mod dialects;
mod disk;
mod disk_faults;
mod explaining;
mod finding;
mod freshness;
mod guarding;
mod including;
mod isolation;
mod limits;
mod operating;
mod own_answers;
mod presets;
mod privacy;
mod proxying;
mod purging;
mod races;
mod readme;
mod revalidation;
mod rewriting;
mod rules;
mod scanning;
mod selectors;
mod shielding;
mod sizing;
mod slices;
mod staleness;
mod stalling;
mod tailing;
mod transparency;
mod transports;
mod upgrading;
mod warming;
mod watching;
mod webhooks;
