//! Moving the copies in memory to the next process, over a socket, while that one serves.
//!
//! The sender has retired, so its ledger no longer changes, and it sends only what is alive by that ledger. Every later
//! purge is applied by the receiver, and is newer than the lease that it gives to all that arrives.

mod frame;
mod receive;
mod send;

pub use self::receive::{Intake, Numbering};
pub use self::send::send;
