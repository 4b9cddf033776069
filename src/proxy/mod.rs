//! What becomes of a request. `pipeline.rs` has the order, and every other file here is one of its stages or callers.

mod admission;
mod auth;
mod edit;
mod error_pages;
mod esi;
mod explain;
mod hot_pages;
mod pass;
mod peer_server;
mod pipeline;
mod progress;
mod readers;
mod refetch;
mod state;
pub mod synthetic;
mod warm;

pub use self::admission::reserve_for_request;
pub use self::auth::logins::Logins;
pub use self::edit::Edited;
pub use self::explain::{Explanation, Fragment, explain};
pub use self::pass::reads::Sent;
pub use self::peer_server::answer_peer;
pub use self::pipeline::{Answering, Incoming};
pub use self::refetch::refetch_hot_pages;
pub use self::state::Proxy;
pub use self::warm::warm;
