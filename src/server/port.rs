//! What a listening port speaks, and to whom.

use tokio_rustls::TlsAcceptor;

use super::relay::Destination;

#[derive(Clone)]
pub struct Port {
    pub tls: Option<TlsAcceptor>,
    /// Whether it has TLS at an address, where `tls.http3` opens a UDP port too.
    pub is_udp_possible: bool,
    /// What answers on a port that is not for visitors.
    pub private: Option<axum::Router>,
    /// Whether its connections are counted together with visitors'.
    pub beside_visitors: bool,
    /// How the relay names it.
    pub destination: Destination,
    /// For a connection that came by the relay, whether its client uses TLS.
    pub relayed_tls: Option<bool>,
}

impl Port {
    pub fn public(tls: Option<TlsAcceptor>) -> Self {
        Self {
            tls,
            is_udp_possible: false,
            private: None,
            beside_visitors: true,
            destination: Destination::Visitors,
            relayed_tls: None,
        }
    }

    pub fn private(router: axum::Router, destination: Destination) -> Self {
        Self { private: Some(router), beside_visitors: false, destination, ..Self::public(None) }
    }
}
