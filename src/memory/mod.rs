//! The memory account, and giving freed memory back to the system.

mod budget;
pub mod peak;
mod waiting;

pub use self::budget::{Budget, Charge, MAX_HELD_WHILE_WAITING, Part, Slack, UploadKind};
pub use self::waiting::CountedConnection;
