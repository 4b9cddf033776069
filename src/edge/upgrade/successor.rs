//! The old process's view of the new one.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Child, Command};
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use socket2::{Domain, Socket, Type};
use tokio::signal::unix::{SignalKind, signal};

use super::message::{Message, VARIABLE};
use crate::edge::ports::Ports;
use crate::net::Channel;

/// For each of the two steps. Joining a cluster may take half of it.
const PATIENCE: Duration = Duration::from_secs(20);

pub struct Successor {
    child: Child,
    channel: Channel,
}

impl Successor {
    /// Runs this process's command again, so a path or a link that now leads to another binary starts that one.
    pub fn start() -> Result<Self, String> {
        if std::process::id() == 1 {
            return Err(
                "this is a container's first process, whose end would end the new one; replace the container"
                    .into(),
            );
        }
        let mut arguments = std::env::args_os();
        let program = arguments.next().unwrap_or_default();
        let start = || {
            let (ours, theirs) = Socket::pair(Domain::UNIX, Type::DGRAM, None)?;
            let (channel, mut command) = (Channel::new(ours)?, Command::new(&program));
            command
                .args(arguments)
                .env(VARIABLE, std::process::id().to_string())
                .stdin(OwnedFd::from(theirs));
            io::Result::Ok(Self { channel, child: command.spawn()? })
        };
        start().map_err(|error| format!("cannot start {}: {error}", program.display()))
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Resolves once it needs only the disk.
    pub async fn prepare(&self, ports: &Ports) -> Result<(), String> {
        let send = async {
            for (label, socket) in &ports.0 {
                self.channel.send(&Message::Port(*label), Some(socket.as_fd())).await?;
            }
            self.channel.send(&Message::NoMorePorts, None).await
        };
        self.answer_to(send).await
    }

    /// Resolves once it serves.
    pub async fn release(&self) -> Result<(), String> {
        self.answer_to(self.channel.send(&Message::Released, None)).await
    }

    async fn answer_to(&self, send: impl Future<Output = io::Result<()>>) -> Result<(), String> {
        let answer = async {
            // If it has gone, its last message or its exit says why.
            send.await.ok();
            loop {
                match self.channel.receive().await {
                    Ok((Message::Prepared | Message::Serving, _)) => break Ok(()),
                    Ok((Message::Failed(why), _)) => break Err(why),
                    _ => tokio::task::yield_now().await,
                }
            }
        };
        tokio::select! {
            biased;
            answer = answer => answer,
            ending = self.ended() => Err(format!("the new process {} before it served", ending.unwrap_or("exited"
                .into()))),
            () = tokio::time::sleep(PATIENCE) => Err(format!("the new process was not ready in {} s", PATIENCE.as_secs())),
        }
    }

    /// Resolves when it has ended, with how if that was a failure. It is left for `reap`.
    pub async fn ended(&self) -> Option<String> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let mut signals = signal(SignalKind::child()).ok()?;
        loop {
            if let Some(status) = waitid(WaitId::Pid(Pid::from_child(&self.child)), options).ok()? {
                return match (status.exit_status(), status.terminating_signal()) {
                    (Some(0), _) => None,
                    (Some(code), _) => Some(format!("exited with status {code}")),
                    (None, signal) => Some(format!("was ended by signal {}", signal.unwrap_or_default())),
                };
            }
            signals.recv().await;
        }
    }

    pub fn terminate(&self) {
        kill_process(Pid::from_child(&self.child), Signal::TERM).ok();
    }

    /// Kills it if it still runs.
    pub fn reap(mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
