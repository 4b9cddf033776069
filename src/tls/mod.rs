//! The certificates that visitors are shown, and getting them by ACME.

mod acme;
mod certificates;
mod ciphers;

pub use self::acme::{Fleet, check_writable, keep_certified};
pub use self::certificates::Certificates;
