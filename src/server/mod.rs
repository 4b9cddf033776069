//! Listeners, TLS, connection limits and tunnels.

mod acme;
mod activity;
mod batched;
mod certificates;
mod client;
mod connection;
mod front;
mod half_close;
mod http1;
mod listener;
mod logins;
mod port;
mod request_line;
mod tracked;
mod tunnel;
mod workers;

pub use self::acme::{Fleet, check_writable, keep_certified};
pub use self::certificates::Certificates;
pub use self::front::Front;
pub use self::listener::bind;
pub use self::port::Port;
pub use self::workers::{Worker, Workers};
