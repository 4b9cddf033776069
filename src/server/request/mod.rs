//! One request on any protocol: its body on the way in, its response on the way out, its log entry and its tunnel.

pub mod chunk;
pub mod entry;
pub mod handler;
pub mod inbound;
mod pending;
mod relayed;
pub mod routed;
pub mod tracked;
pub mod tunnel;
