//! What purges reach.

pub mod purging;
pub mod races;
pub mod selectors;
