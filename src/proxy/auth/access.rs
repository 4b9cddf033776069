//! Lets a guarded request in, or refuses it. A password that has been checked before costs one digest.

use std::net::IpAddr;
use std::sync::Arc;

use http::{HeaderValue, StatusCode};

use super::verifier::Verifier;
use crate::config::{Config, User};
use crate::observe::Reason;
use crate::policy::Request;
use crate::policy::forward::location;
use crate::policy::request::access::Guarded;

pub enum Access {
    Granted,
    /// It must ask again over TLS, at this redirect.
    NeedsTls((StatusCode, HeaderValue)),
    Refused(Reason),
    /// The password has yet to be hashed.
    Undecided(Box<Login>),
}

pub struct Login {
    client: IpAddr,
    /// The named user in each file that has yet to agree.
    users: Vec<Arc<User>>,
    password: Vec<u8>,
}

#[inline]
pub fn check(request: &Request, config: &Config, https_port: u16) -> Access {
    // This comes first, so that no password is asked for in the clear. The origin may be answering ACME challenges of its
    // own, which must stay on port 80.
    if config.tls.redirect_http
        && !request.arrival.https
        && !request.target.path().starts_with(location::ACME_PATHS)
    {
        return Access::NeedsTls(location::https_redirect(request, https_port));
    }
    match &request.guarded {
        Some(guarded) if !guarded.admits(&request.arrival, &request.headers, &config.server) => {
            Access::Refused(Reason::Forbidden)
        }
        Some(guarded) => check_passwords(guarded, request.arrival.client),
        None => Access::Granted,
    }
}

fn check_passwords(guarded: &Guarded, client: IpAddr) -> Access {
    let mut files = guarded.guards.iter().filter_map(|guard| guard.passwords.as_ref()).peekable();
    if files.peek().is_none() {
        return Access::Granted;
    }
    let Some((name, password)) = guarded.login() else { return Access::Refused(Reason::Unauthorized) };
    let mut users = vec![];
    for file in files {
        match file.user(&name).map(|user| (user, user.recall(&password))) {
            Some((_, Some(true))) => {}
            Some((user, None)) => users.push(user.clone()),
            _ => return Access::Refused(Reason::Unauthorized),
        }
    }
    if users.is_empty() {
        Access::Granted
    } else {
        Access::Undecided(Box::new(Login { client, users, password }))
    }
}

impl Login {
    pub async fn verify(&self, verifier: &Verifier, site: &Arc<str>) -> Result<(), Reason> {
        for user in &self.users {
            if !verifier.verify(site, self.client, user.clone(), &self.password).await? {
                return Err(Reason::Unauthorized);
            }
        }
        Ok(())
    }
}
