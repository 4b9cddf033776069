//! The settings of the whole process: its listeners, limits, stores and senders of purges.

pub mod acme;
pub mod cluster;
pub mod listen;
pub mod memory;
pub mod placement;
pub mod sections;
pub mod senders;
pub mod tls;
pub mod tracing;
