//! Lets a guarded request in, or refuses it. A password that has been checked before costs one digest.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use http::{HeaderValue, StatusCode};

use crate::config::{Config, ForwardAuth, User};
use crate::observe::Reason;
use crate::policy::Request;
use crate::policy::forward::location;
use crate::policy::request::access::{Applied, Guarded};

pub enum Access {
    Granted,
    /// It must ask again over TLS, at this redirect.
    NeedsTls((StatusCode, HeaderValue)),
    Refused(Reason),
    /// A password has yet to be hashed, or a login check to be asked.
    Undecided(Box<Proofs>),
}

/// What has yet to be shown before a request is let in.
pub struct Proofs {
    /// One for each guard that is still undecided.
    pub needed: Vec<Proof>,
    pub password: Vec<u8>,
}

/// Either of the two will do. At least one is given.
pub struct Proof {
    /// The user whose password the request may have.
    pub user: Option<Arc<User>>,
    pub check: Option<Arc<ForwardAuth>>,
}

#[inline]
pub fn check(request: &Request, config: &Config, https_port: &AtomicU16) -> Access {
    // This comes first, so that no password is asked for in the clear. The origin may be answering ACME challenges of its
    // own, which must stay on port 80.
    if config.tls.redirect_http
        && !request.arrival.https
        && !request.target.path().starts_with(location::ACME_PATHS)
    {
        return Access::NeedsTls(location::https_redirect(request, https_port.load(Relaxed)));
    }
    match &request.guarded {
        Some(guarded) => check_guards(guarded).unwrap_or_else(Access::Refused),
        None => Access::Granted,
    }
}

fn check_guards(guarded: &Guarded) -> Result<Access, Reason> {
    let visitors = &guarded.visitors;
    let is_kept_out = |applied: &Applied| {
        applied.denies(visitors) || (!applied.guard.satisfy_any && applied.allows(visitors) == Some(false))
    };
    if guarded.guards.iter().any(is_kept_out) {
        return Err(Reason::Forbidden);
    }
    let (name, password) = guarded.login().unzip();
    let password = password.unwrap_or_default();
    let mut needed = vec![];
    for applied in &guarded.guards {
        let check = applied.check().cloned();
        let user = applied.passwords().and_then(|file| file.user(name.as_ref()?));
        // `None` until it has been hashed.
        let is_right = user.map_or(Some(false), |user| user.recall(&password));
        let unhashed = user.filter(|_| is_right.is_none()).cloned();
        let lacks_password = applied.passwords().is_some() && is_right == Some(false);
        if !applied.guard.satisfy_any {
            if lacks_password {
                return Err(Reason::Unauthorized);
            }
            needed.extend(unhashed.map(|user| Proof { user: Some(user), check: None }));
            needed.extend(check.map(|check| Proof { user: None, check: Some(check) }));
        } else if applied.allows(visitors) != Some(true) && is_right != Some(true) {
            if lacks_password && check.is_none() {
                return Err(Reason::Unauthorized);
            }
            needed.extend((unhashed.is_some() || check.is_some()).then_some(Proof { user: unhashed, check }));
        }
    }
    Ok(if needed.is_empty() {
        Access::Granted
    } else {
        Access::Undecided(Box::new(Proofs { needed, password }))
    })
}
