//! The plan for file descriptors. Visitors and connections to origins share most of what the process may open, and
//! each is sure of a part, so that neither can starve the other. Every other use has a share of its own.

use std::io;
use std::sync::LazyLock;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};

/// Leave to have one descriptor open.
pub type Descriptor = SemaphorePermit<'static>;

/// Leave for a connection to an origin or a peer.
pub struct Outgoing {
    _own: Descriptor,
    _shared: Descriptor,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Plan {
    /// For visitors and outgoing connections together.
    shared: usize,
    /// The most of those for connections to origins and peers.
    outgoing: usize,
    /// How many of those visitors leave for them.
    kept_for_outgoing: usize,
    /// For the admin and compat ports, and as many again for the peer port.
    pub private: usize,
    /// Files on disk that clients are reading.
    pub files: usize,
}

static PLAN: LazyLock<Plan> = LazyLock::new(|| {
    let limit = rlimit::getrlimit(rlimit::Resource::NOFILE).map_or(1024, |(soft, _)| soft);
    let open = std::fs::read_dir("/dev/fd").map_or(32, Iterator::count);
    Plan::within((limit.min(1 << 30) as usize).saturating_sub(open))
});
static SHARED: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(PLAN.shared));
static OUTGOING: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(PLAN.outgoing));
static PEERS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(PLAN.private));
static FILES: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(PLAN.files));

impl Plan {
    fn within(free: usize) -> Self {
        let share = |divisor: usize, most: usize| (free / divisor).clamp(2, most);
        let private = share(16, 256).max(share(64, 2048));
        let files = share(32, 4096);
        // For the journal, mirrors, reads from disk, lookups of names, NATS, and connections that are being refused.
        let others = share(12, 256);
        let shared = free.saturating_sub(2 * private + files + others).max(4);
        let kept_for_outgoing = share(4, 1024).max(free / 32).min(shared / 2);
        Self { shared, outgoing: shared / 2, kept_for_outgoing, private, files }
    }

    /// The most connections that visitors may have.
    pub fn visitors(&self) -> usize {
        self.shared - self.kept_for_outgoing
    }

    /// Streams leave this many of `outgoing` for other requests. That leaves as many for other visitors too.
    fn kept_from_streams(&self) -> usize {
        self.outgoing / 8
    }

    /// How many more visitors may connect. Some are always left for more outgoing connections, as long as those may grow.
    fn free_for_visitors(&self, free_shared: usize, free_outgoing: usize) -> usize {
        let in_use = self.outgoing - free_outgoing;
        let left = self.kept_for_outgoing.saturating_sub(in_use).max(self.kept_for_outgoing / 4);
        free_shared.saturating_sub(left.min(free_outgoing))
    }
}

/// It is made once, from what is free then. Call it first when the listeners and threads are there.
pub fn plan() -> Plan {
    *PLAN
}

pub fn free_for_visitors() -> usize {
    PLAN.free_for_visitors(SHARED.available_permits(), OUTGOING.available_permits())
}

pub fn for_visitor() -> Option<Descriptor> {
    (free_for_visitors() > 0).then(|| SHARED.try_acquire().ok())?
}

/// For a connection to the peer port.
pub fn for_peer() -> Option<Descriptor> {
    PEERS.try_acquire().ok().or_else(for_visitor)
}

pub async fn for_outgoing(timeout: Duration) -> io::Result<Outgoing> {
    // This takes none that another is waiting for, and spares most requests a timer.
    if let (Ok(_own), Ok(_shared)) = (OUTGOING.try_acquire(), SHARED.try_acquire()) {
        return Ok(Outgoing { _own, _shared });
    }
    let taking = async {
        Some(Outgoing { _own: OUTGOING.acquire().await.ok()?, _shared: SHARED.acquire().await.ok()? })
    };
    Box::pin(tokio::time::timeout(timeout, taking)).await.ok().flatten().ok_or_else(shortage)
}

fn free_for_outgoing() -> usize {
    OUTGOING.available_permits().min(SHARED.available_permits())
}

/// Whether a connection may be kept idle. Others could not use its descriptor meanwhile.
pub fn can_spare_outgoing() -> bool {
    free_for_outgoing() >= (PLAN.kept_for_outgoing / 4).max(1)
}

pub fn are_all_outgoing_taken() -> bool {
    free_for_outgoing() == 0
}

/// Whether an outgoing connection that is open may stay so for a tunnel or an event stream.
pub fn has_room_for_stream() -> bool {
    OUTGOING.available_permits() >= PLAN.kept_from_streams()
}

pub fn for_file() -> io::Result<Descriptor> {
    FILES.try_acquire().map_err(|_| shortage())
}

/// Whether an error is this machine's, and says nothing of the other end or of a file.
pub fn is_our_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOBUFS | libc::ENOMEM))
}

fn shortage() -> io::Error {
    io::Error::from_raw_os_error(libc::EMFILE)
}

#[test]
fn the_shares_fit_and_neither_visitors_nor_streams_can_take_all() {
    for free in [40, 230, 1000, 20_000, 1 << 20] {
        let plan = Plan::within(free);
        assert!(plan.shared + 2 * plan.private + plan.files < free, "{free}");
        assert_eq!(plan.free_for_visitors(plan.shared, plan.outgoing), plan.visitors());
        assert!(plan.visitors() >= plan.outgoing && plan.kept_for_outgoing > 0, "{free}");
        let tunnels = plan.outgoing - plan.kept_from_streams();
        assert!(plan.free_for_visitors(plan.shared - 2 * tunnels, plan.outgoing - tunnels) > 0, "{free}");
    }
    assert!(Plan::within(65_500).visitors() > 55_000);
}
