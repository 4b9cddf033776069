//! Deciding when each name needs a certificate, and getting it from the state folder, a peer or the authority.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;

use super::authority::{self, ORDER_TIMEOUT};
use super::fleet::Fleet;
use super::state::{certificate_path, save};
use crate::clock::{Clock, Time};
use crate::config::tls::Acme;
use crate::net::BoxError;
use crate::origin::ConfigSnapshot;
use crate::tls::Certificates;
use crate::tls::certificates::{Certificate, Issued};

const FIRST_RETRY: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_secs(6 * 3600);
/// Other nodes leave a name to one that is failing at it for at most this long.
const LONGEST_CLAIM: Duration = Duration::from_secs(600);
/// Bounds on the time between two questions to the authority about one certificate.
const SOONEST_ADVICE: Duration = Duration::from_secs(60);
const LATEST_ADVICE: Duration = Duration::from_secs(6 * 3600);
const ADVICE_TIMEOUT: Duration = Duration::from_secs(20);

/// What is known of one name's current certificate.
#[derive(Default)]
struct Schedule {
    /// After a failure: when to try again, and how long that wait is.
    retry: Option<(Time, Duration)>,
    /// When the authority wants it renewed, and when to ask again.
    advised: Option<Time>,
    ask_at: Time,
}

/// Keeps every certificate current, from files and by ACME, for as long as it runs.
pub async fn keep_certified(
    snapshot: Arc<ArcSwap<ConfigSnapshot>>,
    certificates: Arc<Certificates>,
    fleet: Arc<Fleet>,
    clock: Clock,
) {
    let interval = || snapshot.load().config.tls.refresh_interval;
    let files = async {
        loop {
            tokio::time::sleep(interval()).await;
            let certificates = certificates.clone();
            tokio::task::spawn_blocking(move || certificates.refresh_files()).await.ok();
        }
    };
    let orders = async {
        let mut schedules = HashMap::new();
        loop {
            renew_due(&snapshot.load_full(), &certificates, &fleet, &clock, &mut schedules).await;
            // Two nodes that have each given way to the other must not meet again.
            tokio::time::sleep(interval().mul_f64(0.5 + fastrand::f64())).await;
        }
    };
    tokio::join!(files, orders);
}

async fn renew_due(
    snapshot: &ConfigSnapshot,
    certificates: &Certificates,
    fleet: &Fleet,
    clock: &Clock,
    schedules: &mut HashMap<String, Schedule>,
) {
    let Some(acme) = &snapshot.config.tls.acme else { return };
    let mut names = Acme::names(&snapshot.config.sites);
    names.retain(|name| !certificates.file_covers(name));
    for name in names.iter().filter(|name| certificates.issued(name).is_none()) {
        if let Ok(saved) = std::fs::read_to_string(certificate_path(acme, name))
            && let Ok(issued) = Issued::new(&acme.directory, saved)
        {
            certificates.set_issued(name, issued);
        }
    }
    for name in names {
        let schedule = schedules.entry(name.clone()).or_default();
        let now = clock.wall();
        let current = certificates.issued(&name).map(|issued| issued.certificate);
        if let Some(current) = &current
            && now < schedule.renewal_time(current, acme, now).await
        {
            continue;
        }
        match obtain(&name, current.as_ref(), schedule, now, acme, fleet).await {
            Ok(None) => {}
            Ok(Some(issued)) => {
                tracing::info!(
                    "got a certificate for {name}, valid until {}",
                    issued.certificate.valid_until.rfc3339()
                );
                if let Err(error) = save(&certificate_path(acme, &name), issued.pem.as_bytes()) {
                    tracing::error!("{error}; the certificate is in use, but a restart will lose it");
                }
                certificates.set_issued(&name, issued);
                fleet.set_busy(&name, Duration::ZERO);
                // Advice to renew at once must not lead to one order after another.
                *schedule = Schedule { ask_at: now + SOONEST_ADVICE, ..Schedule::default() };
            }
            Err(error) => {
                let wait = schedule.retry.map_or(FIRST_RETRY, |(_, wait)| (wait * 4).min(LONGEST_RETRY));
                tracing::warn!(
                    "cannot get a certificate for {name}: {error}; trying again in {}",
                    humantime::format_duration(wait)
                );
                schedule.retry = Some((now + wait, wait));
                fleet.set_busy(&name, wait.min(LONGEST_CLAIM));
            }
        }
    }
}

/// A peer's newer certificate, or else one from the authority. `None` leaves the name for later.
async fn obtain(
    name: &str,
    current: Option<&Certificate>,
    schedule: &Schedule,
    now: Time,
    acme: &Acme,
    fleet: &Fleet,
) -> Result<Option<Issued>, BoxError> {
    let may_order = schedule.retry.is_none_or(|(due, _)| now >= due);
    if may_order {
        fleet.set_busy(name, ORDER_TIMEOUT);
    }
    let replies = fleet.ask_all(name).await;
    let is_busy = replies.iter().any(|reply| reply.busy);
    let theirs = replies
        .into_iter()
        .filter_map(|reply| reply.issued)
        .filter(|(directory, _)| *directory == acme.directory);
    let newest = theirs
        .filter_map(|(_, pem)| Issued::new(&acme.directory, pem).ok())
        .max_by_key(|issued| issued.certificate.valid_from);
    let newer = newest
        .filter(|issued| current.is_none_or(|current| issued.certificate.valid_from > current.valid_from));
    if newer.is_some() || !may_order {
        return Ok(newer);
    }
    if is_busy {
        fleet.set_busy(name, Duration::ZERO);
        return Ok(None);
    }
    let replaces = if schedule.advised.is_some() { current } else { None };
    let pem = tokio::time::timeout(ORDER_TIMEOUT, authority::order(name, replaces, acme, fleet)).await??;
    Ok(Some(Issued::new(&acme.directory, pem)?))
}

impl Schedule {
    /// The authority's advice where it gives any, and `renew_before` if that comes first.
    async fn renewal_time(&mut self, certificate: &Certificate, acme: &Acme, now: Time) -> Time {
        if now >= self.ask_at {
            self.ask_at = now + LATEST_ADVICE;
            if let Ok(Ok((start, end, holds))) =
                tokio::time::timeout(ADVICE_TIMEOUT, authority::renewal_window(certificate, acme)).await
            {
                let is_within = self.advised.is_some_and(|time| (start..=end).contains(&time));
                if !is_within {
                    self.advised = Some(start + end.since(start).mul_f64(fastrand::f64()));
                }
                self.ask_at = now + holds.clamp(SOONEST_ADVICE, LATEST_ADVICE);
            }
        }
        let lifetime = certificate.valid_until.since(certificate.valid_from);
        // A setting longer than the lifetime would otherwise order without end.
        let by_setting =
            acme.renew_before.map(|before| certificate.valid_until - before.min(lifetime - lifetime / 100));
        let earliest = self.advised.into_iter().chain(by_setting).min();
        earliest
            .unwrap_or(certificate.valid_until - lifetime / 3)
            .min(certificate.valid_until - lifetime / 100)
    }
}
