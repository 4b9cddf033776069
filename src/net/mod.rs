//! Sockets and their timeouts, for visitors and origins alike.

mod blocking;
mod cap;
mod channel;
pub mod descriptors;
mod memory_file;
mod mirror;
mod prefixed;
mod socket;
mod stall;
mod tls;
pub mod unix;

pub use self::blocking::BlockingCalls;
pub use self::cap::{Cap, SharedSlot, Slot, Wanting, Watcher};
pub use self::channel::Channel;
pub use self::mirror::Mirrors;
pub use self::prefixed::Prefixed;
pub use self::socket::{KERNEL_UNSENT, Socket};
pub use self::stall::{Stall, Stalled};
pub use self::tls::client_tls;

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
