//! Fitting what the cache served to one client: its conditions, its range and its coding.

mod answer;
mod compress;
mod deliverer;
mod plan;
mod shape;
mod slices;

pub use self::answer::Answer;
pub use self::deliverer::Deliverer;
