//! The edge as a process: it starts, may hand over to another, and finishes what it has begun.

use std::future::ready;
use std::ops::ControlFlow;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::process::Signal;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::predecessor::Predecessor;
use super::successor::{NewProcess, send_signal};
use crate::clock::Clock;
use crate::config::Config;
use crate::edge::copies::{Incoming, Offer, Summary};
use crate::edge::ports::{Ports, Role};
use crate::edge::resume::Start;
use crate::edge::{Edge, StartError, systemd};
use crate::server::Relay;

/// Hits are counted for at least this long before an upgrade, to find the copies that should go first.
const DEMAND_SAMPLE: Duration = Duration::from_millis(200);

pub struct Service {
    pub edge: Edge,
    earlier: Retired,
}

/// Edges that only finish their responses.
#[derive(Default)]
pub struct Retired {
    edges: TaskTracker,
    terminating: CancellationToken,
    successor: Option<u32>,
}

/// All that an upgrade needs, so that nothing can be lacking once this process has retired.
struct Prepared {
    new: NewProcess,
    relay: Relay,
    offer: Offer,
    other_end: OwnedFd,
}

impl Service {
    /// `activated` are the sockets from systemd.
    pub async fn start(
        config: Config,
        activated: Ports,
        old: Option<&Predecessor>,
    ) -> Result<Self, StartError> {
        let inherited = if let Some(old) = old { old.ports().await? } else { activated };
        let ports = Edge::prepare(&config, inherited)?;
        let incoming = if let Some(old) = old { old.take_over().await? } else { None };
        let start = if old.is_some() { Start::ByHandover } else { Start::AfterStop };
        let edge = Edge::serve(config, Clock::default(), &ports, start, incoming).await?;
        match old {
            Some(old) => old.say_serving().await,
            None => systemd::announce(std::process::id()),
        }
        Ok(Self { edge, earlier: Retired::default() })
    }

    pub fn ports(&self) -> std::io::Result<Ports> {
        self.edge.listeners.ports()
    }

    /// Breaks if another process has taken over, and otherwise says why none has. It fails only if this one could not
    /// start again in its place.
    pub async fn upgrade(
        mut self,
        stopping: &CancellationToken,
    ) -> Result<ControlFlow<Retired, (Self, String)>, StartError> {
        let store = self.edge.admin.store.clone();
        store.sizing.count_demand(true);
        let prepared = self.prepare_successor(stopping).await;
        store.sizing.count_demand(false);
        let Prepared { mut new, relay, mut offer, other_end } = match prepared {
            Ok(prepared) => prepared,
            Err(why) => return Ok(self.go_on(why)),
        };
        let ports = self.edge.listeners.release();
        self.edge.retire(Some(relay)).await;
        let config = self.edge.config();
        let summary = self.edge.summary();
        let send_copies = self.earlier.add(self.edge, &config);
        if let Err(why) = offer.introduce(&summary, new.release(other_end)).await {
            new.kill();
            let summary = offer.was_left_unused().then_some(summary);
            self.edge = start_again(config, &ports, summary, send_copies).await?;
            return Ok(self.go_on(why));
        }
        send_copies.send(offer).ok();
        let id = new.id;
        new.detach();
        systemd::announce(id);
        tracing::info!(
            "upgraded: process {id} serves now, and process {} finishes its responses",
            std::process::id()
        );
        Ok(ControlFlow::Break(Retired { successor: Some(id), ..self.earlier }))
    }

    async fn prepare_successor(&self, stopping: &CancellationToken) -> Result<Prepared, String> {
        let ports = self.ports().map_err(|error| error.to_string())?;
        let relay = ports.of(Role::RelayOut).next().ok_or("there is no relay")?.try_clone();
        let relay = relay.and_then(|socket| self.edge.on_own_runtime(|| Relay::new(socket)));
        let relay = relay.map_err(|error| error.to_string())?;
        let (offer, other_end) = Offer::new().map_err(|error| error.to_string())?;
        let sampled = tokio::time::sleep(DEMAND_SAMPLE);
        let mut new = NewProcess::start()?;
        tracing::info!("upgrading");
        let preparing = async {
            new.prepare(&ports).await?;
            sampled.await;
            match &self.edge.admin.store.disk {
                Some(disk) if !disk.is_responding().await => Err("the disk does not answer".into()),
                _ => Ok(()),
            }
        };
        let prepared = stopping.run_until_cancelled(preparing).await;
        match prepared.unwrap_or(Err("it has been told to stop".into())) {
            Ok(()) => Ok(Prepared { new, relay, offer, other_end }),
            Err(why) => {
                new.kill();
                Err(why)
            }
        }
    }

    fn go_on(self, why: String) -> ControlFlow<Retired, (Self, String)> {
        tracing::error!("not upgraded, so process {} goes on: {why}", std::process::id());
        ControlFlow::Continue((self, why))
    }

    pub async fn shut_down(self) {
        tokio::join!(self.edge.shutdown(), self.earlier.finish(ready(())));
    }
}

/// Starts a fresh edge in place of a process that has failed. With a `summary`, it gets the retired edge's copies.
async fn start_again(
    config: Config,
    ports: &Ports,
    summary: Option<Summary>,
    send_copies: oneshot::Sender<Offer>,
) -> Result<Edge, StartError> {
    let serve = |incoming| Edge::serve(config, Clock::default(), ports, Start::ByHandover, incoming);
    let (Some(summary), Ok((mut offer, other_end))) = (summary, Offer::new()) else {
        return serve(None).await;
    };
    let edge = offer.introduce(&summary, async { serve(Incoming::open(other_end).await).await }).await?;
    send_copies.send(offer).ok();
    Ok(edge)
}

impl Retired {
    /// The edge keeps its copies until it is sent an offer for them, or the sender is dropped.
    fn add(&self, edge: Edge, config: &Config) -> oneshot::Sender<Offer> {
        let (send_copies, offer) = oneshot::channel();
        let settings = config.server.clone();
        let terminating = self.terminating.clone();
        self.edges.spawn(edge.finish(async { offer.await.ok() }, async move {
            let terminated = async {
                terminating.cancelled().await;
                tokio::time::sleep(settings.shutdown_timeout).await;
            };
            tokio::time::timeout(settings.upgrade_timeout, terminated).await.ok();
        }));
        send_copies
    }

    /// For a signal that came while the service was changing hands.
    pub fn pass_on(&self, signal: Signal) {
        if let Some(new) = self.successor {
            send_signal(new, signal);
        }
    }

    /// Once `terminated`, responses have only `shutdown_timeout` more.
    pub async fn finish(self, terminated: impl Future<Output = ()>) {
        self.edges.close();
        tokio::select! {
            () = self.edges.wait() => return,
            () = terminated => self.terminating.cancel(),
        }
        self.edges.wait().await;
    }
}
