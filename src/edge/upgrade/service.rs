//! The edge as a process: it starts, may hand over to another, and finishes what it has begun.

use std::future::ready;
use std::ops::ControlFlow;

use rustix::process::Signal;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::predecessor::Predecessor;
use super::successor::{NewProcess, send_signal};
use crate::clock::Clock;
use crate::config::Config;
use crate::edge::ports::{Ports, Role};
use crate::edge::resume::Start;
use crate::edge::{Edge, StartError, systemd};
use crate::server::Relay;

pub struct Service {
    pub edge: Edge,
    /// Kept to be handed on.
    ports: Ports,
    earlier: Retired,
}

/// Edges that only finish their responses.
#[derive(Default)]
pub struct Retired {
    edges: TaskTracker,
    terminating: CancellationToken,
    successor: Option<u32>,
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
        if let Some(old) = old {
            old.take_over().await?;
        }
        let start = if old.is_some() { Start::ByHandover } else { Start::AfterStop };
        let edge = Edge::serve(config, Clock::default(), &ports, start).await?;
        match old {
            Some(old) => old.say_serving().await,
            None => systemd::announce(std::process::id()),
        }
        Ok(Self { edge, ports, earlier: Retired::default() })
    }

    pub fn ports(&self) -> &Ports {
        &self.ports
    }

    /// Breaks if another process has taken over. It fails only if this one could not start again in its place.
    pub async fn upgrade(
        mut self,
        stopping: &CancellationToken,
    ) -> Result<ControlFlow<Retired, Self>, StartError> {
        let (mut new, relay) = match self.prepare_successor(stopping).await {
            Ok(prepared) => prepared,
            Err(why) => return Ok(self.go_on(&why)),
        };
        self.edge.retire(Some(relay)).await;
        let config = self.edge.config();
        self.earlier.add(self.edge, &config);
        if let Err(why) = new.release().await {
            new.kill();
            self.edge = Edge::serve(config, Clock::default(), &self.ports, Start::ByHandover).await?;
            return Ok(self.go_on(&why));
        }
        let id = new.id;
        new.detach();
        systemd::announce(id);
        tracing::info!(
            "upgraded: process {id} serves now, and process {} finishes its responses",
            std::process::id()
        );
        Ok(ControlFlow::Break(Retired { successor: Some(id), ..self.earlier }))
    }

    async fn prepare_successor(&self, stopping: &CancellationToken) -> Result<(NewProcess, Relay), String> {
        let relay = self.ports.of(Role::RelayOut).next().ok_or("there is no relay")?.try_clone();
        let relay = relay.and_then(|socket| self.edge.on_own_runtime(|| Relay::new(socket)));
        let relay = relay.map_err(|error| error.to_string())?;
        let mut new = NewProcess::start()?;
        tracing::info!("upgrading");
        let prepared = stopping.run_until_cancelled(new.prepare(&self.ports)).await;
        match prepared.unwrap_or(Err("it has been told to stop".into())) {
            Ok(()) => Ok((new, relay)),
            Err(why) => {
                new.kill();
                Err(why)
            }
        }
    }

    fn go_on(self, why: &str) -> ControlFlow<Retired, Self> {
        tracing::error!("not upgraded, so process {} goes on: {why}", std::process::id());
        ControlFlow::Continue(self)
    }

    pub async fn shut_down(self) {
        drop(self.ports);
        tokio::join!(self.edge.shutdown(), self.earlier.finish(ready(())));
    }
}

impl Retired {
    fn add(&self, edge: Edge, config: &Config) {
        let settings = config.server.clone();
        let terminating = self.terminating.clone();
        self.edges.spawn(edge.finish(async move {
            let terminated = async {
                terminating.cancelled().await;
                tokio::time::sleep(settings.shutdown_timeout).await;
            };
            tokio::time::timeout(settings.upgrade_timeout, terminated).await.ok();
        }));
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
