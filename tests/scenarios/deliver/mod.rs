//! Fitting a response to one client.

pub mod bodies;
pub mod slices;
