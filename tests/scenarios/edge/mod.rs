//! Starting, reloading, upgrading and stopping.

pub mod customers;
pub mod keeping_memory;
pub mod listeners;
pub mod operating;
pub mod reload_command;
pub mod upgrading;
