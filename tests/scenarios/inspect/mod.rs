//! Tags and links in bodies.

pub mod finding;
