//! Reading edge.toml.

pub mod changing;
mod including;
pub mod presets;
pub mod rules;
