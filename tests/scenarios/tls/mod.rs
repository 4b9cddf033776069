//! Certificates.

pub mod acme_settings;
pub mod authority_faults;
pub mod certificates;
pub mod on_demand;
mod scripted_authority;
