//! Asking origins, and shielding them.

pub mod rewriting;
pub mod scanning;
pub mod shielding;
pub mod transports;
