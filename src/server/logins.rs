//! Remembers that a client has logged in by NTLM or Negotiate. Its later requests on the same connection carry no
//! credentials, and yet the origin answers them for that user.

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::observe::Reason;
use crate::origin::Pinned;
use crate::policy::Request;

/// A trusted proxy may send several visitors over one connection, so a login is also tied to its visitor's address.
#[derive(Default)]
pub struct Logins(OnceLock<Mutex<(IpAddr, Arc<Pinned>)>>);

impl Logins {
    /// If the request is part of a login, keeps it from the cache and returns the origin connections for it.
    #[inline]
    pub fn apply(&self, request: &mut Request) -> Option<Arc<Pinned>> {
        let (client, logs_in) = (request.arrival.client, request.bypass == Some(Reason::ConnectionLogin));
        let mut login =
            if logs_in { self.0.get_or_init(|| (client, Arc::default()).into()) } else { self.0.get()? }
                .lock();
        if login.0 != client {
            if !logs_in {
                return None;
            }
            *login = (client, Arc::default());
        }
        request.bypass = Some(Reason::ConnectionLogin);
        Some(login.1.clone())
    }
}
