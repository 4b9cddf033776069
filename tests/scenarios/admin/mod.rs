//! The admin API and its tools.

pub mod api;
pub mod auditing;
pub mod dialects;
pub mod explaining;
pub mod ghost;
pub mod sizing;
pub mod slow_requests;
pub mod tailing;
pub mod tracing;
pub mod warming;
pub mod watching;
pub mod webhook_reach;
pub mod webhooks;
