//! Talking to the certificate authority.

use std::time::Duration;

use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use instant_acme::{
    Account, AuthorizationStatus, CertificateIdentifier, ChallengeType, Identifier, NewAccount, NewOrder,
    OrderStatus, RetryPolicy,
};

use super::fleet::Fleet;
use super::state::{check_writable, folder, save};
use crate::clock::Time;
use crate::config::tls::Acme;
use crate::net::{BoxError, client_tls};
use crate::tls::certificates::Certificate;

pub const ORDER_TIMEOUT: Duration = Duration::from_secs(180);

/// When the authority wants a certificate renewed (RFC 9773), and how long that advice holds.
pub async fn renewal_window(
    certificate: &Certificate,
    acme: &Acme,
) -> Result<(Time, Time, Duration), BoxError> {
    let (info, holds) =
        account(acme).await?.renewal_info(&identifier(certificate).ok_or("it has no identifier")?).await?;
    let [start, end] =
        [info.suggested_window.start, info.suggested_window.end].map(std::time::SystemTime::from);
    Ok((start.into(), end.into(), holds))
}

fn identifier(certificate: &Certificate) -> Option<CertificateIdentifier<'static>> {
    certificate.leaf()?.try_into().ok()
}

/// Returns the key and then the chain, in PEM. `replaces` is a certificate that the authority asked us to renew.
pub async fn order(
    name: &str,
    replaces: Option<&Certificate>,
    acme: &Acme,
    fleet: &Fleet,
) -> Result<String, BoxError> {
    let account = account(acme).await?;
    let identifiers = [Identifier::Dns(name.to_owned())];
    let mut placed = None;
    if let Some(old) = replaces.and_then(identifier) {
        // It is refused if another node's account had ordered the old one. A plain order does as well then.
        placed = account.new_order(&NewOrder::new(&identifiers).replaces(old)).await.ok().map(Ok);
    }
    let placed = match placed {
        Some(placed) => placed,
        None => account.new_order(&NewOrder::new(&identifiers)).await,
    };
    let mut order = match placed {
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
            fleet
                .share_proof(challenge.token.clone(), challenge.key_authorization().as_str().to_owned())
                .await;
            challenge.set_ready().await?;
        }
    }
    let timeout = RetryPolicy::new().timeout(ORDER_TIMEOUT / 2);
    if order.poll_ready(&timeout).await? != OrderStatus::Ready {
        return Err(
            "the challenge failed; the name must lead to this edge's plain HTTP port, as port 80".into()
        );
    }
    let key = order.finalize().await?;
    let chain = order.poll_certificate(&timeout).await?;
    Ok(format!("{key}\n{chain}"))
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
    check_writable(acme)?;
    let contact: Vec<_> = acme.contact.as_deref().into_iter().collect();
    let details =
        NewAccount { contact: &contact, terms_of_service_agreed: true, only_return_existing: false };
    let (account, credentials) = builder.create(&details, acme.directory.clone(), None).await?;
    save(&path, &serde_json::to_vec_pretty(&credentials)?)?;
    Ok(account)
}
