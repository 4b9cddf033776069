//! The stages of the pipeline around the cache.

pub mod claims;
pub mod esi;
pub mod guarding;
pub mod own_answers;
pub mod posting;
pub mod proxying;
mod refetching;
