//! One request from top to bottom: access, the edge's own answers, then bypass or the cache, then error pages
//! and header edits.

mod access;
mod admission;
mod bypass;
mod error_pages;
mod esi;
mod explain;
mod handler;
mod mutations;
mod peer_server;
mod reads;
mod stages;
pub mod synthetic;
mod verifier;
mod warm;

pub use self::admission::reserve_for_request;
pub use self::explain::{Explanation, Fragment, explain};
pub use self::handler::Answering;
pub use self::peer_server::answer_peer;
pub use self::stages::Proxy;
pub use self::warm::warm;
