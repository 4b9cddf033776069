//! The owner's side of a peer's request. It is answered like a visitor's, with the same coalescing,
//! and is never passed on to a third node.

use std::sync::Arc;

use http::{HeaderMap, Response, header};

use super::exchange::{Exchange, Role};
use super::handoff::{Ask, Loan, Note, Want};
use super::{Answer, Body, Cache};
use crate::observe::{Count, Outcome, Reason};
use crate::origin::Priority;
use crate::store::Meta;

/// Marks an answer as our own error page.
#[derive(Clone)]
pub struct Failure;

impl Cache {
    /// `None` declines.
    pub async fn lend(self: &Arc<Self>, ask: &[u8]) -> Option<Response<Body>> {
        let (arrived, snapshot) = (self.clock.now(), self.snapshot.load_full());
        let ask: Ask = serde_json::from_slice(ask).ok()?;
        let _turn = self.cluster.as_ref()?.admit(ask.position).await?;
        let priority = if ask.background { Priority::Background } else { Priority::Visitor };
        let (role, request) = (Role::Owner(ask.want), ask.into_visit(&snapshot.config)?);
        let exchange = Arc::new(Exchange { cache: self.clone(), snapshot, request, priority, role });
        let Answer { mut response, outcome, .. } = exchange.through_cache().await;
        let note = match response.extensions_mut().remove::<Loan>() {
            Some(loan) => Note::Copy(outcome, Box::new(Loan { arrived, ..loan })),
            // These could last for hours, and hold a place at the origin on two nodes.
            None if outcome.reason == Some(Reason::EventStream) => return None,
            None if response.extensions().get::<Failure>().is_some() => Note::Failed(outcome),
            None => {
                response.headers_mut().insert(header::AGE, outcome.age.into());
                Note::Answer(outcome)
            }
        };
        note.attach(response.headers_mut());
        self.counters.add(Count::PeerRequestsServed, 1);
        Some(response)
    }
}

impl Exchange {
    /// Whether a response is to be handed over as it is stored, not as a visitor would get it.
    pub fn lends(&self) -> bool {
        matches!(self.role, Role::Owner(Want::Copy | Want::FreshCopy))
    }
}

impl Answer {
    pub(super) fn lent(meta: &Meta, body: Body, outcome: Outcome) -> Self {
        let mut response = Response::new(body);
        (*response.status_mut(), *response.headers_mut()) = (meta.status, meta.head.to_map());
        response.extensions_mut().insert(Loan::of(meta));
        Self::new(response, outcome)
    }

    /// Adds fields that were not stored, and are for this client alone.
    pub(super) fn add_withheld(&mut self, withheld: HeaderMap) {
        if let Some(loan) = self.response.extensions_mut().get_mut::<Loan>() {
            loan.withheld = withheld.keys().map(ToString::to_string).collect();
        }
        self.response.headers_mut().extend(withheld);
    }
}
