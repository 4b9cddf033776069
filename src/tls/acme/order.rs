//! One order with the authority, from placing it to the certificate.

use std::time::Duration;

use instant_acme::{
    Account, AuthorizationStatus, CertificateIdentifier, ChallengeHandle, Error, Identifier, NewOrder, Order,
    OrderStatus, Problem, RetryPolicy,
};

use super::account::SharedAccount;
use super::challenge::Challenge;
use super::dns_hook::{DnsRecords, Presented};
use super::failure::{self, Cause, Failure};
use super::fleet::Fleet;
use crate::clock::{Clock, Time};
use crate::config::tls::Acme;
use crate::tls::certificate::Certificate;
use crate::tls::proofs::MAX_PROOF_LENGTH;

/// For the challenge's result, and again for the certificate. A handshake may be waiting, so it starts quickly.
const POLLING: RetryPolicy = RetryPolicy::new()
    .initial_delay(Duration::from_millis(150))
    .backoff(1.5)
    .timeout(Duration::from_secs(120));

/// The authority, and what is needed to prove a name to it.
pub struct Authority<'a> {
    pub acme: &'a Acme,
    pub account: &'a SharedAccount,
    pub dns: &'a DnsRecords,
    pub fleet: &'a Fleet,
    pub clock: &'a Clock,
}

pub struct Fulfilled {
    /// The key and then the chain.
    pub pem: String,
    /// `None` if the authority still had an earlier proof.
    pub passed: Option<Challenge>,
}

impl Authority<'_> {
    /// When it wants a certificate renewed (RFC 9773), and how long that advice holds.
    pub async fn renewal_window(&self, certificate: &Certificate) -> Option<(Time, Time, Duration)> {
        let id = identifier(certificate)?;
        let (info, holds) =
            self.account.get(self.acme, self.clock).await.ok()?.renewal_info(&id).await.ok()?;
        let [start, end] =
            [info.suggested_window.start, info.suggested_window.end].map(std::time::SystemTime::from);
        Some((start.into(), end.into(), holds))
    }

    /// Uses the first of `challenges` that is offered. `replaces` is a certificate that it has asked us to renew.
    pub async fn order(
        &self,
        name: &str,
        challenges: &[Challenge],
        replaces: Option<&Certificate>,
    ) -> Result<Fulfilled, Failure> {
        let account = self.account.get(self.acme, self.clock).await?;
        let mut order = match place(&account, name, replaces).await {
            Err(Error::Api(problem)) if failure::kind(&problem) == "accountDoesNotExist" => {
                return Err(self.account.discard(&account, self.acme).await);
            }
            placed => placed?,
        };
        if order.state().authorizations.len() > 1 {
            return Err(Failure::other("the authority wants more than one authorization for one name"));
        }
        let mut record = None;
        let proved = self.prove(&mut order, name, challenges, &mut record).await;
        if let Some(record) = record {
            record.clean_up().await;
        }
        let passed = proved?;
        let key = order.finalize().await?;
        let chain = order.poll_certificate(&POLLING).await?;
        Ok(Fulfilled { pem: format!("{key}\n{chain}"), passed })
    }

    /// Resolves when the order is ready. A TXT record that it has presented is left in `record`.
    async fn prove(
        &self,
        order: &mut Order,
        name: &str,
        challenges: &[Challenge],
        record: &mut Option<Presented>,
    ) -> Result<Option<Challenge>, Failure> {
        let mut chosen = None;
        let mut authorizations = order.authorizations();
        if let Some(mut authorization) = authorizations.next().await.transpose()?
            && authorization.status != AuthorizationStatus::Valid
        {
            let is_offered = |ours: &&Challenge| {
                authorization.challenges.iter().any(|theirs| theirs.r#type == ours.kind())
            };
            let challenge = *challenges.iter().find(is_offered).ok_or_else(|| none_offered(challenges))?;
            let mut handle =
                authorization.challenge(challenge.kind()).ok_or_else(|| none_offered(challenges))?;
            *record = self.publish_proof(name, challenge, &handle).await?;
            handle.set_ready().await.map_err(|error| match error {
                Error::Api(problem) => Failure::of_challenge(challenge, Some(&problem)),
                other => other.into(),
            })?;
            chosen = Some(challenge);
        }
        let of_order = match order.poll_ready(&POLLING).await {
            Ok(OrderStatus::Ready) => return Ok(chosen),
            Ok(_) => None,
            Err(Error::Api(problem)) if order.state().status == OrderStatus::Invalid => Some(problem),
            Err(other) => return Err(other.into()),
        };
        // An order's own error is often absent, or says only that an authorization has failed.
        let problem = challenge_problem(order).await.or(of_order);
        Err(match (chosen, problem) {
            (Some(challenge), problem) => Failure::of_challenge(challenge, problem.as_ref()),
            (None, Some(problem)) => Failure::of_problem(&problem),
            (None, None) => {
                Failure::other("the authority has declared the order invalid, and does not say why")
            }
        })
    }

    /// Resolves when the authority would find the proof, whichever node it reaches.
    async fn publish_proof(
        &self,
        name: &str,
        challenge: Challenge,
        handle: &ChallengeHandle<'_>,
    ) -> Result<Option<Presented>, Failure> {
        let proof = handle.key_authorization();
        let failed = |reason: String| Failure {
            cause: Cause::Challenge(challenge),
            text: format!("the {} challenge could not be set up: {reason}", challenge.name()),
        };
        if proof.as_str().len() > MAX_PROOF_LENGTH {
            return Err(failed("the authority's token is too long".into()));
        }
        match challenge {
            Challenge::Http => self.fleet.share_http_proof(&handle.token, proof.as_str()).await,
            Challenge::TlsAlpn => {
                let shared = self.fleet.share_tls_alpn_proof(name, proof.as_str()).await;
                shared.map_err(|error| failed(error.to_string()))?;
            }
            Challenge::Dns => {
                let hook =
                    self.acme.dns_hook.as_ref().ok_or_else(|| failed("there is no `dns_hook`".into()))?;
                return self
                    .dns
                    .present(self.acme, hook, name, proof.dns_value())
                    .await
                    .map(Some)
                    .map_err(failed);
            }
        }
        Ok(None)
    }
}

fn identifier(certificate: &Certificate) -> Option<CertificateIdentifier<'static>> {
    certificate.leaf()?.try_into().ok()
}

async fn place(account: &Account, name: &str, replaces: Option<&Certificate>) -> Result<Order, Error> {
    let identifiers = [Identifier::Dns(name.to_owned())];
    if let Some(old) = replaces.and_then(identifier) {
        match account.new_order(&NewOrder::new(&identifiers).replaces(old)).await {
            // From our transport: a rate limit, or no answer.
            Err(Error::Other(error)) if error.is::<Failure>() => return Err(Error::Other(error)),
            // It is refused if another node's account had ordered the old one. A plain order does as well then.
            Err(_) => {}
            placed => return placed,
        }
    }
    account.new_order(&NewOrder::new(&identifiers)).await
}

async fn challenge_problem(order: &mut Order) -> Option<Problem> {
    // A refreshed order holds no authorizations, so this fetches one.
    let mut authorizations = order.authorizations();
    let authorization = authorizations.next().await?.ok()?;
    authorization.challenges.iter().find_map(|challenge| challenge.error.clone())
}

fn none_offered(challenges: &[Challenge]) -> Failure {
    let names: Vec<_> = challenges.iter().map(|challenge| challenge.name()).collect();
    Failure::other(format!("the authority offers no {} challenge", names.join(" or ")))
}
