//! The ways to ask for a purge: our own API, webhooks, and the protocols of other caches.

pub mod api;
pub mod compat;
pub mod matches;
pub mod webhook;
