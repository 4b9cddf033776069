//! The disk.

pub mod crashes;
pub mod disk;
pub mod disk_faults;
pub mod resuming;
pub mod slow_disk;
