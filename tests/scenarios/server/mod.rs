//! Connections and protocols.

pub mod batching;
pub mod http3;
pub mod limits;
pub mod stalling;
pub mod transparency;
