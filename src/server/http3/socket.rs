//! The UDP socket as one thread's quinn endpoint sees it: it sends by itself, and is handed what arrives for it.

use std::io::{self, IoSliceMut};
use std::net::{SocketAddr, UdpSocket};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use parking_lot::Mutex;
use quinn::udp::{RecvMeta, Transmit, UdpSocketState};
use quinn::{AsyncUdpSocket, UdpPoller};
use socket2::{SockRef, Socket, Type};
use tokio::sync::mpsc;
use tokio::time::Sleep;

/// Datagrams that may wait for one thread. More are dropped, as the kernel would drop them.
const QUEUE: usize = 1024;
/// Asked of the kernel for each direction. It gives no more than `net.core.rmem_max` and `wmem_max`.
const KERNEL_BUFFER: usize = 4 << 20;
/// How long a sender waits when the socket is full. Asking the kernel to tell would wake every thread for each send.
const PAUSE: Duration = Duration::from_millis(1);

#[derive(Debug)]
pub struct Udp {
    pub socket: UdpSocket,
    pub state: UdpSocketState,
}

#[derive(Debug)]
pub struct Datagram {
    pub meta: RecvMeta,
    pub bytes: Box<[u8]>,
}

#[derive(Debug)]
pub struct ThreadSocket {
    udp: Arc<Udp>,
    arrived: Mutex<mpsc::Receiver<Datagram>>,
    last_sender: Mutex<Option<SocketAddr>>,
    is_full: AtomicBool,
}

#[derive(Debug)]
struct Poller {
    socket: Arc<ThreadSocket>,
    pause: Option<Pin<Box<Sleep>>>,
}

impl Udp {
    pub fn new(socket: Socket) -> io::Result<Arc<Self>> {
        socket.set_recv_buffer_size(KERNEL_BUFFER).ok();
        socket.set_send_buffer_size(KERNEL_BUFFER).ok();
        Ok(Arc::new(Self { state: UdpSocketState::new((&socket).into())?, socket: socket.into() }))
    }

    /// Another socket at the same address, which takes a share of the clients. Only the same user can open one.
    pub fn open_beside(&self) -> io::Result<Arc<Self>> {
        let first = SockRef::from(&self.socket);
        let address = first.local_addr()?;
        let socket = Socket::new(address.domain(), Type::DGRAM, None)?;
        if address.is_ipv6() {
            socket.set_only_v6(first.only_v6()?)?;
        }
        first.set_reuse_port(true)?;
        socket.set_reuse_port(true)?;
        socket.bind(&address)?;
        Self::new(socket)
    }
}

impl ThreadSocket {
    pub fn new(udp: Arc<Udp>) -> (mpsc::Sender<Datagram>, Arc<Self>) {
        let (queue, arrived) = mpsc::channel(QUEUE);
        (
            queue,
            Arc::new(Self { udp, arrived: arrived.into(), last_sender: None.into(), is_full: false.into() }),
        )
    }

    /// Who sent the datagram that quinn is dealing with. It is given one at a time.
    pub fn last_sender(&self) -> Option<SocketAddr> {
        *self.last_sender.lock()
    }
}

impl AsyncUdpSocket for ThreadSocket {
    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        Box::pin(Poller { socket: self, pause: None })
    }

    fn try_send(&self, transmit: &Transmit<'_>) -> io::Result<()> {
        let sent = self.udp.state.send((&self.udp.socket).into(), transmit);
        self.is_full.store(sent.is_err(), Relaxed);
        sent
    }

    fn poll_recv(
        &self,
        context: &mut Context<'_>,
        buffers: &mut [IoSliceMut<'_>],
        metas: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        let datagram = ready!(self.arrived.lock().poll_recv(context)).ok_or(io::ErrorKind::BrokenPipe)?;
        // One that is longer than we said that we take is dropped.
        let Some(buffer) = buffers[0].get_mut(..datagram.bytes.len()) else { return Poll::Ready(Ok(0)) };
        buffer.copy_from_slice(&datagram.bytes);
        metas[0] = RecvMeta { len: buffer.len(), stride: buffer.len(), ..datagram.meta };
        *self.last_sender.lock() = Some(datagram.meta.addr);
        Poll::Ready(Ok(1))
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.udp.socket.local_addr()
    }

    fn max_transmit_segments(&self) -> usize {
        self.udp.state.max_gso_segments()
    }

    fn may_fragment(&self) -> bool {
        self.udp.state.may_fragment()
    }
}

impl UdpPoller for Poller {
    fn poll_writable(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.socket.is_full.swap(false, Relaxed) {
            self.pause = Some(Box::pin(tokio::time::sleep(PAUSE)));
        }
        if let Some(pause) = &mut self.pause {
            ready!(pause.as_mut().poll(context));
            self.pause = None;
        }
        Poll::Ready(Ok(()))
    }
}
