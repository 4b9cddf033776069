//! How a request reaches one origin. A transport makes one try, and knows nothing of limits, health or other origins.
//!
//! A new kind of origin is one file here that implements `Transport`, and one line in `for_origin`.

pub mod client;
mod http_origin;
mod interface;
mod pinned;
mod s3;
mod signing;
mod upload;

use std::sync::Arc;

pub use self::client::call::{call, call_for_host};
pub use self::client::connection::{Connection, Needs};
pub use self::client::pool::Pool;
pub use self::client::resolver::Resolver;
pub use self::client::spelling::Spelling;
use self::http_origin::HttpOrigin;
pub use self::interface::{Download, Fault, Sent, Transport, Try, with_causes};
pub use self::pinned::Pinned;
use self::s3::Bucket;
pub use self::upload::{Progress, UPLOAD_WINDOW, Upload};
use crate::config::{self, OriginUrl};

/// The transport that holds an origin's connections. It outlives a reload.
pub fn for_origin(url: &OriginUrl, settings: &config::Upstream, threads: usize) -> Arc<dyn Transport> {
    Arc::new(HttpOrigin::new(url, &settings.ca, threads))
}

/// The same transport, with what one route's settings add to it.
pub fn for_route(
    origin: Arc<dyn Transport>,
    url: &OriginUrl,
    settings: &config::Upstream,
) -> Arc<dyn Transport> {
    match &settings.s3 {
        Some(keys) => Arc::new(Bucket { origin, url: url.clone(), keys: keys.clone() }),
        None => origin,
    }
}
