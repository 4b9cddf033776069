//! Asking a process to reload or to upgrade, and hearing how that went. A signal cannot answer. The admin API can, but
//! its address and its token may be the very things that have changed.
//!
//! Each process listens on a Unix socket in Linux's abstract namespace that is named after its id. The two ends may be
//! different releases, so the name and the JSON must stay.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};

use crate::admin::Changes;
use crate::config::Secret;

const MAX_MESSAGE: u64 = 1 << 20;
const TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
pub struct Order {
    /// Whether to hand over to the binary that is now at the process's path. Otherwise only the file is read again.
    pub upgrade: bool,
    /// The digest of each of the asker's environment variables.
    variables: BTreeMap<String, Vec<u8>>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Verdict {
    /// Why nothing has changed.
    pub error: Option<String>,
    #[serde(flatten)]
    pub changes: Changes,
    /// Variables that the edge reads, and that the asker has with another value.
    pub old_variables: Vec<String>,
}

/// Absent if the name could not be had.
pub struct Control(Option<UnixListener>);

/// One who waits for a verdict.
pub struct Asker(UnixStream);

impl Control {
    pub fn open() -> Self {
        let opened = UnixListener::bind(name_of(std::process::id()));
        if let Err(error) = &opened {
            tracing::warn!("`selvedge reload --pid` will not hear how a reload went: {error}");
        }
        Self(opened.ok())
    }

    /// Only those who could send the process a signal are heard: its own user, and root.
    pub async fn next(&self) -> (Order, Asker) {
        let Some(listener) = &self.0 else { return std::future::pending().await };
        let own_user = rustix::process::geteuid().as_raw();
        loop {
            let Ok((mut stream, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            };
            if stream.peer_cred().is_ok_and(|peer| [0, own_user].contains(&peer.uid()))
                && let Ok(Ok(order)) = tokio::time::timeout(TIMEOUT, receive(&mut stream)).await
            {
                return (order, Asker(stream));
            }
        }
    }
}

impl Order {
    pub fn new(upgrade: bool) -> Self {
        let digests = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, Secret::digest_of(value.as_encoded_bytes())))
        });
        Self { upgrade, variables: digests.collect() }
    }

    /// Those of `names` for which this process has another value than the asker. A process never sees a new one.
    pub fn old_variables(&self, names: impl Iterator<Item = String>) -> Vec<String> {
        let own =
            |name: &str| std::env::var_os(name).map(|value| Secret::digest_of(value.as_encoded_bytes()));
        names
            .filter(|name| self.variables.get(name).is_some_and(|theirs| own(name).as_ref() != Some(theirs)))
            .collect()
    }

    /// `None` if the process does not listen for orders.
    pub async fn send_to(&self, process: u32) -> io::Result<Option<Verdict>> {
        let Ok(mut stream) = UnixStream::connect(name_of(process)).await else { return Ok(None) };
        // Anyone can take a name in the abstract namespace.
        if stream.peer_cred()?.pid() != Some(process.cast_signed()) {
            return Ok(None);
        }
        send(&mut stream, self).await?;
        receive(&mut stream).await.map(Some)
    }
}

impl Asker {
    pub async fn tell(mut self, outcome: Result<Changes, String>, old_variables: Vec<String>) {
        let verdict = match outcome {
            Ok(changes) => Verdict { error: None, changes, old_variables },
            Err(error) => Verdict { error: Some(error), changes: Changes::default(), old_variables },
        };
        tokio::time::timeout(TIMEOUT, send(&mut self.0, &verdict)).await.ok();
    }
}

fn name_of(process: u32) -> String {
    format!("\0selvedge-control-{process}")
}

/// Each end sends one message, and then closes its half.
async fn send(stream: &mut UnixStream, message: &impl Serialize) -> io::Result<()> {
    stream.write_all(&serde_json::to_vec(message)?).await?;
    stream.shutdown().await
}

async fn receive<T: DeserializeOwned>(stream: &mut UnixStream) -> io::Result<T> {
    let mut message = vec![];
    stream.take(MAX_MESSAGE).read_to_end(&mut message).await?;
    Ok(serde_json::from_slice(&message)?)
}
