//! What a listening port speaks, and to whom.

use tokio_rustls::TlsAcceptor;

#[derive(Clone)]
pub struct Port {
    pub tls: Option<TlsAcceptor>,
    /// What answers on a port that is not for visitors.
    pub private: Option<axum::Router>,
    /// Whether its connections are counted together with visitors'.
    pub beside_visitors: bool,
}

impl Port {
    pub fn public(tls: Option<TlsAcceptor>) -> Self {
        Self { tls, private: None, beside_visitors: true }
    }

    pub fn private(router: axum::Router) -> Self {
        Self { tls: None, private: Some(router), beside_visitors: false }
    }
}
