//! Listeners, TLS, connection limits and tunnels.

mod acme;
mod activity;
mod batched;
mod certificates;
mod connection;
mod front;
mod listener;
mod tracked;
mod tunnel;
mod workers;

pub use self::acme::keep_certified;
pub use self::certificates::Certificates;
pub use self::front::Front;
pub use self::listener::{Port, bind};
pub use self::workers::{Worker, Workers};
