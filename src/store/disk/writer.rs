//! The one thread that changes the folder. It deletes before it writes, so the size limit holds.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::deletions::Deletions;
use super::folder::{Id, Name};
use super::last_run::Recorder;
use super::pass::Passes;
use super::{Disk, Queued, format, index};
use crate::clock::Clock;
use crate::observe::{Count, counted};
use crate::policy::Key;
use crate::store::Object;

const TICK: Duration = Duration::from_millis(100);
/// How long a stop goes on writing. A process that is started meanwhile waits only a little longer for the folder.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);
const FLUSH_POLL: Duration = Duration::from_millis(2);
/// How often a file that could not be deleted is tried again, while the disk is in debt.
const RETRY: Duration = Duration::from_secs(1);

/// When it is dropped, its thread writes what is queued and lets go of the folder.
pub struct Writer {
    disk: Arc<Disk>,
    thread: JoinHandle<()>,
}

impl Writer {
    pub fn start(
        disk: Arc<Disk>,
        clock: Clock,
        in_memory: impl Fn(Key) -> bool + Send + 'static,
    ) -> io::Result<Self> {
        let own = disk.clone();
        let thread = std::thread::Builder::new()
            .name("selvedge-disk".into())
            .spawn(move || run(&own, clock, &in_memory))?;
        Ok(Self { disk, thread })
    }

    /// Lets go of the folder once what is queued has been written, or after a short while. It blocks.
    pub fn finish(self) {
        self.stop();
        let deadline = self.disk.clock.now() + FLUSH_TIMEOUT;
        while !self.thread.is_finished() && self.disk.clock.now() < deadline {
            std::thread::sleep(FLUSH_POLL);
        }
        self.abandon();
    }

    /// Lets go of the folder now, and leaves the queue as it is. It blocks.
    pub fn abandon(self) {
        self.disk.release();
        if let (_, _, queued @ 1..) = self.disk.size() {
            tracing::info!("let go of the disk with {} still to write", counted(queued as u64, "file"));
        }
    }

    fn stop(&self) {
        self.disk.state.lock().stopping = true;
        self.disk.work.notify_one();
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.stop();
    }
}

fn run(disk: &Disk, clock: Clock, in_memory: &dyn Fn(Key) -> bool) {
    let mut recorder = Recorder::new(&disk.folder.root, clock);
    let mut writes = 0;
    disk.unless_released(|| {
        recorder.keep_up(disk.ledger.sequence());
        disk.folder.discard_draft();
    });
    disk.list_all();
    let mut deletions = Deletions::new();
    let mut passes = Passes::new(disk.journal.is_new);
    let mut retried = Instant::now();
    // The size may have been lowered since the last run.
    disk.state.lock().index.make_room(0, disk.capacity, |_| false);
    loop {
        disk.check_folder();
        if disk.is_in_use() {
            disk.unless_released(|| recorder.keep_up(disk.ledger.sequence() + writes));
        }
        if retried.elapsed() >= RETRY && disk.state.lock().is_in_debt {
            retried = Instant::now();
            disk.list_all();
            Deletions::try_again(disk);
        }
        deletions.carry_out(disk);
        disk.unless_released(|| disk.settle_debt());
        let next = disk.state.lock().queue.front().cloned();
        if let Some(Queued { id, object, .. }) = next {
            let written = write(disk, id, &object, in_memory, &mut deletions);
            let mut state = disk.state.lock();
            if state.is_released {
                return;
            }
            if written.is_none() {
                state.index.retire(id);
            }
            writes += 1;
            state.queue.pop_front();
            state.queued_bytes -= object.stored_weight();
        }
        let passing = disk.is_in_use() && passes.advance(disk, &mut deletions);
        let mut state = disk.state.lock();
        if state.is_released {
            return;
        }
        if state.queue.is_empty() && state.index.doomed.is_empty() {
            if state.stopping {
                break;
            } else if !passing {
                disk.work.wait_for(&mut state, TICK);
            }
        }
    }
    disk.unless_released(|| {
        disk.settle_debt();
        if disk.is_in_use() {
            recorder.finish();
        }
    });
    disk.release();
}

/// An object that was retired while it was being written never gets its name.
fn publish(disk: &Disk, name: Name) -> io::Result<()> {
    let rename = || {
        let mut state = disk.state.lock();
        if !state.index.contains(name.id) {
            drop(state);
            disk.folder.discard_draft();
            return Ok(());
        }
        state.publishing = Some(name.id.key);
        drop(state);
        let published = disk.folder.publish_draft(name);
        let mut state = disk.state.lock();
        state.publishing = None;
        published?;
        if state.index.contains(name.id) {
            state.index.add(name)
        } else {
            state.index.doomed.push(name)
        }
        Ok(())
    };
    disk.unless_released(rename).unwrap_or(Ok(()))
}

fn write(
    disk: &Disk,
    id: Id,
    object: &Object,
    in_memory: &dyn Fn(Key) -> bool,
    deletions: &mut Deletions,
) -> Option<()> {
    // Checked on this thread, it has seen every purge that a pass now under way will vouch for.
    (disk.is_in_use() && disk.state.lock().index.contains(id) && object.meta.check(&disk.ledger).is_ok())
        .then_some(())?;
    let head = disk.report(format::encode(id.key, object, disk.journal.identity))?;
    let size = u32::try_from(head.len() as u64 + object.content.bytes_held()).ok()?;
    let capacity = disk.capacity.saturating_sub(Deletions::stuck_room(disk));
    if index::room(size) > capacity / 2 {
        disk.counters.add(Count::DiskWritesSkipped, 1);
        return None;
    }
    let evicted = disk.state.lock().index.make_room(size, capacity, in_memory);
    disk.counters.add(Count::DiskEvictions, evicted);
    deletions.carry_out(disk);
    let name = Name { id, variant: format::variant_number(&object.meta), size };
    let parts: Vec<&[u8]> =
        [&head[..]].into_iter().chain(object.content.pieces().iter().map(|piece| &piece[..])).collect();
    (!disk.state.lock().is_released).then_some(())?;
    let published = disk
        .folder
        .write_draft(&parts)
        .and_then(|()| publish(disk, name))
        .inspect_err(|_| _ = disk.unless_released(|| disk.folder.discard_draft()));
    if published.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::StorageFull) {
        // Something else has taken the room. Giving some back lets later objects, and the journal, be written.
        let mut state = disk.state.lock();
        let held = state.index.size().1;
        state.index.make_room(size, held - held / 20, in_memory);
    }
    let failures = disk.failed_writes.lock().0;
    *disk.failed_writes.lock() =
        published.as_ref().map_or_else(|error| (failures + 1, error.to_string()), |()| Default::default());
    disk.report(published)?;
    disk.failing.store(false, SeqCst);
    disk.counters.add(Count::DiskWrites, 1);
    Some(())
}
