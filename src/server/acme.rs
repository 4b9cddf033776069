//! Certificates by ACME (RFC 8555) with the HTTP challenge: one for each host, so that a name that
//! cannot be proved holds up no other.
//!
//! `state_dir` has a folder for each directory URL, holding `account.json` and a `<host>.pem` with
//! the key and then the chain. Files are replaced by rename, so a crash leaves the old or the new.

use std::collections::HashMap;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use instant_acme::{
    Account, AuthorizationStatus, ChallengeType, Identifier, NewAccount, NewOrder, OrderStatus, RetryPolicy,
};

use super::certificates::Certificate;
use super::{Certificates, Front};
use crate::clock::Time;
use crate::config::pem;
use crate::config::tls::Acme;
use crate::net::{BoxError, client_tls};

const FIRST_RETRY: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_secs(6 * 3600);
const ORDER_TIMEOUT: Duration = Duration::from_secs(180);

/// Keeps every certificate current, from files and by ACME, for as long as it runs.
pub async fn keep_certified(front: Arc<Front>) {
    let certificates = &front.certificates;
    let interval = || front.snapshot.load().config.tls.refresh_interval;
    let files = async {
        loop {
            tokio::time::sleep(interval()).await;
            let certificates = certificates.clone();
            tokio::task::spawn_blocking(move || certificates.refresh_files()).await.ok();
        }
    };
    let orders = async {
        let mut retries = HashMap::new();
        loop {
            renew_due(&front, &mut retries).await;
            tokio::time::sleep(interval()).await;
        }
    };
    tokio::join!(files, orders);
}

/// `retries` has, for each failing name, when to try again and how long the wait was.
async fn renew_due(front: &Front, retries: &mut HashMap<String, (Time, Duration)>) {
    let (snapshot, certificates) = (front.snapshot.load_full(), &*front.certificates);
    let Some(acme) = &snapshot.config.tls.acme else { return };
    let mut names = Acme::names(&snapshot.config.sites);
    names.retain(|name| !certificates.file_covers(name));
    for name in names.iter().filter(|name| certificates.issued(name).is_none()) {
        let path = certificate_path(acme, name);
        if let Ok(key) = pem::read_certified_key(&path, &path) {
            certificates.set_issued(name, Certificate::new(key));
        }
    }
    for name in names {
        let now = front.clock.now();
        let current =
            certificates.issued(&name).is_some_and(|certificate| now < renewal_time(&certificate, acme));
        if current || retries.get(&name).is_some_and(|(due, _)| now < *due) {
            continue;
        }
        let issued = tokio::time::timeout(ORDER_TIMEOUT, order(&name, acme, certificates)).await;
        certificates.clear_proofs();
        match issued.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(certificate) => {
                tracing::info!(
                    "got a certificate for {name}, valid until {}",
                    certificate.valid_until.rfc3339()
                );
                certificates.set_issued(&name, certificate);
                retries.remove(&name);
            }
            Err(error) => {
                let wait = retries.get(&name).map_or(FIRST_RETRY, |(_, wait)| (*wait * 4).min(LONGEST_RETRY));
                tracing::warn!(
                    "cannot get a certificate for {name}: {error}; trying again in {}",
                    humantime::format_duration(wait)
                );
                retries.insert(name, (now + wait, wait));
            }
        }
    }
}

fn renewal_time(certificate: &Certificate, acme: &Acme) -> Time {
    let lifetime = certificate.valid_until.since(certificate.valid_from);
    // A setting longer than the lifetime would otherwise order without end.
    let before = acme.renew_before.map_or(lifetime / 3, |before| before.min(lifetime - lifetime / 100));
    certificate.valid_until - before
}

async fn order(name: &str, acme: &Acme, certificates: &Certificates) -> Result<Certificate, BoxError> {
    let account = account(acme).await?;
    let identifiers = [Identifier::Dns(name.to_owned())];
    let mut order = match account.new_order(&NewOrder::new(&identifiers)).await {
        Err(instant_acme::Error::Api(problem))
            if problem.r#type.as_deref().is_some_and(|kind| kind.ends_with("accountDoesNotExist")) =>
        {
            let path = folder(acme).join("account.json");
            std::fs::rename(&path, path.with_extension("json.unknown"))?;
            return Err("the authority no longer knows the account, so a new one will be made".into());
        }
        order => order?,
    };
    let mut authorizations = order.authorizations();
    while let Some(mut authorization) = authorizations.next().await.transpose()? {
        if authorization.status != AuthorizationStatus::Valid {
            let mut challenge =
                authorization.challenge(ChallengeType::Http01).ok_or("no HTTP challenge is offered")?;
            certificates
                .set_proof(challenge.token.clone(), challenge.key_authorization().as_str().to_owned());
            challenge.set_ready().await?;
        }
    }
    let patience = RetryPolicy::new().timeout(ORDER_TIMEOUT / 2);
    if order.poll_ready(&patience).await? != OrderStatus::Ready {
        return Err(
            "the challenge failed; the name must lead to this edge's plain HTTP port, as port 80".into()
        );
    }
    let key = order.finalize().await?;
    let chain = order.poll_certificate(&patience).await?;
    let path = certificate_path(acme, name);
    save(&path, format!("{key}\n{chain}").as_bytes())?;
    Ok(Certificate::new(pem::read_certified_key(&path, &path)?))
}

async fn account(acme: &Acme) -> Result<Account, BoxError> {
    let connector = hyper_rustls::HttpsConnectorBuilder::new().with_tls_config(client_tls(&acme.ca)?);
    let client = Client::builder(TokioExecutor::new()).build(connector.https_only().enable_http1().build());
    let builder = Account::builder_with_http(Box::new(client));
    let path = folder(acme).join("account.json");
    if path.exists() {
        let unreadable = |error: &dyn std::error::Error| format!("cannot read {}: {error}", path.display());
        let saved = std::fs::read(&path).map_err(|error| unreadable(&error))?;
        return Ok(builder
            .from_credentials(serde_json::from_slice(&saved).map_err(|error| unreadable(&error))?)
            .await?);
    }
    // Found out now, this costs the authority no account that we could not keep.
    save(&path.with_file_name("directory.txt"), acme.directory.as_bytes())?;
    let contact: Vec<_> = acme.contact.as_deref().into_iter().collect();
    let details =
        NewAccount { contact: &contact, terms_of_service_agreed: true, only_return_existing: false };
    let (account, credentials) = builder.create(&details, acme.directory.clone(), None).await?;
    save(&path, &serde_json::to_vec_pretty(&credentials)?)?;
    Ok(account)
}

/// Apart for each authority, so that a staging certificate is not kept after the switch to production.
fn folder(acme: &Acme) -> PathBuf {
    let name = acme.directory.trim_start_matches("https://");
    acme.state_dir.join(name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.' && c != '-', "_"))
}

fn certificate_path(acme: &Acme, name: &str) -> PathBuf {
    folder(acme).join(format!("{name}.pem"))
}

fn save(path: &Path, contents: &[u8]) -> Result<(), String> {
    let write = || {
        path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        let draft = path.with_added_extension("new");
        let mut file =
            std::fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(contents)?;
        file.sync_all()?;
        std::fs::rename(draft, path)
    };
    write().map_err(|error| format!("cannot write {}: {error}", path.display()))
}
