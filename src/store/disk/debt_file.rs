//! The byte that says whether the disk is in debt. Setting it overwrites a page of an open file and syncs nothing, so
//! it does not wait for the device.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

const NAME: &str = "selvedge-debt";
const OWING: &[u8] = b"1";
const SETTLED: &[u8] = b"0";

pub struct DebtFile(io::Result<File>);

impl DebtFile {
    /// Also says whether the last run ended in debt.
    pub fn open(folder: &Path) -> (Self, bool) {
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(folder.join(NAME));
        let mut byte = [0];
        let mut is_owing = false;
        if let Ok(file) = &file {
            match file.read_at(&mut byte, 0) {
                // Its block is taken now, so that a full disk cannot refuse it later.
                Ok(0) => _ = file.write_all_at(SETTLED, 0),
                _ => is_owing = byte != SETTLED,
            }
        }
        (Self(file), is_owing)
    }

    pub fn set(&self, is_owing: bool) -> io::Result<()> {
        let file = self.0.as_ref().map_err(|error| io::Error::from(error.kind()))?;
        file.write_all_at(if is_owing { OWING } else { SETTLED }, 0)
    }
}
