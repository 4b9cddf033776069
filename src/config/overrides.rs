//! Flags and variables, which beat the file.

use std::net::SocketAddr;

use http::HeaderValue;

use super::{Listen, OriginUrl, Secret};

#[derive(Clone, Debug, Default)]
pub struct Overrides {
    pub origin: Option<OriginUrl>,
    pub origin_host: Option<HeaderValue>,
    pub listen: Vec<Listen>,
    /// Used only if nothing else says where to listen.
    pub default_listen: Option<SocketAddr>,
    pub admin: Option<SocketAddr>,
    pub admin_token: Option<Secret>,
    pub memory: Option<u64>,
}
