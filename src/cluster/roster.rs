//! Joining and leaving, as entries in the log.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::link::{Link, NATS_TIMEOUT};
use super::members::Report;
use super::messages::{Card, MemberEntry, Status, encode};
use super::peer::Peer;
use super::{Cluster, Member, Members};
use crate::config::OriginUrl;
use crate::net::BoxError;

/// Far above any real fleet; it bounds what a writer to the stream can make us hold.
const MAX_MEMBERS: usize = 1024;

impl Cluster {
    /// Stops peers from sending us requests. We go on confirming purges until `leave`.
    pub async fn begin_draining(&self) {
        self.draining.store(true, SeqCst);
        if let Some(link) = self.link.load_full() {
            tokio::time::timeout(NATS_TIMEOUT, self.report(&link, self.subjects.status.clone())).await.ok();
        }
    }

    /// Call it once we serve nothing more, and follow the log no longer.
    pub async fn leave(&self) {
        let leaving = self.remove(&self.settings.node, self.instance);
        if let Ok(Err(error)) = tokio::time::timeout(NATS_TIMEOUT, leaving).await {
            tracing::warn!("cannot tell the cluster that this node has left: {error}");
        }
    }

    /// A node that still runs comes back by itself.
    pub async fn remove(&self, node: &str, instance: u64) -> Result<(), BoxError> {
        let link = self.link.load_full().ok_or("NATS cannot be reached")?;
        link.append(self.subjects.member(node), encode(&MemberEntry::Leave { instance })).await.map(drop)
    }

    /// Appends our card, and returns its sequence.
    pub(super) async fn announce(&self, link: &Link) -> Result<u64, BoxError> {
        let settings = &self.settings;
        let port = self.bound.port();
        let authority = match &settings.advertise {
            Some(host) if host.ends_with(']') || !host.contains(':') => format!("{host}:{port}"),
            Some(authority) => authority.clone(),
            None if self.bound.ip().is_unspecified() => {
                SocketAddr::new(link.local_ip().await?, port).to_string()
            }
            None => self.bound.to_string(),
        };
        let address = format!("{}://{authority}", if settings.tls.is_some() { "https" } else { "http" });
        let signature = self.dialer.signer.sign(&[settings.node.as_bytes(), address.as_bytes()]);
        let card = Card {
            instance: self.instance,
            address,
            weight: settings.weight,
            spare: settings.spare,
            placement: settings.placement.name().into(),
            signature,
        };
        link.append(self.subjects.member(&settings.node), encode(&MemberEntry::Join(card))).await
    }

    pub(super) async fn report(&self, link: &Link, subject: String) -> Result<(), BoxError> {
        let status = Status {
            node: self.settings.node.clone(),
            instance: self.instance,
            position: self.position(),
            serving: self.is_serving(),
            load: self.load.load(SeqCst),
        };
        Ok(link.client.publish(subject, encode(&status)).await?)
    }

    pub(super) fn hear(&self, status: &Status) {
        let members = self.members.load();
        if let Some(member) =
            members.named(&status.node).filter(|member| member.card.instance == status.instance)
        {
            if status.position.stream == self.position().stream {
                self.newest.fetch_max(status.position.sequence, SeqCst);
            }
            member.hear(status, self.settings.member_timeout);
            self.news.notify_waiters();
        }
    }

    /// Applies nodes' entries, each with its age.
    pub(super) fn enrol(&self, entries: Vec<(String, MemberEntry, Duration)>) {
        let mut all = self.members.load().all.clone();
        for (node, entry, age) in entries {
            let known = all.iter().position(|member| member.node == node);
            let left = self.settings.member_timeout.saturating_sub(age);
            match entry {
                MemberEntry::Leave { instance } => {
                    all.retain(|member| member.node != node || member.card.instance != instance);
                }
                MemberEntry::Join(card) if known.is_some_and(|at| all[at].card == card) => {}
                MemberEntry::Join(card) => {
                    all.retain(|member| member.node != node);
                    if !left.is_zero() && all.len() < MAX_MEMBERS {
                        all.push(self.member(node, card, left));
                    }
                }
            }
        }
        self.set_members(all);
    }

    /// Call it only while we are up to date, so that our own deafness expires nobody.
    pub(super) fn expire_members(&self) {
        let (mut all, now) = (self.members.load().all.clone(), Instant::now());
        all.iter().filter_map(|member| member.peer.as_ref()).for_each(|peer| peer.close_idle());
        all.retain(|member| self.is_self(member) || member.report.lock().expires > now);
        self.set_members(all);
    }

    fn member(&self, node: String, card: Card, left: Duration) -> Arc<Member> {
        let signed = self
            .dialer
            .signer
            .verifies(&[node.as_bytes(), card.address.as_bytes()], card.signature.as_bytes());
        let url = if signed { OriginUrl::parse(&card.address).ok() } else { None };
        if url.is_none() {
            tracing::warn!(
                "the node {node} has another `cluster.secret`, so we share purges with it but no copies"
            );
        }
        if self.disagrees_with(&card) {
            let theirs = &card.placement;
            let ours = self.settings.placement.name();
            tracing::warn!(
                "the node {node} has `cluster.placement` {theirs:?} and we have {ours:?}, so objects may be fetched twice"
            );
        }
        let now = Instant::now();
        let report =
            Report { position: Default::default(), serving: true, load: 0, heard: now, expires: now + left };
        Arc::new(Member {
            peer: url.map(|url| Peer::new(url, self.dialer.clone())),
            node,
            card,
            report: report.into(),
        })
    }

    fn set_members(&self, all: Vec<Arc<Member>>) {
        let before = &self.members.load_full().all;
        if all.len() != before.len() || all.iter().zip(before).any(|(new, old)| !Arc::ptr_eq(new, old)) {
            let members = Members::new(all, self.settings.placement);
            let names: Vec<_> = members.all.iter().map(|member| &*member.node).collect();
            tracing::info!("the cluster's members are {}", names.join(", "));
            self.members.store(Arc::new(members));
            self.news.notify_waiters();
        }
    }
}
