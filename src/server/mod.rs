//! From bytes to requests and back. What becomes of a request is decided in `proxy/`.

mod bind;
mod conn;
mod context;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
mod http1;
mod http2;
pub mod http3;
mod port;
mod relay;
mod request;
mod shed;
mod tcp;
mod workers;

pub use self::bind::{bind, bind_udp, place_of};
pub use self::conn::idle::IdleConnections;
pub use self::context::ServerContext;
pub use self::port::Port;
pub use self::relay::{Destination, Relay};
pub use self::shed::make_room;
pub use self::tcp::relayed::{RelayedPorts, accept_relayed};
pub use self::workers::{Worker, Workers};
