//! The state of one connection on any protocol: its pace, its memory and its timeouts.

pub mod activity;
pub mod admission;
pub mod footprint;
pub mod idle;
pub mod lull;
pub mod pace;
pub mod registry;
pub mod stopping;
pub mod stream;
pub mod watchdog;
pub mod watched;
