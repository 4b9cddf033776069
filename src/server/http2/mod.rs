//! Running HTTP/2 streams, and gathering their writes.

pub mod batched;
pub mod executor;
