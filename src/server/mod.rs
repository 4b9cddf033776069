//! Listeners, TLS, connection limits and tunnels.

mod acme;
mod activity;
mod batched;
mod certificates;
mod chunk;
mod client;
mod connection;
mod footprint;
mod front;
mod half_close;
mod http1;
mod inbound;
mod listener;
mod logins;
mod pace;
mod port;
mod registry;
mod request_line;
mod shed;
mod stream;
mod tracked;
mod tunnel;
mod watchdog;
mod watched;
mod workers;

pub use self::acme::{Fleet, check_writable, keep_certified};
pub use self::certificates::Certificates;
pub use self::front::Front;
pub use self::listener::bind;
pub use self::port::Port;
pub use self::shed::make_room;
pub use self::workers::{Worker, Workers};
