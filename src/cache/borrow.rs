//! Asking a key's owner before the origin. Its copy is taken under our own lease, with the age and
//! staleness that it has. Whatever goes wrong with a peer, the next choice or the origin is asked.

use std::ops::ControlFlow;
use std::sync::Arc;

use bytes::Bytes;
use http::Response;

use super::exchange::{Exchange, Role};
use super::fetch::{Fetch, Fetched};
use super::handoff::{Ask, Note, Want};
use super::{Answer, Body, Cache, lookup, resume};
use crate::cluster::messages::encode;
use crate::cluster::peer::{self, Peer};
use crate::config::Route;
use crate::flight::Landing;
use crate::observe::{Count, Outcome, Reason, Verdict};
use crate::origin::{OriginBody, Priority};
use crate::policy::Request;
use crate::policy::storability::{self, Storable};

impl Cache {
    /// Whether a visitor's miss would go to another node first.
    pub fn is_forwarded(&self, request: &Request, route: &Route) -> bool {
        route.coalesce
            && self.cluster.as_ref().is_some_and(|cluster| !cluster.peers_for(request.key).is_empty())
    }
}

impl Exchange {
    pub fn is_forwarded(&self) -> bool {
        self.role == Role::Front && self.cache.is_forwarded(&self.request, self.route())
    }

    /// The owner's stored copy, for a request that may cause no fetch that stores.
    pub async fn peek_at_owner(self: &Arc<Self>) -> Option<Answer> {
        let owner = self.cache.cluster.as_ref()?.peers_for(self.request.key).into_iter().next()?;
        let (Note::Answer(outcome), response) = self.ask(&owner, Want::StoredAnswer, self.priority).await?
        else {
            return None;
        };
        Some(Answer::passed_on(passing(response), by_peer(outcome), &self.request))
    }

    async fn ask(
        self: &Arc<Self>,
        peer: &Arc<Peer>,
        want: Want,
        priority: Priority,
    ) -> Option<(Note, Response<OriginBody>)> {
        let (cache, sent) = (&self.cache, self.cache.clock.now());
        let ask = Ask::new(
            &self.request,
            cache.cluster.as_ref()?.requirement()?,
            want,
            priority == Priority::Background,
        );
        cache.counters.add(Count::PeerRequests, 1);
        let response = peer.call(peer::FETCH, encode(&ask)).await;
        let mut response = response.inspect_err(|_| cache.counters.add(Count::PeerErrors, 1)).ok()?;
        let mut note = Note::take(response.headers_mut())?;
        if let Note::Copy(_, loan) = &mut note {
            loan.convert_times(sent);
        }
        let response = resume::if_broken(response, self.clone(), want, &note);
        Some((note, response))
    }
}

impl Fetch {
    /// Ends with what the leader gets and the owner's outcome, or goes on to the origin.
    pub async fn try_peers(self) -> ControlFlow<(Fetched, Option<Outcome>), Self> {
        let (exchange, scope) = (self.exchange.clone(), &self.permit.scope);
        let (Some(cluster), key) = (&exchange.cache.cluster, exchange.request.key) else {
            return ControlFlow::Continue(self);
        };
        // A URL that is not being shared gains nothing from a hop.
        if exchange.cache.hit_for_miss.is_set(&exchange.request, exchange.cache.clock.now()) {
            return ControlFlow::Continue(self);
        }
        let want = if scope.partial { Want::Answer } else { Want::Copy };
        for (choice, owner) in
            scope.forwarded.then(|| cluster.peers_for(key)).into_iter().flatten().enumerate()
        {
            if let Some((note, response)) = exchange.ask(&owner, want, self.priority).await {
                // The fault may lie in the owner's own way to the origin, so one more node tries.
                let is_cut_off = |outcome: &Outcome| {
                    matches!(outcome.reason, Some(Reason::OriginUnreachable | Reason::OriginDown))
                };
                if choice == 0 && matches!(&note, Note::Failed(outcome) if is_cut_off(outcome)) {
                    continue;
                }
                let keeps = self.stale.is_some() || cluster.is_hot(key, 1 + self.permit.waiters());
                return ControlFlow::Break(Fetch { keeps, ..self }.take(note, response).await);
            }
        }
        if let Some(previous) = cluster.previous_owner(key).filter(|_| self.stale.is_none() && !scope.partial)
            && let Some((note @ Note::Copy(..), response)) =
                exchange.ask(&previous, Want::FreshCopy, self.priority).await
        {
            return ControlFlow::Break(self.take(note, response).await);
        }
        ControlFlow::Continue(self)
    }

    async fn take(self, note: Note, response: Response<OriginBody>) -> (Fetched, Option<Outcome>) {
        let (Exchange { cache, request, .. }, status) = (&*self.exchange, response.status());
        let stale =
            lookup::fallback(self.stale.as_ref(), request, Reason::OriginError, cache, cache.clock.now());
        match note {
            Note::Failed(outcome) => {
                (self.fail(outcome.reason.unwrap_or(Reason::OriginUnreachable), outcome.origin_status), None)
            }
            _ if storability::is_server_failure(status) && stale.is_some() => {
                (self.fail(Reason::OriginError, Some(status)), None)
            }
            Note::Copy(outcome, loan) => {
                let withheld = loan.withheld.iter().filter_map(|name| name.parse().ok()).collect();
                let storable = Storable { terms: loan.terms, withheld };
                let fetch = Fetch { borrowed: Some((by_peer(outcome), loan)), ..self };
                let fetched = fetch.keep(response, storable, status).await;
                let outcome = matches!(fetched, Fetched::Shared { .. }).then(|| by_peer(outcome));
                (fetched, outcome)
            }
            Note::Answer(outcome) => {
                let unstorable = |reason: &Reason| {
                    outcome.verdict != Verdict::Stale
                        && !matches!(reason, Reason::Partial | Reason::Purged | Reason::Peer)
                };
                let fetched = match outcome.reason.filter(unstorable) {
                    Some(reason) => self.pass(passing(response), reason),
                    // A range, or a file in slices, which stays with its owner. Each waiter asks for its own part.
                    None => {
                        self.permit.land(Landing::Unshareable);
                        Fetched::Passed {
                            response: passing(response),
                            reason: Reason::Peer,
                            origin_status: status,
                            revalidated: false,
                        }
                    }
                };
                (fetched, Some(by_peer(outcome)))
            }
        }
    }
}

fn by_peer(outcome: Outcome) -> Outcome {
    Outcome { reason: outcome.reason.or(Some(Reason::Peer)), ..outcome }
}

fn passing(response: Response<OriginBody>) -> Response<Body> {
    response.map(|body| Body::passing(Bytes::new(), body))
}
