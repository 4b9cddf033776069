//! Requests that go to the origin as they are, and what their answers do to the store.

mod changes;
pub mod forward;
mod mutations;
mod own_etag;
pub mod reads;
