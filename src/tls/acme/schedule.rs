//! When one name is next looked at, renewed or tried again. Everything here is pure, and none of it is saved.

use std::time::Duration;

use super::failure::Cause;
use crate::clock::Time;
use crate::tls::certificate::Certificate;

const FIRST_RETRY: Duration = Duration::from_secs(5);
/// Any client can cause a retry on demand. From this start, a name fails at most five challenges in an hour.
const FIRST_RETRY_ON_DEMAND: Duration = Duration::from_mins(1);
/// A refusal lasts until someone changes a record or a policy.
const FIRST_RETRY_WHEN_REFUSED: Duration = Duration::from_mins(10);
const LONGEST_RETRY: Duration = Duration::from_hours(6);
/// Bounds on the time between two questions to the authority about one certificate.
const SOONEST_ADVICE: Duration = Duration::from_mins(1);
const LATEST_ADVICE: Duration = Duration::from_hours(6);

#[derive(Clone, Copy, Default)]
pub struct Schedule {
    /// After a failure: when to order again, and how long that wait is.
    retry: Option<(Time, Duration)>,
    /// How many attempts have failed a challenge since the last certificate.
    pub failed_challenges: usize,
    /// When the authority wants the certificate renewed, and when to ask it again.
    advised: Option<Time>,
    advice_due: Time,
    /// Until then, only a handshake starts a task for the name.
    pub idle_until: Time,
    /// When its last task began, so that names take turns.
    pub last_started: Time,
    /// The end of the last wait that the log has told of.
    pub reported_wait: Time,
}

impl Schedule {
    pub fn needs_task(
        &self,
        current: Option<&Certificate>,
        renew_before: Option<Duration>,
        now: Time,
    ) -> bool {
        now >= self.idle_until
            && current.is_none_or(|current| self.needs_advice(now) || self.is_due(current, renew_before, now))
    }

    pub fn needs_advice(&self, now: Time) -> bool {
        now >= self.advice_due
    }

    pub fn is_advised(&self) -> bool {
        self.advised.is_some()
    }

    /// `window` is its start, its end and how long it holds. `share`, from 0 to 1, chooses a moment in it.
    pub fn note_advice(&mut self, window: Option<(Time, Time, Duration)>, share: f64, now: Time) {
        self.advice_due = now + LATEST_ADVICE;
        if let Some((start, end, holds)) = window {
            if !self.advised.is_some_and(|time| (start..=end).contains(&time)) {
                self.advised = Some(start + end.since(start).mul_f64(share));
            }
            self.advice_due = now + holds.clamp(SOONEST_ADVICE, LATEST_ADVICE);
        }
    }

    /// By the authority's advice where it gives any, and by `renew_before` if that comes first.
    pub fn is_due(&self, certificate: &Certificate, renew_before: Option<Duration>, now: Time) -> bool {
        let end = certificate.valid_until;
        let lifetime = end.since(certificate.valid_from);
        // A setting longer than the lifetime would otherwise order without end.
        let by_setting = renew_before.map(|before| end - before.min(lifetime - lifetime / 100));
        let earliest = self.advised.into_iter().chain(by_setting).min();
        now >= earliest.unwrap_or(end - lifetime / 3).min(end - lifetime / 100)
    }

    /// When the name may next be ordered, if it has failed.
    pub fn retry_at(&self) -> Option<Time> {
        self.retry.map(|(due, _)| due)
    }

    /// Gives the time until the next order.
    pub fn note_failure(&mut self, cause: Cause, is_demanded: bool, now: Time) -> Duration {
        let least = match cause {
            Cause::Refused => FIRST_RETRY_WHEN_REFUSED,
            _ if is_demanded => FIRST_RETRY_ON_DEMAND,
            _ => FIRST_RETRY,
        };
        // A CAA record may allow only one kind of challenge, so a refusal moves on to the next too.
        self.failed_challenges += usize::from(matches!(cause, Cause::Challenge(_) | Cause::Refused));
        let own = self.retry.map_or(least, |(_, wait)| (wait * 4).clamp(least, LONGEST_RETRY));
        let wait = if let Cause::Limited { wait, .. } = cause { wait.max(own) } else { own };
        self.retry = Some((now + wait, own));
        wait
    }

    pub fn note_certificate(&mut self, new: &Certificate, renew_before: Option<Duration>, now: Time) {
        let earlier_retry = self.retry;
        // Neither advice to renew at once nor a certificate that is due at once may lead to one order after another.
        *self = Self { advice_due: now + SOONEST_ADVICE, ..Self::default() };
        if self.is_due(new, renew_before, now) {
            self.retry = earlier_retry;
            self.note_failure(Cause::Other, false, now);
        }
    }

    /// For when the settings have changed, which may have mended the fault.
    pub fn forget_failures(&mut self) {
        *self = Self { advised: self.advised, advice_due: self.advice_due, ..Self::default() };
    }
}
