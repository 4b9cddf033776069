//! Handing over to another process. No two processes ever serve from a store at once, so a purge stays final.
//!
//! ```text
//!   old: start the binary, send the sockets ─►  new: read the configuration, bind new ports
//!   old: stop accepting, let go of the disk ◄─  Prepared
//!                                  Released ─►  new: open the disk, accept
//!   old: send the copies in memory,         ◄─  Serving
//!        finish its responses, and exit
//! ```
//!
//! Between `Prepared` and `Serving` the kernel queues connections. If the new process fails there, the old one
//! starts a fresh edge on the same sockets.

mod message;
mod predecessor;
mod service;
mod successor;

pub use self::predecessor::Predecessor;
pub use self::service::Service;
