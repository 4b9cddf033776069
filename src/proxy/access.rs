//! Lets a guarded request in, or refuses it. A password that has been checked before costs one digest.

use std::net::IpAddr;
use std::sync::Arc;

use super::verifier::Verifier;
use crate::config::User;
use crate::observe::Reason;
use crate::policy::request::access::Guarded;

pub enum Access {
    Granted,
    Refused(Reason),
    /// The password has yet to be hashed.
    Undecided(Login),
}

pub struct Login {
    client: IpAddr,
    /// The named user in each file that has yet to agree.
    users: Vec<Arc<User>>,
    password: Vec<u8>,
}

pub fn check(guarded: &Guarded, client: IpAddr) -> Access {
    if !guarded.admits(client) {
        return Access::Refused(Reason::Forbidden);
    }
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
    if users.is_empty() { Access::Granted } else { Access::Undecided(Login { client, users, password }) }
}

impl Access {
    pub async fn decide(self, verifier: &Verifier, site: &Arc<str>) -> Result<(), Reason> {
        match self {
            Self::Granted => Ok(()),
            Self::Refused(reason) => Err(reason),
            Self::Undecided(Login { client, users, password }) => {
                for user in users {
                    verifier
                        .verify(site, client, user, &password)
                        .await?
                        .then_some(())
                        .ok_or(Reason::Unauthorized)?;
                }
                Ok(())
            }
        }
    }
}
