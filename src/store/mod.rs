//! Stored objects and the memory and disk that hold them.

mod body;
mod budget;
pub mod disk;
mod file_body;
mod gather;
mod get;
mod head;
mod memory;
mod object;
mod offered;
pub mod peak;
mod pool;
mod recent_keys;
pub mod sizing;
pub mod sweeper;

pub use self::body::{Body, BodyStream, InMemory, Polled};
pub use self::budget::{Budget, Charge, Part, Slack};
pub use self::file_body::{CHUNK, FileBody};
pub use self::gather::{Gathered, gather};
pub use self::get::{Query, Stored};
pub use self::head::Head;
pub use self::memory::{Insertion, Store};
pub use self::object::{Content, Meta, Object, SEGMENT, Slicing};
pub use self::recent_keys::RecentKeys;
