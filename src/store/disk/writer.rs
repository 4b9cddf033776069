//! The one thread that changes the folder. It deletes before it writes, so the size limit holds.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::JoinHandle;
use std::time::Duration;

use super::deletions::Deletions;
use super::folder::{Id, Name};
use super::last_run::Recorder;
use super::pass::Passes;
use super::{Disk, format, index};
use crate::clock::Clock;
use crate::observe::Count;
use crate::policy::Key;
use crate::purge::journal::Change;
use crate::store::Object;

const TICK: Duration = Duration::from_millis(100);

/// When it is dropped, its thread writes what is queued and lets go of the folder.
pub struct Writer {
    disk: Arc<Disk>,
    thread: Option<JoinHandle<()>>,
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
        Ok(Self { disk, thread: Some(thread) })
    }

    /// As dropping it, but blocks until that is done.
    pub fn finish(mut self) {
        let thread = self.thread.take();
        drop(self);
        thread.map(JoinHandle::join);
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.disk.state.lock().stopping = true;
        self.disk.work.notify_one();
    }
}

fn run(disk: &Disk, clock: Clock, in_memory: &dyn Fn(Key) -> bool) {
    let mut recorder = Recorder::new(&disk.folder.root, clock);
    let mut writes = 0;
    recorder.keep_up(disk.ledger.sequence());
    disk.folder.discard_draft();
    disk.list_all();
    let mut deletions = Deletions::new();
    let mut passes = Passes::new(disk.journal.is_new);
    // The size may have been lowered since the last run.
    disk.state.lock().index.make_room(0, disk.capacity, |_| false);
    loop {
        disk.check_folder();
        if disk.is_in_use() {
            recorder.keep_up(disk.ledger.sequence() + writes);
        }
        deletions.carry_out(disk);
        let next = disk.state.lock().queue.front().cloned();
        if let Some((id, object)) = &next {
            let written = write(disk, *id, object, in_memory, &mut deletions);
            let mut state = disk.state.lock();
            if written.is_none() {
                state.index.retire(*id);
            }
            writes += 1;
            state.queue.pop_front();
            state.queued_bytes -= object.stored_weight();
        }
        drop(next);
        let passing = disk.is_in_use() && passes.advance(disk, &mut deletions);
        let mut state = disk.state.lock();
        if state.queue.is_empty() && state.index.doomed.is_empty() {
            if state.stopping {
                break;
            } else if !passing {
                disk.work.wait_for(&mut state, TICK);
            }
        }
    }
    disk.journal.commit_blocking(Change::Close);
    if disk.is_in_use() {
        recorder.finish();
    }
    disk.folder.unlock();
}

/// An object that was retired while it was being written never gets its name.
fn publish(disk: &Disk, name: Name) -> io::Result<()> {
    let _turn = disk.changing.lock();
    if !disk.state.lock().index.contains(name.id) {
        disk.folder.discard_draft();
        return Ok(());
    }
    disk.folder.publish_draft(name)?;
    let index = &mut disk.state.lock().index;
    if index.contains(name.id) {
        index.add(name)
    } else {
        index.doomed.push(name)
    }
    Ok(())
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
    let capacity = disk.capacity.saturating_sub(deletions.stuck_room());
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
    let published = disk
        .folder
        .write_draft(&parts)
        .and_then(|()| publish(disk, name))
        .inspect_err(|_| disk.folder.discard_draft());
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
