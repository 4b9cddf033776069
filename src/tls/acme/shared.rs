//! What the names' tasks have in common, and how many of them may do each thing at once.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::account::SharedAccount;
use super::ask::Asker;
use super::challenge::Challenge;
use super::dns_hook::DnsRecords;
use super::fleet::Fleet;
use super::limits::Limits;
use super::state;
use crate::clock::Clock;
use crate::config::tls::Acme;
use crate::tls::Certificates;
use crate::tls::certificate::Issued;

/// Orders at once for listed names and renewals, and as many again for names that handshakes wait for.
const MAX_ORDERS: usize = 16;
/// Questions at once to the authority about renewals, and as many to `ask`.
const MAX_RENEWAL_QUESTIONS: usize = 4;
/// Each takes a thread, and any stranger's name causes one.
const MAX_FILE_READS: usize = 4;
/// Each takes a connection to every peer.
const MAX_PEER_QUESTIONS: usize = 32;
/// Each kind of message that a stranger can cause is logged at most this often.
const REPORT_INTERVAL: Duration = Duration::from_mins(1);

pub struct Shared {
    pub certificates: Arc<Certificates>,
    pub fleet: Arc<Fleet>,
    pub clock: Clock,
    pub dns: DnsRecords,
    pub account: SharedAccount,
    pub asker: Asker,
    pub orders: Semaphore,
    pub demanded_orders: Semaphore,
    pub advice: Semaphore,
    pub renewal_asks: Semaphore,
    pub file_reads: Semaphore,
    pub peer_questions: Semaphore,
    pub last_passed: Mutex<Option<Challenge>>,
    /// What `limits.json` holds. It is locked while that is written.
    saved_limits: tokio::sync::Mutex<Limits>,
    last_reports: Mutex<HashMap<&'static str, Instant>>,
}

impl Shared {
    pub fn new(certificates: Arc<Certificates>, fleet: Arc<Fleet>, clock: Clock) -> Self {
        Self {
            certificates,
            fleet,
            clock,
            dns: DnsRecords::default(),
            account: SharedAccount::default(),
            asker: Asker::default(),
            orders: Semaphore::new(MAX_ORDERS),
            demanded_orders: Semaphore::new(MAX_ORDERS),
            advice: Semaphore::new(MAX_RENEWAL_QUESTIONS),
            renewal_asks: Semaphore::new(MAX_RENEWAL_QUESTIONS),
            file_reads: Semaphore::new(MAX_FILE_READS),
            peer_questions: Semaphore::new(MAX_PEER_QUESTIONS),
            last_passed: Mutex::default(),
            saved_limits: tokio::sync::Mutex::default(),
            last_reports: Mutex::default(),
        }
    }

    /// The certificate for `name` from the authority in use. One from an earlier authority is only served until then.
    pub fn current(&self, name: &str, acme: &Acme) -> Option<Arc<Issued>> {
        self.certificates.issued(name).filter(|issued| issued.directory == acme.directory)
    }

    /// Writes the limits if they have changed.
    pub async fn save_limits(&self, acme: &Acme) {
        let mut saved = self.saved_limits.lock().await;
        let changed =
            self.fleet.with_limits(&acme.directory, |limits| (*limits != *saved).then(|| limits.clone()));
        let Some(limits) = changed.flatten() else { return };
        let json = serde_json::to_vec(&limits).unwrap_or_default();
        if let Err(error) = state::save_in_background(state::limits_path(acme), json).await {
            tracing::error!("{error}; a restart will forget the authority's rate limits");
        }
        *saved = limits;
    }

    pub fn may_report(&self, kind: &'static str) -> bool {
        let mut last = self.last_reports.lock();
        let is_time = last.get(kind).is_none_or(|last| last.elapsed() >= REPORT_INTERVAL);
        if is_time {
            last.insert(kind, Instant::now());
        }
        is_time
    }
}
