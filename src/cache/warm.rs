//! Requests that the edge makes for itself. They yield to visitors, and no rate limit counts them.

use std::sync::Arc;
use std::time::Duration;

use super::exchange::{Exchange, Role};
use super::{Answer, Cache, ConfigSnapshot};
use crate::observe::Reason;
use crate::origin::{Priority, Upload};
use crate::policy::{Request, location};

const BUSY_PAUSE: Duration = Duration::from_millis(100);

impl Cache {
    /// Answers `request` as a visitor's request would be, waiting for a moment when the origin has room.
    pub async fn request_for_itself(
        self: &Arc<Self>,
        snapshot: &Arc<ConfigSnapshot>,
        request: Request,
    ) -> Answer {
        if let Some((status, location)) = location::rule_redirect(&request, snapshot.route(&request)) {
            return Answer::redirect(status, location);
        }
        let exchange = Arc::new(Exchange {
            cache: self.clone(),
            snapshot: snapshot.clone(),
            request,
            priority: Priority::Background,
            role: Role::Front,
        });
        loop {
            let answer = exchange.answer(Upload::none()).await;
            if answer.outcome.reason != Some(Reason::OriginBusy) {
                return answer;
            }
            tokio::time::sleep(BUSY_PAUSE).await;
        }
    }
}
