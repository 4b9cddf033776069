//! From a request as it was sent to the one form that rules, the key and the origin all see.

pub mod access;
pub mod arrival;
pub mod bypass;
pub mod canonical;
pub mod claims;
mod classify;
pub mod content;
pub mod credentials;
pub mod guarded_path;
pub mod host;
pub mod key;
pub mod query;
pub mod steps;
