//! Warm-ups: requests that the edge makes for itself. They yield to visitors, and no rate limit counts them.

use std::sync::Arc;
use std::time::Duration;

use super::{Proxy, synthetic};
use crate::deliver::Answer;
use crate::fetch::{Purpose, RequestContext};
use crate::observe::Reason;
use crate::origin::ConfigSnapshot;
use crate::policy::Request;

const BUSY_PAUSE: Duration = Duration::from_millis(100);

/// Answers `request` as a visitor's would be once past any guard, waiting for a moment when the origin has room.
pub async fn warm(proxy: &Arc<Proxy>, snapshot: &Arc<ConfigSnapshot>, request: Request) -> Answer {
    let context = RequestContext::of_operator(snapshot.clone(), request, Purpose::WarmUp);
    loop {
        match async { proxy.deliver(&context, proxy.find(&context).await?).await }.await {
            Ok(answer) => return answer,
            Err(failure) if failure.reason == Reason::OriginBusy => tokio::time::sleep(BUSY_PAUSE).await,
            Err(failure) => return synthetic::error_page(failure),
        }
    }
}
