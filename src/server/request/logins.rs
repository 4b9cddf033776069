//! Remembers that a client has logged in by NTLM or Negotiate. Its later requests on the same connection carry no
//! credentials, and yet the origin answers them for that user.

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::config::Server;
use crate::observe::Reason;
use crate::origin::Pinned;
use crate::policy::{Audience, Request};

/// A trusted proxy may send several visitors over one connection, even from one address. So there a login
/// serves only the requests that carry credentials, and only from its own visitor's address.
#[derive(Default)]
pub struct Logins(OnceLock<Mutex<(IpAddr, Arc<Pinned>)>>);

impl Logins {
    /// If the request is part of a login, keeps it from the cache and returns the origin connections for it.
    #[inline]
    pub fn apply(&self, request: &mut Request, server: &Server) -> Option<Arc<Pinned>> {
        let client = request.arrival.client;
        let logs_in = request.bypass == Some(Reason::ConnectionLogin);
        let mut login =
            if logs_in { self.0.get_or_init(|| (client, Arc::default()).into()) } else { self.0.get()? }
                .lock();
        if !logs_in && server.trusts(request.arrival.peer) {
            return None;
        }
        if login.0 != client {
            *login = (client, Arc::default());
        }
        (request.bypass, request.audience) = (Some(Reason::ConnectionLogin), Audience::Credentials);
        Some(login.1.clone())
    }
}
