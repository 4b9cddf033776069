//! Who may ask: guards, passwords, and logins that belong to a connection.

pub mod access;
pub mod logins;
pub mod verifier;
