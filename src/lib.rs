//! Selvedge is an HTTP caching reverse proxy whose purges are final. This crate is the `selvedge`
//! command, and lets another program run the same edge inside itself:
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let config = selvedge::Config::from_toml(
//!     r#"
//!     server.listen = "127.0.0.1:0"
//!     admin.listen = "127.0.0.1:0"
//!     site = [{ origins = "http://127.0.0.1:3000" }]
//!     "#,
//! )?;
//! let edge = selvedge::Edge::start(config).await?;
//! println!("serving on {}", edge.addresses()[0]);
//!
//! let mut purge = selvedge::Purge::default();
//! purge.tags.push("home".into());
//! edge.purge(&purge).await?;
//! edge.shutdown().await;
//! # Ok(())
//! # }
//! ```
#![warn(missing_docs)]

mod admin;
mod body;
mod cache;
mod cli;
mod clock;
mod cluster;
mod config;
mod cpu;
mod deliver;
mod edge;
mod fetch;
mod flight;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;
mod inspect;
mod invalidate;
mod memory;
mod net;
mod observe;
mod origin;
mod policy;
mod proxy;
mod purge;
mod server;
mod store;
mod tls;

#[doc(hidden)]
pub use self::cli::main as __main;
pub use self::clock::Clock;
pub use self::config::{Config, ConfigError};
pub use self::edge::{Edge, StartError};
pub use self::purge::{Purge, PurgeError};
