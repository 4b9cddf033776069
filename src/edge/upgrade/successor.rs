//! The old process's view of the new one.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Child, Command};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use socket2::{Domain, Socket, Type};
use tokio::signal::unix::{SignalKind, signal};

use super::message::{Message, VARIABLE};
use crate::edge::ports::Ports;
use crate::edge::systemd;
use crate::net::Channel;

/// For each of the two steps. Joining a cluster may take half of it.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);

/// systemd waits only for a main process that is its own child, and kills any other at a stop. So a shell stands
/// between us and the new process, and is ended before we name that: systemd then adopts it.
const GO_BETWEEN: &str = r#"exec 3<&0; "$@" <&3 3<&- & printf '{"Started":%s}' $! >&3; wait $!"#;

pub struct NewProcess {
    /// The new process, or the shell that waits for it.
    child: Child,
    pub id: u32,
    channel: Channel,
}

impl NewProcess {
    /// Runs this process's command again, so a path or a link that now leads to another binary starts that one.
    pub fn start() -> Result<Self, String> {
        if std::process::id() == 1 {
            return Err(
                "this is a container's first process, whose end would end the new one; replace the container"
                    .into(),
            );
        }
        let shell: &[&str] =
            if systemd::is_supervising() { &["/bin/sh", "-c", GO_BETWEEN, "selvedge"] } else { &[] };
        let mut words = shell.iter().map(Into::into).chain(std::env::args_os());
        let program = words.next().unwrap_or_default();
        let start = || {
            let (ours, theirs) = Socket::pair(Domain::UNIX, Type::DGRAM, None)?;
            let channel = Channel::new(ours)?;
            let mut command = Command::new(&program);
            command.args(words).env(VARIABLE, std::process::id().to_string()).stdin(OwnedFd::from(theirs));
            command.spawn().map(|child| Self { id: child.id(), child, channel })
        };
        start().map_err(|error: io::Error| format!("cannot start {}: {error}", program.display()))
    }

    /// Resolves once it needs only the disk.
    pub async fn prepare(&mut self, ports: &Ports) -> Result<(), String> {
        let sockets = ports.0.iter().map(|(label, socket)| (Message::Port(*label), Some(socket)));
        self.answer_to(sockets.chain([(Message::NoMorePorts, None)])).await
    }

    /// Resolves once it serves. `copies` is its end of the socket for the copies in memory.
    pub async fn release(&mut self, copies: OwnedFd) -> Result<(), String> {
        let released = self.channel.send(&Message::Released, Some(copies.as_fd()));
        tokio::time::timeout(ANSWER_TIMEOUT, released).await.ok();
        drop(copies);
        tracing::info!("handing over to process {}", self.id);
        self.answer_to(std::iter::empty()).await
    }

    async fn answer_to(
        &mut self,
        messages: impl Iterator<Item = (Message, Option<&Socket>)>,
    ) -> Result<(), String> {
        let Self { child, id, channel } = self;
        let answer = async {
            for (message, socket) in messages {
                // If it has gone, its last message or its exit says why.
                channel.send(&message, socket.map(AsFd::as_fd)).await.ok();
            }
            loop {
                match channel.receive().await {
                    Ok((Message::Started(started), _)) => *id = started,
                    Ok((Message::Prepared | Message::Serving, _)) => break Ok(()),
                    Ok((Message::Failed(why), _)) => break Err(why),
                    _ => tokio::task::yield_now().await,
                }
            }
        };
        tokio::select! {
            biased;
            answer = answer => answer,
            ending = ended(child) => Err(format!("the new process ended before it served ({ending})")),
            () = tokio::time::sleep(ANSWER_TIMEOUT) => Err(format!("the new process was not ready in {} s", ANSWER_TIMEOUT.as_secs())),
        }
    }

    /// Lets it go on alone.
    pub fn detach(mut self) {
        if self.id == self.child.id() {
            tokio::spawn(async move { ended(&mut self.child).await });
        } else {
            self.end_child();
        }
    }

    pub fn kill(mut self) {
        if let Ok(None) = self.child.try_wait() {
            send_signal(self.id, Signal::KILL);
        }
        self.end_child();
    }

    fn end_child(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

pub fn send_signal(process: u32, signal: Signal) {
    Pid::from_raw(process.cast_signed()).map(|process| kill_process(process, signal));
}

/// Resolves with how it ended.
async fn ended(child: &mut Child) -> String {
    let wait = async {
        let mut signals = signal(SignalKind::child())?;
        loop {
            if let Some(status) = child.try_wait()? {
                return io::Result::Ok(status.to_string());
            }
            signals.recv().await;
        }
    };
    wait.await.unwrap_or_else(|error| error.to_string())
}
