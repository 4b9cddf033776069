//! The new process's view of the old one.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::parent_id;
use std::time::Duration;

use super::message::{Message, VARIABLE};
use crate::edge::copies::Incoming;
use crate::edge::ports::Ports;
use crate::net::Channel;

pub struct Predecessor {
    channel: Channel,
    process: u32,
}

impl Predecessor {
    /// `None` unless this process was started by an upgrade.
    pub fn find() -> io::Result<Option<Self>> {
        let Ok(Ok(process)) = std::env::var(VARIABLE).map(|text| text.parse()) else { return Ok(None) };
        Ok(Some(Self { channel: Channel::new(io::stdin().as_fd().try_clone_to_owned()?.into())?, process }))
    }

    pub(super) async fn ports(&self) -> io::Result<Ports> {
        let mut ports = Ports::default();
        while let Some((Message::Port(label), Some(socket))) = self.next().await? {
            ports.0.push((label, socket.into()));
        }
        Ok(ports)
    }

    /// Resolves once the old process serves nothing from its store, with the copies that it offers.
    pub(super) async fn take_over(&self) -> io::Result<Option<Incoming>> {
        self.channel.send(&Message::Prepared, None).await?;
        let Some((_, Some(socket))) = self.next().await? else { return Ok(None) };
        Ok(Incoming::open(socket).await)
    }

    pub(super) async fn say_serving(&self) {
        self.channel.send(&Message::Serving, None).await.ok();
    }

    pub async fn say_failed(&self, why: &str) {
        self.channel.send(&Message::Failed(why[..why.floor_char_boundary(1000)].into()), None).await.ok();
    }

    /// `None` if the old process has died.
    async fn next(&self) -> io::Result<Option<(Message, Option<std::os::fd::OwnedFd>)>> {
        let parent = parent_id();
        let died = async {
            // A wrapper script may stand between the two, and then only its end can be seen.
            while parent_id() == parent && (parent == self.process || is_running(self.process)) {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        tokio::select! {
            biased;
            message = self.channel.receive() => message.map(Some),
            () = died => Ok(None),
        }
    }
}

fn is_running(process: u32) -> bool {
    rustix::process::Pid::from_raw(process.cast_signed())
        .is_some_and(|id| rustix::process::test_kill_process(id).is_ok())
}
