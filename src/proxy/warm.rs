//! Warm-ups: requests that the edge makes for itself. They yield to visitors, and no rate limit counts them.

use std::sync::Arc;
use std::time::Duration;

use super::{Proxy, synthetic};
use crate::deliver::Answer;
use crate::fetch::{Purpose, RequestContext};
use crate::observe::Reason;
use crate::origin::{ConfigSnapshot, Upload};
use crate::policy::Request;

const BUSY_PAUSE: Duration = Duration::from_millis(100);

/// Answers `request` as a visitor's would be once past any guard, waiting for a moment when the origin has room.
pub async fn warm(proxy: &Arc<Proxy>, snapshot: &Arc<ConfigSnapshot>, request: Request) -> Answer {
    if let Some(answer) = synthetic::own_answer(&request, snapshot.route(&request)) {
        return answer;
    }
    let context = RequestContext::new(snapshot.clone(), request, Purpose::WarmUp);
    loop {
        let answer = proxy.answer(&context, Upload::none()).await;
        if answer.outcome.reason != Some(Reason::OriginBusy) {
            return answer;
        }
        tokio::time::sleep(BUSY_PAUSE).await;
    }
}
