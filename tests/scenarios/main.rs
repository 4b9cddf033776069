//! Scenarios over real sockets, grouped as `src/` is, and linked as one test binary.

#[path = "../support/mod.rs"]
mod support;

mod admin;
mod cache;
mod cli;
mod config;
mod deliver;
mod edge;
mod inspect;
mod origin;
mod proxy;
mod purge;
mod server;
mod store;
mod tls;
