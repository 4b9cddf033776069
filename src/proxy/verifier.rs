//! Hashes passwords one at a time, off the serving threads. A wrong one is followed by a rest, so guesses get a
//! fixed share of one core. Clients take turns, so a client that guesses delays the others by one hash at a time.

use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tokio::sync::{Mutex, oneshot};

use crate::config::User;
use crate::observe::Reason;
use crate::policy::subscriber;

/// A wrong password is followed by this many times its work in rest.
const REST_FACTOR: u32 = 4;
const MAX_LINES: usize = 64;
/// After a reload, a browser may send a whole page's requests before its password is known again.
const MAX_IN_LINE: usize = 128;
const MAX_WAITING: usize = 512;
const PATIENCE: Duration = Duration::from_secs(15);

/// The requests of one client for one user. Only the first waits for the turn.
type Line = Mutex<()>;

#[derive(Default)]
pub struct Verifier {
    turn: Arc<Mutex<()>>,
    lines: parking_lot::Mutex<HashMap<(IpAddr, usize), Weak<Line>>>,
}

impl Verifier {
    pub async fn verify(&self, client: IpAddr, user: Arc<User>, password: &[u8]) -> Result<bool, Reason> {
        let line =
            self.join((subscriber(client), Arc::as_ptr(&user).addr())).ok_or(Reason::TooManyPasswords)?;
        let deadline = tokio::time::Instant::now() + PATIENCE;
        let _first =
            tokio::time::timeout_at(deadline, line.lock()).await.map_err(|_| Reason::TooManyPasswords)?;
        if let Some(verdict) = user.recall(password) {
            return Ok(verdict);
        }
        let turn = tokio::time::timeout_at(deadline, self.turn.clone().lock_owned()).await;
        let turn = turn.map_err(|_| Reason::TooManyPasswords)?;
        let (password, (tell, told)) = (password.to_vec(), oneshot::channel());
        // The turn goes with the work, so a client that hangs up does not end it early.
        tokio::task::spawn_blocking(move || {
            let (_turn, started) = (turn, Instant::now());
            let is_right = user.recall(&password).unwrap_or_else(|| user.verify(&password));
            tell.send(is_right).ok();
            if !is_right {
                std::thread::sleep(started.elapsed() * REST_FACTOR);
            }
        });
        told.await.map_err(|_| Reason::TooManyPasswords)
    }

    fn join(&self, key: (IpAddr, usize)) -> Option<Arc<Line>> {
        let mut lines = self.lines.lock();
        lines.retain(|_, line| line.strong_count() > 0);
        if let Some(line) = lines.get(&key).and_then(Weak::upgrade) {
            let waiting: usize = lines.values().map(Weak::strong_count).sum();
            return (Arc::strong_count(&line) <= MAX_IN_LINE && waiting <= MAX_WAITING).then_some(line);
        }
        (lines.len() < MAX_LINES).then(|| {
            let line = Arc::default();
            lines.insert(key, Arc::downgrade(&line));
            line
        })
    }
}
