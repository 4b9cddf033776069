//! Accepting TCP connections and driving each one, whether it speaks HTTP/1 or HTTP/2.

mod batched;
pub mod connection;
pub mod listener;
mod proxy_protocol;
pub mod relayed;
mod resting;
mod speaking;
