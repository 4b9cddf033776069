//! The commands.

pub mod command_line;
pub mod init;
pub mod readme;
pub mod watching;
