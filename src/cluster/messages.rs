//! What nodes say over NATS, as `docs/cluster.md` describes it. The log's entries are stored, so
//! their form is fixed; a reader ignores fields that it does not know.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::config::Placement;
use crate::policy::Key;
use crate::purge::{Selection, What};

/// A place in the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    /// When the stream was created, in nanoseconds. A recreated one counts from 1 again.
    pub stream: u64,
    pub sequence: u64,
}

/// An entry of the log: a purge, or a part of a large one.
#[derive(Serialize, Deserialize)]
pub struct PurgeEntry {
    /// Random, so that its sender knows it again.
    pub id: u64,
    pub node: String,
    pub selection: Selection,
    /// For other nodes' history.
    pub about: Option<Value>,
}

/// An entry of the log, under a node's name.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MemberEntry {
    /// Repeated while the node runs.
    Join(Card),
    Leave {
        instance: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Card {
    /// Random for each process.
    pub instance: u64,
    /// Its peer port's URL.
    pub address: String,
    pub weight: u8,
    pub spare: bool,
    /// As text, so that a later version's is still understood to differ.
    #[serde(default = "ring")]
    pub placement: String,
    /// Shows that it has the cluster's secret. Without that it is sent no requests.
    pub signature: String,
}

/// A heartbeat, or the confirmation of a purge.
#[derive(Serialize, Deserialize)]
pub struct Status {
    pub node: String,
    pub instance: u64,
    pub position: Position,
    /// Whether it takes peers' requests.
    pub serving: bool,
    /// How many of them it has in hand.
    pub load: usize,
}

/// URLs that a visitor's unsafe request has changed.
#[derive(Serialize, Deserialize)]
pub struct Changed {
    pub node: String,
    pub site: String,
    pub keys: Vec<Key>,
}

/// The names that one cluster uses.
pub struct Subjects {
    pub stream: String,
    pub log: String,
    /// Where other systems publish.
    pub purge: String,
    pub status: String,
    pub changed: String,
    /// Empty entries that prove the stream has its quorum. No node can have this name, so readers pass them over.
    pub probe: String,
    prefix: String,
}

impl Position {
    pub fn has_reached(self, other: Self) -> bool {
        self.stream == other.stream && self.sequence >= other.sequence
    }
}

impl PurgeEntry {
    /// As many entries of at most `limit` bytes as it takes, each with its id.
    pub fn split(mut self, limit: usize) -> Vec<(u64, Bytes)> {
        let encoded = encode(&self);
        let selectors = &mut self.selection.selectors;
        if encoded.len() > limit && selectors.len() > 1 {
            let selection =
                Selection { selectors: selectors.split_off(selectors.len() / 2), ..self.selection };
            let rest = Self { id: fastrand::u64(..), node: self.node.clone(), selection, about: None };
            return [self.split(limit), rest.split(limit)].concat();
        }
        if encoded.len() > limit && self.about.take().is_some() {
            return self.split(limit);
        }
        // A selector that no message can hold is widened, never lost.
        if encoded.len() > limit {
            for selector in selectors {
                selector.what = selector.what.shortened_by(encoded.len() - limit);
                let widened =
                    if selector.what == What::All { "everything in its scope" } else { "its own start" };
                tracing::warn!("a selector is longer than NATS takes in one message, so {widened} is purged");
            }
        }
        vec![(self.id, encode(&self))]
    }
}

impl Subjects {
    pub fn new(cluster: &str) -> Self {
        let prefix = format!("selvedge.{cluster}");
        let [log, purge, status, changed] =
            ["log", "purge", "status", "changed"].map(|name| format!("{prefix}.{name}"));
        Self {
            stream: format!("selvedge-{cluster}"),
            log,
            purge,
            status,
            changed,
            probe: format!("{prefix}.member.+probe"),
            prefix,
        }
    }

    pub fn member(&self, node: &str) -> String {
        format!("{}.member.{node}", self.prefix)
    }

    /// Where a node hears that its purges have been applied.
    pub fn confirm(&self, node: &str) -> String {
        format!("{}.confirm.{node}", self.prefix)
    }

    /// Where a node answers that its name is taken.
    pub fn taken(&self, node: &str) -> String {
        format!("{}.taken.{node}", self.prefix)
    }
}

/// The placement of versions that name none.
fn ring() -> String {
    Placement::Ring.name().into()
}

pub fn encode(message: &impl Serialize) -> Bytes {
    serde_json::to_vec(message).unwrap_or_default().into()
}

#[test]
fn entries_of_format_1_are_understood() {
    use crate::purge::{Scope, Selector};
    let purge = r#"{"id": 1, "node": "edge-1", "about": null, "later": 1, "selection": {"soft": true,
        "selectors": [{"scope": {"site": "news"}, "what": {"tag": "home"}}, {"scope": "everywhere", "what": "all"}]}}"#;
    let selectors = vec![
        Selector { scope: Scope::Site("news".into()), what: What::Tag("home".into()) },
        Selector { scope: Scope::Everywhere, what: What::All },
    ];
    assert_eq!(
        serde_json::from_str::<PurgeEntry>(purge).unwrap().selection,
        Selection { selectors, soft: true }
    );
    let join = r#"{"join": {"instance": 7, "address": "http://a:1", "weight": 2, "spare": false, "signature": "00"}}"#;
    assert!(
        matches!(serde_json::from_str(join), Ok(MemberEntry::Join(Card { instance: 7, weight: 2, placement, .. })) if placement == "ring")
    );
    assert!(matches!(
        serde_json::from_str(r#"{"leave": {"instance": 7}}"#),
        Ok(MemberEntry::Leave { instance: 7 })
    ));
}
