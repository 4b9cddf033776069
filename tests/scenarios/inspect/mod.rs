//! Tags and links in bodies.

pub mod crowds;
pub mod finding;
