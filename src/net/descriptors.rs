//! The plan for file descriptors. Each use has a share of what the process may open, so none can starve another.

use std::io;
use std::sync::LazyLock;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};

/// Leave to have one descriptor open.
pub type Descriptor = SemaphorePermit<'static>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Plan {
    pub visitors: usize,
    /// For the admin and compat ports, and as many again for the peer port.
    pub private: usize,
    /// Connections to origins and peers.
    pub outgoing: usize,
    /// Files on disk that clients are reading.
    pub files: usize,
}

static PLAN: LazyLock<Plan> = LazyLock::new(|| {
    let limit = rlimit::getrlimit(rlimit::Resource::NOFILE).map_or(1024, |(soft, _)| soft);
    let open = std::fs::read_dir("/dev/fd").map_or(32, Iterator::count);
    Plan::within((limit.min(1 << 30) as usize).saturating_sub(open))
});
static OUTGOING: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(PLAN.outgoing));
static FILES: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(PLAN.files));

impl Plan {
    fn within(free: usize) -> Self {
        let share = |divisor: usize, most: usize| (free / divisor).clamp(2, most);
        let private = share(16, 2048);
        let outgoing = share(4, 65_536);
        let files = share(32, 4096);
        // For the journal, mirrors, reads from disk, lookups of names, NATS, and connections that are being refused.
        let others = share(12, 256);
        let visitors = free.saturating_sub(2 * private + outgoing + files + others).max(2);
        Self { visitors, private, outgoing, files }
    }
}

/// It is made once, from what is free then. Call it first when the listeners and threads are there.
pub fn plan() -> Plan {
    *PLAN
}

pub async fn for_outgoing(timeout: Duration) -> io::Result<Descriptor> {
    let taken = tokio::time::timeout(timeout, OUTGOING.acquire()).await;
    taken.ok().and_then(Result::ok).ok_or_else(shortage)
}

/// Whether a connection may be kept idle. Others could not use its descriptor meanwhile.
pub fn can_spare_outgoing() -> bool {
    OUTGOING.available_permits() > PLAN.outgoing / 4
}

pub fn are_all_outgoing_taken() -> bool {
    OUTGOING.available_permits() == 0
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
fn the_shares_fit_and_most_go_to_visitors() {
    for free in [40, 230, 1000, 20_000, 1 << 20] {
        let Plan { visitors, private, outgoing, files } = Plan::within(free);
        assert!(visitors + 2 * private + outgoing + files < free && visitors > outgoing, "{free}");
    }
}
