//! Whether a response may be stored, for whom, and for how long.

pub mod freshness;
pub mod storability;
pub mod update;
pub mod vary;
