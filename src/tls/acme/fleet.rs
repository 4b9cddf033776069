//! What the nodes of a cluster tell each other about certificates, sealed with the cluster's secret.
//! A node says that it is busy with a name before it asks the others, so two never order it at once.
//!
//! `Message` and `Reply` pass between releases. A node refuses a message that it does not know.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::limits::{Limits, Wait};
use crate::clock::Clock;
use crate::cluster::Cluster;
use crate::cluster::peer::{self, Peer};
use crate::net::BoxError;
use crate::tls::Certificates;

const MAX_REPLY: usize = 1 << 20;

/// This node among its peers. Without a cluster it has none.
pub struct Fleet {
    certificates: Arc<Certificates>,
    cluster: Option<Arc<Cluster>>,
    clock: Clock,
    claims: Mutex<Claims>,
    /// The directory of the authority in use, and its limits.
    limits: Mutex<(String, Limits)>,
}

#[derive(Default)]
struct Claims {
    ordering: HashSet<String>,
    /// The names that this node will try again, and until when the others should leave them alone.
    failed: HashMap<String, Instant>,
}

/// While it lives, peers are told that this node is ordering the name.
pub struct Claim<'a> {
    fleet: &'a Fleet,
    name: &'a str,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Message {
    Proof { token: String, proof: String },
    TlsAlpnProof { name: String, proof: String },
    Ask { name: String },
    Wait { directory: String, wait: Wait },
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    /// The authority's directory, and the key and chain that it issued.
    pub issued: Option<(String, String)>,
    /// It is ordering the name, or has failed and will try again.
    pub busy: bool,
    /// It is the first of those, so the result is worth waiting for.
    pub ordering: bool,
    /// The authority that the next two are about.
    pub directory: String,
    pub wait: Option<Wait>,
    /// Its orders on demand in the last hour.
    pub recent_orders: usize,
}

impl Fleet {
    pub fn new(certificates: Arc<Certificates>, cluster: Option<Arc<Cluster>>, clock: Clock) -> Arc<Self> {
        Arc::new(Self { certificates, cluster, clock, claims: Mutex::default(), limits: Mutex::default() })
    }

    pub fn answer(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        let signer = &self.cluster.as_ref()?.dialer.signer;
        let mut reply = Reply::default();
        match serde_json::from_slice(&signer.open(sealed)?).ok()? {
            Message::Proof { token, proof } => self.certificates.proofs.set_http(&token, &proof),
            Message::TlsAlpnProof { name, proof } => {
                self.certificates.proofs.set_tls_alpn(&name, &proof).ok()?
            }
            Message::Ask { name } => reply = self.describe(&name),
            Message::Wait { directory, wait } => self.add_wait(&directory, wait),
        }
        signer.seal(serde_json::to_vec(&reply).ok()?)
    }

    fn describe(&self, name: &str) -> Reply {
        // An order leaves its result before it gives up its claim. So the claim is read first, or both could be missed.
        let claims = self.claims.lock();
        let ordering = claims.ordering.contains(name);
        let has_failed = claims.failed.get(name).is_some_and(|until| Instant::now() < *until);
        drop(claims);
        let issued =
            self.certificates.issued(name).map(|issued| (issued.directory.clone(), issued.pem.clone()));
        let now = self.clock.wall();
        let (directory, limits) = &*self.limits.lock();
        Reply {
            issued,
            busy: ordering || has_failed,
            ordering,
            directory: directory.clone(),
            wait: limits.wait_for(name, now).cloned(),
            recent_orders: limits.recent_orders(now),
        }
    }

    pub(super) fn is_cluster(&self) -> bool {
        self.cluster.is_some()
    }

    pub(super) fn claim<'a>(&'a self, name: &'a str) -> Claim<'a> {
        let mut claims = self.claims.lock();
        claims.failed.remove(name);
        claims.ordering.insert(name.to_owned());
        Claim { fleet: self, name }
    }

    pub(super) fn forget_old(&self) {
        self.claims.lock().failed.retain(|_, until| Instant::now() < *until);
        self.limits.lock().1.forget_old(self.clock.wall());
    }

    pub(super) fn set_limits(&self, directory: &str, limits: Limits) {
        *self.limits.lock() = (directory.to_owned(), limits);
    }

    /// Gives `None` if a reload has chosen another authority.
    pub(super) fn with_limits<T>(&self, directory: &str, work: impl FnOnce(&mut Limits) -> T) -> Option<T> {
        let (current, limits) = &mut *self.limits.lock();
        (current == directory).then(|| work(limits))
    }

    pub(super) fn add_wait(&self, directory: &str, wait: Wait) {
        self.with_limits(directory, |limits| limits.add(wait, self.clock.wall()));
    }

    /// So that the wait outlives this node.
    pub(super) async fn share_wait(&self, directory: &str, wait: Wait) {
        self.tell_all(&Message::Wait { directory: directory.into(), wait }).await;
    }

    /// Resolves once every node that can be reached would answer the challenge.
    pub(super) async fn share_http_proof(&self, token: &str, proof: &str) {
        self.certificates.proofs.set_http(token, proof);
        self.tell_all(&Message::Proof { token: token.into(), proof: proof.into() }).await;
    }

    pub(super) async fn share_tls_alpn_proof(&self, name: &str, proof: &str) -> Result<(), BoxError> {
        self.certificates.proofs.set_tls_alpn(name, proof)?;
        self.tell_all(&Message::TlsAlpnProof { name: name.into(), proof: proof.into() }).await;
        Ok(())
    }

    pub(super) async fn ask_all(&self, name: &str) -> Vec<Reply> {
        self.tell_all(&Message::Ask { name: name.into() }).await
    }

    async fn tell_all(&self, message: &Message) -> Vec<Reply> {
        let Some(cluster) = &self.cluster else { return vec![] };
        let members = cluster.members.load_full();
        let signer = &cluster.dialer.signer;
        let tell = async |peer: &Arc<Peer>| {
            let sealed = signer.seal(serde_json::to_vec(message).ok()?)?;
            let mut body = peer.call(peer::ACME, sealed.into()).await.ok()?.into_body();
            let mut reply = vec![];
            while let Some(data) = body.next().await.ok()?
                && reply.len() < MAX_REPLY
            {
                reply.extend(data);
            }
            serde_json::from_slice(&signer.open(&reply)?).ok()
        };
        let mut told = vec![];
        for member in members.all.iter().filter(|member| !cluster.is_self(member)) {
            told.extend(member.peer.as_ref().map(&tell));
        }
        join_all(told).await.into_iter().flatten().collect()
    }
}

impl Claim<'_> {
    /// Has the others leave the name alone for a while after this claim ends.
    pub fn keep_for(&self, span: Duration) {
        self.fleet.claims.lock().failed.insert(self.name.to_owned(), Instant::now() + span);
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.fleet.claims.lock().ordering.remove(self.name);
    }
}
