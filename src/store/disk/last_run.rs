//! What a run leaves in the folder for the next, so that the next can tell whether the copies are still to be trusted.
//!
//! A backup cannot keep a file's inode and its time of change. So the note has those of a second file, the identity, which is
//! written anew each time. In a folder that has been restored, the two no longer agree.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::clock::{Clock, Time};

const NOTE: &str = "selvedge-run.json";
const IDENTITY: &str = "selvedge-identity";
/// The note is padded to this and written in place, so that a full disk does not stop it.
const NOTE_SIZE: usize = 512;
/// How often it is written while the folder is changing, and while it is not.
const BUSY_INTERVAL: Duration = Duration::from_secs(1);
const IDLE_INTERVAL: Duration = Duration::from_secs(60);
/// A clock that is set back by less has lengthened no lifetime by a whole second.
const LEAST_STEP: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct Note {
    identity: Identity,
    at: Moment,
    /// How far the edge's time was ahead of the wall clock.
    lead: Duration,
    has_ended: bool,
}

#[derive(Serialize, Deserialize)]
struct Moment {
    time: Time,
    /// It differs for each start of the machine. It is empty where the system has none.
    boot: String,
    uptime: Option<Duration>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Identity {
    inode: u64,
    changed: (i64, i64),
}

/// Why no copy in the folder may be served before the origin has confirmed it.
#[derive(Clone, Copy)]
pub enum Doubt {
    Restored,
    MachineStopped,
    ClockSetBack(Duration),
}

/// Keeps the note up to date.
pub struct Recorder {
    folder: PathBuf,
    clock: Clock,
    /// When it was last written, and what had happened to the folder and the clock by then.
    written: Option<(Instant, u64, Duration)>,
}

impl Doubt {
    /// A folder without a note is new, or from a release that wrote none.
    pub(super) fn about(folder: &Path, clock: &Clock) -> Option<Self> {
        let text = match fs::read(folder.join(NOTE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
            read => read.unwrap_or_default(),
        };
        let Ok(note) = serde_json::from_slice::<Note>(&text) else { return Some(Self::Restored) };
        let identity = fs::metadata(folder.join(IDENTITY)).ok().as_ref().map(Identity::of);
        note.doubt(identity.as_ref(), &Moment::now(clock))
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Restored => "the cache folder has been restored or copied",
            Self::MachineStopped => "the machine stopped while the cache folder was in use",
            Self::ClockSetBack(_) => "the clock has been set back",
        }
    }
}

impl Note {
    fn doubt(&self, identity: Option<&Identity>, now: &Moment) -> Option<Doubt> {
        let is_same_boot = self.at.boot == now.boot;
        let uptimes = self.at.uptime.zip(now.uptime).filter(|_| is_same_boot);
        let surely_passed = uptimes.map_or(Duration::ZERO, |(then, now)| now.saturating_sub(then));
        let step = (self.at.time + surely_passed).since(now.time).max(self.lead);
        if step >= LEAST_STEP {
            Some(Doubt::ClockSetBack(step))
        } else if identity != Some(&self.identity) {
            Some(Doubt::Restored)
        } else {
            // Deletions that were not synced may have been undone.
            (!self.has_ended && !is_same_boot).then_some(Doubt::MachineStopped)
        }
    }
}

impl Moment {
    fn now(clock: &Clock) -> Self {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().into();
        Self { boot, uptime: clock.uptime(), time: clock.now() }
    }
}

impl Identity {
    fn of(file: &fs::Metadata) -> Self {
        Self { inode: file.ino(), changed: (file.ctime(), file.ctime_nsec()) }
    }
}

impl Recorder {
    pub(super) fn new(folder: &Path, clock: Clock) -> Self {
        Self { folder: folder.into(), clock, written: None }
    }

    /// Call it on a timer. `changes` is any number that moves when the folder's content does.
    pub(super) fn keep_up(&mut self, changes: u64) {
        let lead = self.clock.lead();
        let is_due = self.written.is_none_or(|(when, changes_then, lead_then)| {
            let interval = if changes == changes_then { IDLE_INTERVAL } else { BUSY_INTERVAL };
            when.elapsed() >= interval || lead.abs_diff(lead_then) >= LEAST_STEP
        });
        if is_due {
            self.written = Some((Instant::now(), changes, lead));
            // A note that is behind or broken costs at most a revalidation, and the disk's faults are reported elsewhere.
            self.write(false).ok();
        }
    }

    pub(super) fn finish(self) {
        self.write(true).ok();
    }

    fn write(&self, has_ended: bool) -> io::Result<()> {
        let open =
            |name| File::options().write(true).create(true).truncate(false).open(self.folder.join(name));
        let identity = open(IDENTITY)?;
        // A tool that restores only what differs would skip a file of the same size and second.
        let mut filling = vec![0; fastrand::usize(16..2048)];
        fastrand::fill(&mut filling);
        identity.write_all_at(&filling, 0)?;
        identity.set_len(filling.len() as u64)?;
        let at = Moment::now(&self.clock);
        let note =
            Note { identity: Identity::of(&identity.metadata()?), at, lead: self.clock.lead(), has_ended };
        let mut text = serde_json::to_vec(&note)?;
        text.resize(NOTE_SIZE, b' ');
        open(NOTE)?.write_all_at(&text, 0)
    }
}
