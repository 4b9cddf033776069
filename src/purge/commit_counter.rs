//! The count of the journal's commits, noted outside it. redb chooses its newest commit by a bit that no
//! checksum covers, so damage there would silently undo a purge. The note is not synced: a power cut can
//! only leave it behind, which accuses nobody.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

pub struct CommitCounter(File);

impl CommitCounter {
    pub fn beside(journal: &Path) -> io::Result<Self> {
        let path = journal.with_extension("commits");
        File::options().read(true).write(true).create(true).truncate(false).open(path).map(Self)
    }

    pub fn note(&self, identity: u128, commits: u64) -> io::Result<()> {
        self.0.write_all_at(&[&identity.to_le_bytes()[..], &commits.to_le_bytes()].concat(), 0)
    }

    pub fn has_seen_more_than(&self, identity: u128, commits: u64) -> bool {
        let (mut noted_for, mut noted) = ([0; 16], [0; 8]);
        let read =
            self.0.read_exact_at(&mut noted_for, 0).and_then(|()| self.0.read_exact_at(&mut noted, 16));
        read.is_ok() && u128::from_le_bytes(noted_for) == identity && u64::from_le_bytes(noted) > commits
    }
}
