//! What an origin is told of a request, and how the URLs in its answer become the visitor's.

pub mod alt_svc;
pub mod cors;
pub mod forwarding;
pub mod location;
pub mod preconditions;
pub mod redirect;
pub mod rewrite;
pub mod server_timing;
pub mod urls;
pub mod visitor;
