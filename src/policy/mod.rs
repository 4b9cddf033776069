//! The rules of HTTP as pure functions: no I/O, no clock, no shared state.

pub mod cache;
pub mod forward;
pub mod headers;
pub mod request;
#[cfg(test)]
mod tests;

pub use self::request::arrival::{Arrival, subscriber};
pub use self::request::audience::Audience;
pub use self::request::canonical::{Content, Request};
pub use self::request::host::Host;
pub use self::request::key::{Key, KeyBuilder};
pub use self::request::steps::Routed;
