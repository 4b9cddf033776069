//! Messages between two of our own processes, as JSON, each with at most one descriptor.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::Interest;
use tokio::net::UnixDatagram;

const MAX_MESSAGE: usize = 8 << 10;

pub struct Channel(UnixDatagram);

impl Channel {
    /// `socket` is one of a pair of datagram sockets.
    pub fn new(socket: socket2::Socket) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        UnixDatagram::from_std(OwnedFd::from(socket).into()).map(Self)
    }

    pub async fn send(&self, message: &impl Serialize, descriptor: Option<BorrowedFd<'_>>) -> io::Result<()> {
        let text = serde_json::to_vec(message)?;
        let send = || {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if descriptor.is_some() {
                control.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
            }
            Ok(sendmsg(&self.0, &[IoSlice::new(&text)], &mut control, SendFlags::empty())?)
        };
        self.0.async_io(Interest::WRITABLE, send).await.map(drop)
    }

    pub async fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Option<OwnedFd>)> {
        let mut text = vec![0; MAX_MESSAGE];
        let receive = || {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let length =
                recvmsg(&self.0, &mut [IoSliceMut::new(&mut text)], &mut control, RecvFlags::empty())?.bytes;
            let descriptor = control.drain().find_map(|message| match message {
                RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
                _ => None,
            });
            // The next upgrade must be given only what it is sent.
            descriptor.iter().try_for_each(|descriptor| fcntl_setfd(descriptor, FdFlags::CLOEXEC))?;
            Ok((length, descriptor))
        };
        let (length, descriptor) = self.0.async_io(Interest::READABLE, receive).await?;
        Ok((serde_json::from_slice(&text[..length])?, descriptor))
    }
}
