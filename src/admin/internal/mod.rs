//! The routes that only other edges call.

pub mod handover;
pub mod peer;
