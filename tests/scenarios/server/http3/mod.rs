//! HTTP/3. Clients that are not ours are in `tests/external`.

mod frames;
mod serving;
mod stalling;
mod stopping;

use std::net::SocketAddr;

use crate::support::*;

const INTERNAL_ERROR: Broken = Broken::Reset(0x102);
const REJECTED: Broken = Broken::Reset(0x10b);
const MALFORMED: Broken = Broken::Reset(0x10e);

struct Quic {
    rig: Rig,
    authority: Authority,
}

fn settings(authority: &Authority, more: &str) -> String {
    format!("{}\ntls.http3 = true\n{more}", authority.edge_settings())
}

impl Quic {
    fn new(top: &str, site: &str, handler: impl Fn(&Message) -> Script + Send + Sync + 'static) -> Self {
        let authority = Authority::new();
        Self { rig: Rig::configured(&settings(&authority, top), site, Origin::new(handler)), authority }
    }

    fn tls_address(&self) -> SocketAddr {
        self.edge.tls_addresses()[0]
    }

    fn connect(&self) -> Http3 {
        Http3::connect(self.tls_address(), &self.authority)
    }

    fn with_window(&self, window: u32) -> Http3 {
        Http3::with_window(self.tls_address(), &self.authority, window).unwrap()
    }
}

impl std::ops::Deref for Quic {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.rig
    }
}

/// `X-Cache` and the body, as in `HIT v1`.
fn summary(response: &http::Response<Vec<u8>>) -> String {
    format!(
        "{} {}",
        response.headers()["x-cache"].to_str().unwrap(),
        String::from_utf8_lossy(response.body())
    )
}
