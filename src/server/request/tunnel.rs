//! Bytes both ways after the origin's 101, until either side closes or both fall silent.

use std::sync::Arc;
use std::time::Duration;

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use crate::server::ServerContext;
use crate::server::conn::activity::Activity;
use crate::server::conn::footprint;

/// `origin` comes with whatever must be held while the tunnel is open.
pub fn start(
    client: OnUpgrade,
    origin: (OnUpgrade, impl Send + 'static),
    activity: &Arc<Activity>,
    server: &ServerContext,
) {
    activity.footprint.add(footprint::TUNNEL);
    let idle_timeout = server.snapshot.load().config.server.idle_timeout;
    server.tunnels.spawn(run(client, origin, activity.clone(), idle_timeout));
}

async fn run(
    client: OnUpgrade,
    (origin, _slot): (OnUpgrade, impl Send),
    activity: Arc<Activity>,
    idle_timeout: Duration,
) {
    let (Ok(client), Ok(origin)) = tokio::join!(client, origin) else { return };
    let mut client = TokioIo::new(client);
    let mut origin = TokioIo::new(origin);
    let silence = async {
        let mut seen = None;
        while seen.replace(activity.transfers()) != Some(activity.transfers()) {
            tokio::time::sleep(idle_timeout).await;
        }
    };
    tokio::select! {
        _ = tokio::io::copy_bidirectional(&mut client, &mut origin) => {}
        () = silence => {}
    }
}
