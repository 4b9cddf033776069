//! Reading edge.toml.

pub mod including;
pub mod presets;
pub mod rules;
