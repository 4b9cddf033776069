//! Asking origins, and shielding them.

pub mod readers;
mod rewriting;
pub mod scanning;
pub mod shielding;
pub mod transports;
