//! Reading edge.toml.

pub mod changing;
mod including;
mod mistaken_rules;
pub mod presets;
mod roots;
pub mod rules;
