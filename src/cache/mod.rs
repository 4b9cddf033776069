//! The cache: what to do with a request is decided by pure functions, and carried out by one loop.

mod decide;
mod file_check;
mod judge;
mod lookup;
#[cfg(test)]
mod model;
mod requester;
#[cfg(test)]
mod samples;
mod served;
mod service;
#[cfg(test)]
mod tests;

pub use self::decide::Decision;
pub use self::lookup::{Hit, Miss};
pub use self::served::{Failure, Served, Source};
pub use self::service::Cache;
