//! What the nodes of a cluster tell each other about certificates, sealed with the cluster's secret.
//! A node says that it is busy with a name before it asks the others, so two never order it at once.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::cluster::Cluster;
use crate::cluster::peer::{self, Peer};
use crate::tls::Certificates;

const MAX_REPLY: usize = 1 << 20;

/// This node among its peers. Without a cluster it has none.
pub struct Fleet {
    certificates: Arc<Certificates>,
    cluster: Option<Arc<Cluster>>,
    /// The names that this node is ordering or will try again, and until when the others should leave them alone.
    busy: Mutex<HashMap<String, Instant>>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Message {
    Proof { token: String, proof: String },
    Ask { name: String },
}

#[derive(Default, Serialize, Deserialize)]
pub struct Reply {
    /// The authority's directory, and the key and chain that it issued.
    pub issued: Option<(String, String)>,
    pub busy: bool,
}

impl Fleet {
    pub fn new(certificates: Arc<Certificates>, cluster: Option<Arc<Cluster>>) -> Arc<Self> {
        Arc::new(Self { certificates, cluster, busy: Mutex::default() })
    }

    pub fn answer(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        let signer = &self.cluster.as_ref()?.dialer.signer;
        let reply = match serde_json::from_slice(&signer.open(sealed)?).ok()? {
            Message::Proof { token, proof } => {
                self.certificates.set_proof(token, proof);
                Reply::default()
            }
            Message::Ask { name } => Reply {
                issued: self.certificates.issued(&name).map(|issued| (issued.directory, issued.pem)),
                busy: self.busy.lock().get(&name).is_some_and(|until| Instant::now() < *until),
            },
        };
        signer.seal(serde_json::to_vec(&reply).ok()?)
    }

    pub(super) fn set_busy(&self, name: &str, span: Duration) {
        self.busy.lock().insert(name.into(), Instant::now() + span);
    }

    /// Resolves once every node that can be reached would answer the challenge.
    pub(super) async fn share_proof(&self, token: String, proof: String) {
        self.certificates.set_proof(token.clone(), proof.clone());
        self.tell_all(&Message::Proof { token, proof }).await;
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
