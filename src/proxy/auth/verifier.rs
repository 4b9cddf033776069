//! Hashes passwords one at a time, off the serving threads. A wrong one is followed by a rest, so guesses get a
//! fixed share of one core. Users take turns, and so do each user's clients, so guesses at one user's password
//! delay another user by one hash at a time. Requests with the same password share one turn.

use std::hash::BuildHasher;
use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use foldhash::quality::RandomState;
use tokio::sync::{Mutex, OwnedMutexGuard, oneshot};

use crate::config::User;
use crate::cpu::{CpuPool, SMALL_WORK};
use crate::observe::Reason;
use crate::policy::subscriber;

/// A wrong password is followed by this many times its work in rest.
const REST_FACTOR: u32 = 4;
const MAX_CLIENTS_OF_USER: usize = 64;
/// After a reload, a browser may send a whole page's requests before its password is known again.
const MAX_REQUESTS_OF_CLIENT: usize = 128;
/// Past this many in all, only a client's first request may wait.
const MAX_WAITING: usize = 512;
/// How many in all may wait behind another request with the same password.
const MAX_FOLLOWING: usize = 8192;
const QUEUE_TIMEOUT: Duration = Duration::from_secs(15);

/// Whoever is first in a line goes on to wait in the next: a password's, then a client's, then a user's, then everyone's.
type Line = Mutex<()>;
/// The user's address in memory, and for a client's line also the client.
type Whose = (usize, Option<IpAddr>);

pub struct Verifier {
    cpu: Arc<CpuPool>,
    everyone: Arc<Line>,
    lines: parking_lot::Mutex<HashMap<Whose, Weak<Line>>>,
    /// By a hash of the user and the password. Two that collide only wait for each other.
    by_password: parking_lot::Mutex<HashMap<u64, Weak<Line>>>,
    hasher: RandomState,
}

impl Verifier {
    pub fn new(cpu: Arc<CpuPool>) -> Self {
        Self {
            cpu,
            everyone: Arc::default(),
            lines: Default::default(),
            by_password: Default::default(),
            hasher: RandomState::default(),
        }
    }

    pub async fn verify(
        &self,
        site: &Arc<str>,
        client: IpAddr,
        user: Arc<User>,
        password: &[u8],
    ) -> Result<bool, Reason> {
        let id = Arc::as_ptr(&user).addr();
        let deadline = tokio::time::Instant::now() + QUEUE_TIMEOUT;
        let first_in = async |line: Option<Arc<Line>>| -> Result<OwnedMutexGuard<()>, Reason> {
            let waiting = line.ok_or(Reason::TooManyPasswords)?.lock_owned();
            tokio::time::timeout_at(deadline, waiting).await.map_err(|_| Reason::TooManyPasswords)
        };
        // After a reload, all of a user's clients come at once. Only the first needs a place in the other lines.
        let _of_password = first_in(Some(self.join_same(id, password))).await?;
        if let Some(verdict) = user.recall(password) {
            return Ok(verdict);
        }
        let _of_client = first_in(self.join((id, Some(subscriber(client))))).await?;
        if let Some(verdict) = user.recall(password) {
            return Ok(verdict);
        }
        let _of_user = first_in(self.join((id, None))).await?;
        let turn = first_in(Some(self.everyone.clone())).await?;
        let password = password.to_vec();
        let hashing = self.cpu.run(site, SMALL_WORK, move || {
            let started = Instant::now();
            (user.recall(&password).unwrap_or_else(|| user.verify(&password)), started.elapsed())
        });
        let (tell, told) = oneshot::channel();
        // The turn goes with the work, so a client that hangs up does not end it early.
        tokio::spawn(async move {
            let _turn = turn;
            let Some((is_right, took)) = hashing.await else { return };
            tell.send(is_right).ok();
            if !is_right {
                tokio::time::sleep(took * REST_FACTOR).await;
            }
        });
        told.await.map_err(|_| Reason::TooManyPasswords)
    }

    /// When too many are following others, it gives a line that nobody else is in.
    fn join_same(&self, user: usize, password: &[u8]) -> Arc<Line> {
        let mut lines = self.by_password.lock();
        lines.retain(|_, line| line.strong_count() > 0);
        if lines.values().map(Weak::strong_count).sum::<usize>() >= MAX_FOLLOWING {
            return Arc::default();
        }
        let known = lines.entry(self.hasher.hash_one((user, password))).or_default();
        known.upgrade().unwrap_or_else(|| {
            let line = Arc::default();
            *known = Arc::downgrade(&line);
            line
        })
    }

    fn join(&self, key: Whose) -> Option<Arc<Line>> {
        let mut lines = self.lines.lock();
        lines.retain(|_, line| line.strong_count() > 0);
        let Some(line) = lines.get(&key).and_then(Weak::upgrade) else {
            let line = Arc::default();
            lines.insert(key, Arc::downgrade(&line));
            return Some(line);
        };
        let most = match key.1 {
            None => MAX_CLIENTS_OF_USER,
            Some(_) if lines.values().map(Weak::strong_count).sum::<usize>() > MAX_WAITING => 0,
            Some(_) => MAX_REQUESTS_OF_CLIENT,
        };
        (Arc::strong_count(&line) <= most).then_some(line)
    }
}
