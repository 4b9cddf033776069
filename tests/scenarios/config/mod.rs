//! Reading edge.toml.

pub mod changing;
mod including;
mod mistaken_rules;
mod mistakes;
pub mod presets;
mod roots;
pub mod rules;
