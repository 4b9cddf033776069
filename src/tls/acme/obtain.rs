//! One name's task: getting its certificate from the state folder, a peer or the authority.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::ask::Verdict;
use super::challenge::{self, Facts};
use super::failure::{Cause, Failure};
use super::fleet::Claim;
use super::limits::{Limits, Wait};
use super::order::Authority;
use super::schedule::Schedule;
use super::shared::Shared;
use super::state;
use super::step::{self, Known, Step};
use crate::clock::Time;
use crate::config::Config;
use crate::config::tls::Acme;
use crate::tls::certificate::Issued;
use crate::tls::names::Source;

pub const MAX_ON_DEMAND: usize = 50_000;
/// Other nodes leave a name to one that is failing at it for at most this long.
const LONGEST_CLAIM: Duration = Duration::from_mins(10);
/// Including the wait behind other names' questions.
const ADVICE_TIMEOUT: Duration = Duration::from_mins(1);
/// How long a task follows a peer's order, and about how often it looks.
const PEER_TIMEOUT: Duration = Duration::from_mins(1);
const PEER_POLL: Duration = Duration::from_millis(200);
/// How often peers are asked about a name that may not be ordered here: one without a certificate, and one with.
const LOOK_FOR_MISSING: Duration = Duration::from_secs(5);
const LOOK_FOR_RENEWED: Duration = Duration::from_mins(1);

pub struct Task<'a> {
    pub shared: &'a Shared,
    pub config: &'a Config,
    pub acme: &'a Acme,
    pub name: &'a str,
    pub source: Source,
    pub schedule: &'a mut Schedule,
}

