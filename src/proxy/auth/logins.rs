//! Remembers that a client has logged in by NTLM or Negotiate. Its later requests on the same connection carry no
//! credentials, and yet the origin answers them for that user.

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::config::Server;
use crate::observe::Reason;
use crate::origin::Pinned;
use crate::policy::Request;
use crate::policy::request::arrival;

/// A proxy may send several visitors over one connection, even from one address. So there a login
/// serves only the requests that carry credentials, and only from its own visitor's address.
#[derive(Default)]
pub struct Logins(OnceLock<Mutex<(IpAddr, Arc<Pinned>)>>);

impl Logins {
    /// The origin connections for a request that is part of a login.
    #[inline]
    pub fn pinned_for(&self, request: &Request, server: &Server) -> Option<Arc<Pinned>> {
        let client = request.arrival.client;
        let logs_in = request.bypass == Some(Reason::ConnectionLogin);
        let mut login =
            if logs_in { self.0.get_or_init(|| (client, Arc::default()).into()) } else { self.0.get()? }
                .lock();
        if !logs_in && (server.trusts(request.arrival.peer) || arrival::is_forwarded(&request.headers)) {
            return None;
        }
        if login.0 != client {
            *login = (client, Arc::default());
        }
        Some(login.1.clone())
    }
}
