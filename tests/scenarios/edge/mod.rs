//! Starting, reloading, upgrading and stopping.

pub mod operating;
pub mod upgrading;
