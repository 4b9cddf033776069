//! Fitting a response to one client.

pub mod bodies;
mod preconditions;
pub mod slices;
