//! The commands.

pub mod command_line;
pub mod readme;
