//! The rules of HTTP caching as pure functions: no I/O, no clock, no shared state.

pub mod accept;
pub mod access;
pub mod advice;
pub mod alt_svc;
mod arrival;
mod bypass;
pub mod cache_control;
pub mod conditional;
pub mod content;
mod credentials;
pub mod decode;
pub mod encoding;
pub mod esi;
pub mod fields;
pub mod forwarding;
pub mod found;
pub mod freshness;
pub mod graphql;
mod guarded_path;
mod host;
pub mod json;
mod key;
pub mod location;
pub mod query;
pub mod range;
mod request;
pub mod rewrite;
pub mod steps;
pub mod storability;
pub mod tags;
#[cfg(test)]
mod tests;
pub mod update;
pub mod vary;

pub use self::arrival::{Arrival, subscriber};
pub use self::host::Host;
pub use self::key::{Key, KeyBuilder};
pub use self::request::{Audience, Content, Request};
