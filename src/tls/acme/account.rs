//! This node's account with the authority: read from the state folder, or made once.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use instant_acme::{Account, ExternalAccountKey, NewAccount};
use tokio::sync::Mutex;

use super::failure::{Cause, Failure};
use super::state::{check_writable, folder, save};
use super::transport::Transport;
use crate::clock::Clock;
use crate::config::tls::Acme;

/// An open account holds the authority's directory, which may change.
const REOPEN_AFTER: Duration = Duration::from_hours(1);

/// The last opening. Those who need the account take turns, so that only one is ever made.
#[derive(Default)]
pub struct SharedAccount(Mutex<Option<Opening>>);

struct Opening {
    settings: Acme,
    ended: Instant,
    result: Result<Account, Failure>,
}

impl SharedAccount {
    pub async fn get(&self, acme: &Acme, clock: &Clock) -> Result<Account, Failure> {
        let asked = Instant::now();
        let mut last = self.0.lock().await;
        if let Some(Opening { settings, ended, result }) = &*last
            && settings == acme
            // Those who have waited for an opening share its failure too.
            && (*ended >= asked || (result.is_ok() && ended.elapsed() < REOPEN_AFTER))
        {
            return result.clone();
        }
        let result = open(acme, clock).await.map_err(|failure| {
            let cause = match failure.cause {
                Cause::Limited { wait, .. } => Cause::Limited { wait, every_name: true },
                _ => Cause::Account,
            };
            Failure { cause, ..failure }
        });
        *last = Some(Opening { settings: acme.clone(), ended: Instant::now(), result: result.clone() });
        result
    }

    /// Sets aside an account that the authority does not know, unless another order has done so.
    pub async fn discard(&self, unknown: &Account, acme: &Acme) -> Failure {
        let mut last = self.0.lock().await;
        let is_that = |last: &mut Opening| last.result.as_ref().is_ok_and(|known| known.id() == unknown.id());
        let path = path(acme);
        let mut text = "the authority no longer knows the account, so a new one will be made".to_owned();
        if last.take_if(is_that).is_some()
            && let Err(error) = std::fs::rename(&path, path.with_extension("json.unknown"))
        {
            text =
                format!("the authority no longer knows the account; cannot move {}: {error}", path.display());
        }
        Failure { cause: Cause::Account, text }
    }
}

fn path(acme: &Acme) -> PathBuf {
    folder(acme).join("account.json")
}

async fn open(acme: &Acme, clock: &Clock) -> Result<Account, Failure> {
    let transport = Transport::new(acme, clock.clone()).map_err(|error| Failure::other(error.to_string()))?;
    let builder = Account::builder_with_http(Box::new(transport));
    let path = path(acme);
    if path.exists() {
        let unreadable = |error: &dyn std::error::Error| {
            Failure::other(format!("cannot read {}: {error}", path.display()))
        };
        let saved = std::fs::read(&path).map_err(|error| unreadable(&error))?;
        let credentials = serde_json::from_slice(&saved).map_err(|error| unreadable(&error))?;
        return Ok(builder.from_credentials(credentials).await?);
    }
    // Found out now, this costs the authority no account that we could not keep.
    check_writable(acme).map_err(Failure::other)?;
    let contact: Vec<_> = acme.contact.as_deref().into_iter().collect();
    let details =
        NewAccount { contact: &contact, terms_of_service_agreed: true, only_return_existing: false };
    let binding = acme.eab.as_ref().map(|eab| ExternalAccountKey::new(eab.key_id.clone(), &eab.key()));
    let created = builder.create(&details, acme.directory.clone(), binding.as_ref()).await;
    let (account, credentials) = created.map_err(|error| {
        let may_be_the_binding = binding.is_some() && matches!(error, instant_acme::Error::Api(_));
        let advice = if may_be_the_binding { "; check `key_id` and `hmac` in `tls.acme.eab`" } else { "" };
        let failure = Failure::from(error);
        Failure { text: format!("cannot make an account: {failure}{advice}"), ..failure }
    })?;
    let json = serde_json::to_vec_pretty(&credentials).map_err(|error| Failure::other(error.to_string()))?;
    save(&path, &json).map_err(Failure::other)?;
    Ok(account)
}
