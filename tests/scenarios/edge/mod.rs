//! Starting, reloading, upgrading and stopping.

pub mod keeping_memory;
pub mod operating;
pub mod upgrading;
