//! One request from top to bottom: the edge's own answers, then bypass or the cache, then error pages and
//! header edits.

mod admission;
mod bypass;
mod explain;
mod handler;
mod peer_server;
pub mod synthetic;
mod warm;

pub use self::admission::reserve_for_request;
pub use self::explain::{Explanation, explain};
pub use self::handler::Proxy;
pub use self::peer_server::answer_peer;
pub use self::warm::warm;
