//! What a script writes to its standard error, on its way to the edge's log.

/// The most that is logged for one request.
const MAX_LOGGED: usize = 16 << 10;

/// What is left in it is logged when it is dropped.
pub struct Stderr {
    script: Vec<u8>,
    unlogged: Vec<u8>,
    room: usize,
}

impl Stderr {
    pub fn of(script: &[u8]) -> Self {
        Self { script: script.to_vec(), unlogged: vec![], room: MAX_LOGGED }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let taken = bytes.len().min(self.room);
        self.room -= taken;
        self.unlogged.extend_from_slice(&bytes[..taken]);
    }

    /// Whether php-fpm has said that it could not run the script at all.
    pub fn says_script_is_missing(&self) -> bool {
        let starts = [&b"Primary script unknown"[..], b"Unable to open primary script"];
        starts.iter().any(|start| self.unlogged.starts_with(start))
    }

    pub fn log(&mut self) {
        let text = std::mem::take(&mut self.unlogged);
        // Visitors choose parts of both texts, so they are quoted.
        for line in String::from_utf8_lossy(&text).lines().filter(|line| !line.trim().is_empty()) {
            tracing::warn!("script {:?} says {line:?}", String::from_utf8_lossy(&self.script));
        }
    }
}

impl Drop for Stderr {
    fn drop(&mut self) {
        self.log();
    }
}
