//! Certificates.

pub mod certificates;
