//! Reading TOML: tables, single values, includes and presets.

pub mod account;
pub mod by_status;
pub mod certificate;
pub mod error;
pub mod escapes;
pub mod include;
mod lookalikes;
pub mod pem;
pub mod preset;
pub mod table;
pub mod values;