impl Task<'_> {
    pub async fn run(mut self) {
        if self.is_demanded() && self.shared.certificates.on_demand_count() >= MAX_ON_DEMAND {
            return self
                .report("full", format_args!("{MAX_ON_DEMAND} names on demand have one, which is the most"));
        }
        if self.current().is_none() {
            self.load().await;
            if self.current().is_some() {
                // A handshake may be waiting. If the certificate is due, the next task renews it.
                return;
            }
        }
        if self.is_due().await && self.is_approved().await {
            // Most tasks end before this, and need not carry the room for it.
            Box::pin(self.obtain()).await;
        }
    }

    fn now(&self) -> Time {
        self.shared.clock.wall()
    }

    fn current(&self) -> Option<Arc<Issued>> {
        self.shared.current(self.name, self.acme)
    }

    /// Whether a client has caused this task, as any stranger can.
    fn is_demanded(&self) -> bool {
        self.source == Source::OnDemand && self.shared.certificates.issued(self.name).is_none()
    }

    fn authority(&self) -> Authority<'_> {
        let Shared { account, dns, fleet, clock, .. } = self.shared;
        Authority { acme: self.acme, account, dns, fleet, clock }
    }

    fn with_limits<T>(&self, work: impl FnOnce(&mut Limits) -> T) -> Option<T> {
        self.shared.fleet.with_limits(&self.acme.directory, work)
    }

    fn report(&self, kind: &'static str, reason: impl std::fmt::Display) {
        if self.shared.may_report(kind) {
            tracing::warn!("no certificate is ordered for {}: {reason}", self.name);
        }
    }

    async fn load(&self) {
        let _place = self.shared.file_reads.acquire().await;
        let Ok(pem) = tokio::fs::read_to_string(state::certificate_path(self.acme, self.name)).await else {
            return;
        };
        if let Ok(saved) = Issued::new(self.name, &self.acme.directory, pem)
            && self.now() < saved.certificate.valid_until
        {
            self.shared.certificates.set_issued(self.name, self.source, saved);
        }
    }

    async fn is_due(&mut self) -> bool {
        let Some(current) = self.current() else { return true };
        if self.schedule.needs_advice(self.now()) {
            let mut window = None;
            if self.with_limits(|limits| limits.holds_every_name(self.now())) == Some(false) {
                let asking = async {
                    let _place = self.shared.advice.acquire().await;
                    self.authority().renewal_window(&current.certificate).await
                };
                window = tokio::time::timeout(ADVICE_TIMEOUT, Box::pin(asking)).await.ok().flatten();
            }
            self.schedule.note_advice(window, fastrand::f64(), self.now());
        }
        self.schedule.is_due(&current.certificate, self.acme.renew_before, self.now())
    }

    async fn is_approved(&mut self) -> bool {
        let (Source::OnDemand, Some(on_demand)) = (self.source, &self.acme.on_demand) else { return true };
        let served = self.shared.certificates.issued(self.name);
        // Renewals leave most of the places at `ask` to the names that handshakes wait for.
        let _place = if served.is_some() { self.shared.renewal_asks.acquire().await.ok() } else { None };
        let (kind, reason) = match self.shared.asker.ask(on_demand, self.name).await {
            Verdict::Approved => return true,
            Verdict::Refused(status) => ("refused", format!("`ask` answers {status}")),
            Verdict::Unanswered(error) => ("unanswered", format!("`ask` has failed: {error}")),
        };
        let Some(served) = served else {
            self.report(kind, reason);
            return false;
        };
        let ends = served.certificate.valid_until;
        tracing::warn!(
            "the certificate for {} is not renewed, and ends at {}: {reason}",
            self.name,
            ends.rfc3339()
        );
        let pause = (ends.since(self.now()) / 4).clamp(Duration::from_secs(1), Duration::from_hours(6));
        self.schedule.idle_until = self.now() + pause;
        false
    }

    async fn obtain(&mut self) {
        let shared = self.shared;
        let started = Instant::now();
        loop {
            let Some(mut step) = self.next_step().await else { return };
            if let Step::Order { elsewhere } = step {
                if !self.has_room_for_order(elsewhere) {
                    return;
                }
                let places = if self.is_demanded() { &shared.demanded_orders } else { &shared.orders };
                let _place = places.acquire().await;
                // Only an answer that comes after the claim shows that no peer is ordering too.
                let claim = shared.fleet.claim(self.name);
                let Some(checked) = self.next_step().await else { return };
                step = checked;
                if let Step::Order { elsewhere } = step {
                    return match self.order(elsewhere).await {
                        Ok(Some(issued)) => self.take(issued).await,
                        Ok(None) => {}
                        Err(failure) => self.fail(&failure, &claim),
                    };
                }
            }
            match step {
                Step::Take(issued) => return self.take(issued).await,
                Step::LeaveToPeer => return self.leave(self.now() + LOOK_FOR_MISSING),
                Step::WaitForRetry(due) => return self.leave(due),
                Step::WaitForAuthority(wait) => {
                    self.report_wait(&wait);
                    return self.leave(wait.until);
                }
                _ if started.elapsed() >= PEER_TIMEOUT => return,
                // Two nodes that have each given way to the other must not meet again.
                _ => tokio::time::sleep(PEER_POLL.mul_f64(0.5 + fastrand::f64())).await,
            }
        }
    }

    /// Gives `None` if a reload has chosen another authority.
    async fn next_step(&self) -> Option<Step> {
        let Shared { fleet, peer_questions, .. } = self.shared;
        let place = peer_questions.acquire().await;
        let replies = fleet.ask_all(self.name).await;
        drop(place);
        for reply in &replies {
            if let Some(wait) = &reply.wait {
                fleet.add_wait(&reply.directory, wait.clone());
            }
        }
        let now = self.now();
        let current = self.current();
        let known = Known {
            name: self.name,
            directory: &self.acme.directory,
            current: current.as_deref(),
            wait: self.with_limits(|limits| limits.wait_for(self.name, now).cloned())?,
            retry_at: self.schedule.retry_at(),
        };
        Some(step::decide(known, &replies, now))
    }

    fn report_wait(&mut self, wait: &Wait) {
        let reason = format!("{}; waiting until {}", wait.reason, wait.until.rfc3339());
        if self.is_demanded() {
            self.report("waiting", reason);
        } else if std::mem::replace(&mut self.schedule.reported_wait, wait.until) != wait.until {
            tracing::warn!("no certificate is ordered for {}: {reason}", self.name);
        }
    }

    /// Whether `orders_per_hour` allows one more order.
    fn has_room_for_order(&self, elsewhere: usize) -> bool {
        let Some(on_demand) = self.acme.on_demand.as_ref().filter(|_| self.is_demanded()) else {
            return true;
        };
        let per_hour = on_demand.orders_per_hour;
        let has_failed = self.schedule.retry_at().is_some();
        let has_room =
            self.with_limits(|limits| limits.has_room_for_order(per_hour, elsewhere, has_failed, self.now()));
        if has_room == Some(false) {
            let share = if has_failed { "it has failed before, and half of " } else { "" };
            self.report("orders", format_args!("{share}`on_demand.orders_per_hour`, {per_hour}, is used up"));
        }
        has_room == Some(true)
    }

    /// Tries one challenge after another, each in an order of its own. `None` if there was no room for the first.
    async fn order(&self, elsewhere: usize) -> Result<Option<Arc<Issued>>, Failure> {
        let facts = self.challenge_facts();
        let (mut challenges, most_orders) = challenge::plan(facts);
        let replaces = self.current().filter(|_| self.schedule.is_advised());
        let replaces = replaces.as_ref().map(|issued| &issued.certificate);
        let mut failures: Vec<Failure> = vec![];
        while failures.len() < most_orders && self.has_room_for_order(elsewhere) {
            if self.is_demanded() {
                // All tasks are on one thread, so no other has taken the room since it was found.
                self.with_limits(|limits| limits.note_order(self.now()));
                self.shared.save_limits(self.acme).await;
            }
            let fulfilled = match self.authority().order(self.name, &challenges, replaces).await {
                Ok(fulfilled) => fulfilled,
                Err(failure) => {
                    let cause = failure.cause;
                    failures.push(failure);
                    let Cause::Challenge(failed) = cause else { break };
                    challenges.retain(|challenge| *challenge != failed);
                    continue;
                }
            };
            if let Some(passed) = fulfilled.passed {
                for failure in failures {
                    tracing::info!(
                        "{} has passed the {} challenge, after {failure}",
                        self.name,
                        passed.name()
                    );
                }
                if !facts.is_wildcard && !facts.is_apex {
                    *self.shared.last_passed.lock() = Some(passed);
                }
            }
            self.with_limits(Limits::note_issued);
            return self.checked(fulfilled.pem).map(Some);
        }
        let text = failures.iter().map(|failure| &*failure.text).collect::<Vec<_>>().join("; then ");
        let Some(last) = failures.pop() else { return Ok(None) };
        if let Cause::Limited { wait, every_name } = last.cause {
            self.start_waiting(wait, every_name, last.text).await;
        }
        Err(Failure { cause: last.cause, text })
    }

    fn challenge_facts(&self) -> Facts {
        // The hook is never run for a name that a client chose.
        let may_use_dns = self.source == Source::Listed && self.acme.dns_hook.is_some();
        let wildcard = format!("*.{}", self.name);
        Facts {
            is_wildcard: self.name.starts_with('*'),
            has_plain_listener: !self.config.server.listen.is_empty(),
            may_use_dns,
            is_apex: may_use_dns && self.config.sites.all.iter().any(|site| site.hosts.contains(&wildcard)),
            last_passed: *self.shared.last_passed.lock(),
            failures: self.schedule.failed_challenges,
        }
    }

    fn checked(&self, pem: String) -> Result<Arc<Issued>, Failure> {
        let issued = Issued::new(self.name, &self.acme.directory, pem)
            .map_err(|error| Failure::other(format!("cannot use what the authority has issued: {error}")))?;
        if issued.certificate.valid_until <= self.now() {
            return Err(Failure::other(
                "what the authority has issued has expired; check this machine's clock",
            ));
        }
        Ok(issued)
    }

    async fn start_waiting(&self, wait: Duration, every_name: bool, reason: String) {
        let now = self.now();
        let wait = Wait { name: (!every_name).then(|| self.name.to_owned()), until: now + wait, reason };
        let waits = self.with_limits(|limits| limits.note_limit(self.name, wait, now)).unwrap_or_default();
        self.shared.save_limits(self.acme).await;
        for wait in waits {
            self.shared.fleet.share_wait(&self.acme.directory, wait).await;
        }
    }

    async fn take(&mut self, issued: Arc<Issued>) {
        let path = state::certificate_path(self.acme, self.name);
        if let Err(error) = state::save_in_background(path, issued.pem.clone().into()).await {
            tracing::error!("{error}; the certificate is in use, but a restart will lose it");
        }
        let certificate = &issued.certificate;
        self.schedule.note_certificate(certificate, self.acme.renew_before, self.now());
        self.shared.certificates.set_issued(self.name, self.source, issued.clone());
        tracing::info!(
            "got a certificate for {}, valid until {}",
            self.name,
            certificate.valid_until.rfc3339()
        );
    }

    fn fail(&mut self, failure: &Failure, claim: &Claim<'_>) {
        let now = self.now();
        let is_demanded = self.is_demanded();
        let wait = self.schedule.note_failure(failure.cause, is_demanded, now);
        if failure.cause != Cause::Account {
            claim.keep_for(wait.min(LONGEST_CLAIM));
        }
        let stated = self.with_limits(|limits| Some(limits.wait_for(self.name, now)?.until)).flatten();
        self.schedule.reported_wait = stated.unwrap_or_default();
        let when = if is_demanded { "at a handshake after" } else { "in" };
        let shown = humantime::format_duration(wait);
        tracing::warn!("cannot get a certificate for {}: {failure}; trying again {when} {shown}", self.name);
        self.leave(now + wait);
    }

    /// Meanwhile a peer may get the certificate.
    fn leave(&mut self, until: Time) {
        let interval = if self.current().is_some() { LOOK_FOR_RENEWED } else { LOOK_FOR_MISSING };
        let look = if self.shared.fleet.is_cluster() { self.now() + interval } else { Time::NEVER };
        self.schedule.idle_until = until.min(look);
    }
}
