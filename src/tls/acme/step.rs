//! What a task does next for a name that needs a certificate. It is pure.

use std::sync::Arc;

use super::fleet::Reply;
use super::limits::Wait;
use crate::clock::Time;
use crate::tls::certificate::Issued;

/// What this node knows of the name.
pub struct Known<'a> {
    pub name: &'a str,
    pub directory: &'a str,
    pub current: Option<&'a Issued>,
    /// It includes the waits in the peers' replies.
    pub wait: Option<Wait>,
    pub retry_at: Option<Time>,
}

pub enum Step {
    /// A peer has a newer certificate.
    Take(Arc<Issued>),
    /// A peer is ordering one.
    FollowPeer,
    /// A peer has failed, and will try again.
    LeaveToPeer,
    WaitForAuthority(Wait),
    WaitForRetry(Time),
    Order {
        /// The peers' count of recent orders on demand.
        elsewhere: usize,
    },
}

pub fn decide(known: Known<'_>, replies: &[Reply], now: Time) -> Step {
    if let Some(newer) = newer_certificate(&known, replies, now) {
        return Step::Take(newer);
    }
    if replies.iter().any(|reply| reply.ordering) {
        return Step::FollowPeer;
    }
    if let Some(wait) = known.wait {
        return Step::WaitForAuthority(wait);
    }
    if let Some(due) = known.retry_at.filter(|due| now < *due) {
        return Step::WaitForRetry(due);
    }
    if replies.iter().any(|reply| reply.busy) {
        return Step::LeaveToPeer;
    }
    let counts =
        replies.iter().filter(|reply| reply.directory == known.directory).map(|reply| reply.recent_orders);
    Step::Order { elsewhere: counts.fold(0, usize::saturating_add) }
}

fn newer_certificate(known: &Known<'_>, replies: &[Reply], now: Time) -> Option<Arc<Issued>> {
    let ours = known.current.map(|issued| issued.certificate.valid_from);
    replies
        .iter()
        .filter_map(|reply| reply.issued.as_ref())
        .filter(|(directory, _)| directory == known.directory)
        .filter_map(|(directory, pem)| Issued::new(known.name, directory, pem.clone()).ok())
        .filter(|theirs| now < theirs.certificate.valid_until && Some(theirs.certificate.valid_from) > ours)
        .max_by_key(|theirs| theirs.certificate.valid_from)
}
