//! Certificates by ACME (RFC 8555): one for each name, each in a task of its own, so that a name that cannot be
//! proved holds up no other. `renew` starts those tasks, and `obtain` has the steps of one.

mod account;
mod ask;
mod challenge;
mod dns_hook;
mod failure;
mod fleet;
mod limits;
mod obtain;
mod order;
mod renew;
mod schedule;
mod shared;
mod state;
mod step;
mod transport;
mod wanted;

pub use self::fleet::Fleet;
pub use self::renew::keep_certified;
pub use self::state::{check_writable, load_saved};
