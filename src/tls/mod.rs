//! The certificates that visitors are shown, and getting them by ACME.

mod acme;
mod certificate;
mod certificates;
mod ciphers;
mod demands;
mod from_files;
mod hello;
mod names;
mod proofs;

pub use self::acme::{Fleet, check_writable, keep_certified, load_saved};
pub use self::certificates::Certificates;
pub use self::hello::{accept_by_hello, depends_on_hello};
