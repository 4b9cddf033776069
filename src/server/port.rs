//! What a listening port speaks, and to whom.

use tokio_rustls::TlsAcceptor;

use super::relay::Destination;

#[derive(Clone)]
pub struct Port {
    pub tls: Option<TlsAcceptor>,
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
            private: None,
            beside_visitors: true,
            destination: Destination::Visitors,
            relayed_tls: None,
        }
    }

    pub fn private(router: axum::Router, destination: Destination) -> Self {
        Self { tls: None, private: Some(router), beside_visitors: false, destination, relayed_tls: None }
    }
}
