//! Running `dns_hook`. Each record has a thread, which runs `present`, waits, and runs `cleanup` whatever has happened.
//! A note in the state folder outlives a process that ends in between, and the next one cleans up.

use std::collections::HashMap;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Weak, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::sync::{OwnedMutexGuard, oneshot};
use tokio::task::{JoinHandle, spawn_blocking};

use super::failure::printable;
use super::state::{folder, save};
use crate::config::tls::{Acme, DnsHook};

const POLL: Duration = Duration::from_millis(10);
/// How much of the end of a run's output is kept for the log.
const KEPT_OUTPUT: usize = 500;

/// A wildcard and its apex have the same record. They take turns, in case the hook keeps only one value.
#[derive(Default)]
pub struct DnsRecords(Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>);

/// A record that is present. Dropping it starts the cleanup.
pub struct Presented {
    in_use: mpsc::Sender<()>,
    thread: JoinHandle<()>,
}

struct Record {
    hook: DnsHook,
    /// Such as `_acme-challenge.example.com.`
    name: String,
    value: String,
    note: PathBuf,
}

impl DnsRecords {
    /// `value` is base64url, and so can be a file's name.
    pub async fn present(
        &self,
        acme: &Acme,
        hook: &DnsHook,
        host: &str,
        value: String,
    ) -> Result<Presented, String> {
        let name = format!("_acme-challenge.{}.", host.trim_start_matches("*."));
        let turn = self.turn(&name).await;
        let record = Record { hook: hook.clone(), name, note: notes(acme).join(&value), value };
        let (report, reported) = oneshot::channel();
        let (in_use, released) = mpsc::channel();
        let thread = spawn_blocking(move || {
            if let Err(error) = save(&record.note, record.name.as_bytes()) {
                tracing::warn!("{error}; a crash now would leave the record {} behind", record.name);
            }
            let result = record.run("present", || report.is_closed());
            report.send(result).ok();
            released.recv().ok();
            // A run that has failed may have done part of its work.
            record.clean_up(turn);
        });
        let presented = Presented { in_use, thread };
        match reported.await.unwrap_or_else(|error| Err(error.to_string())) {
            Ok(()) => Ok(presented),
            Err(error) => {
                presented.clean_up().await;
                Err(error)
            }
        }
    }

    /// Starts cleaning up what an earlier process has left. Call it before the first `present`.
    pub fn clean_up_leftovers(&self, acme: &Acme) {
        let Some(hook) = &acme.dns_hook else { return };
        for note in std::fs::read_dir(notes(acme)).into_iter().flatten().flatten().map(|file| file.path()) {
            let Some(record) = Record::of_note(hook, &note) else { continue };
            let turn = self.turn(&record.name);
            tokio::spawn(async move {
                let turn = turn.await;
                spawn_blocking(move || record.clean_up(turn));
            });
        }
    }

    fn turn(&self, name: &str) -> impl Future<Output = OwnedMutexGuard<()>> + use<> {
        let mut locks = self.0.lock();
        locks.retain(|_, lock| lock.strong_count() > 0);
        let lock = locks.get(name).and_then(Weak::upgrade).unwrap_or_default();
        locks.insert(name.to_owned(), Arc::downgrade(&lock));
        lock.lock_owned()
    }
}

impl Presented {
    pub async fn clean_up(self) {
        drop(self.in_use);
        self.thread.await.ok();
    }
}

fn notes(acme: &Acme) -> PathBuf {
    folder(acme).join("dns")
}

impl Record {
    fn of_note(hook: &DnsHook, note: &Path) -> Option<Self> {
        // One with an extension was never finished, so its record was never presented.
        let value = note.file_name()?.to_str().filter(|value| !value.contains('.'))?.to_owned();
        Some(Self {
            hook: hook.clone(),
            name: std::fs::read_to_string(note).ok()?,
            value,
            note: note.to_owned(),
        })
    }

    fn clean_up(self, _turn: OwnedMutexGuard<()>) {
        if let Err(error) = self.run("cleanup", || false) {
            tracing::warn!("{error}; the TXT record {} may have to be removed by hand", self.name);
        }
        std::fs::remove_file(&self.note).ok();
    }

    fn run(&self, action: &str, is_abandoned: impl Fn() -> bool) -> Result<(), String> {
        let mut output = vec![];
        let Err(error) = self.run_to_end(action, is_abandoned, &mut output) else { return Ok(()) };
        let said = match printable(&String::from_utf8_lossy(&output)) {
            nothing if nothing.is_empty() => nothing,
            said => format!(", and said \"{said}\""),
        };
        Err(format!("`{} {action}` failed: {error}{said}", self.hook.program.display()))
    }

    fn run_to_end(
        &self,
        action: &str,
        is_abandoned: impl Fn() -> bool,
        output: &mut Vec<u8>,
    ) -> io::Result<()> {
        let (mut reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&reader, true)?;
        let mut child = Command::new(&self.hook.program)
            .args([action, &self.name, &self.value])
            .stdin(Stdio::null())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            // So that what it starts is ended with it.
            .process_group(0)
            .spawn()?;
        let started = Instant::now();
        loop {
            let status = child.try_wait()?;
            // A pipe holds 64 KiB. The limit is for a program that never stops writing.
            (&mut reader).take(64 << 10).read_to_end(output).ok();
            output.drain(..output.len().saturating_sub(KEPT_OUTPUT));
            match status {
                Some(status) if status.success() => return Ok(()),
                Some(status) => return Err(io::Error::other(status.to_string())),
                None if is_abandoned() || started.elapsed() >= self.hook.timeout => break,
                None => std::thread::sleep(POLL),
            }
        }
        kill_process_group(Pid::from_child(&child), Signal::KILL)?;
        child.wait()?;
        let timeout = humantime::format_duration(self.hook.timeout);
        Err(io::Error::other(format!("it did not end within `dns_hook_timeout`, {timeout}")))
    }
}
