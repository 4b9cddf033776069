//! Certificates by ACME (RFC 8555) with the HTTP challenge: one for each host, so that a name that
//! cannot be proved holds up no other.

mod authority;
mod fleet;
mod renew;
mod state;

pub use self::fleet::Fleet;
pub use self::renew::keep_certified;
pub use self::state::check_writable;
