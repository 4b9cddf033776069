//! Stored objects and the memory and disk that hold them.

mod budget;
pub mod disk;
mod file_body;
mod head;
mod memory;
mod object;
mod pool;
mod recent_keys;
pub mod sweeper;

pub use self::budget::{Budget, Charge};
pub use self::file_body::{CHUNK, FileBody};
pub use self::head::Head;
pub use self::memory::{Insertion, Store};
pub use self::object::{Content, Meta, Object, SEGMENT, Slicing};
pub use self::recent_keys::RecentKeys;
