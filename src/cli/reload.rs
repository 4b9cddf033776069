//! `selvedge reload`.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use super::client::Client;
use super::output::{Failure, say};
use crate::admin::Changes;
use crate::edge::control::{Order, Verdict};

/// Each of an upgrade's two steps may take 20 s.
const TIMEOUT: Duration = Duration::from_secs(60);

/// Have the edge read its file again, and say whether that is now in force
#[derive(clap::Args)]
#[command(
    after_help = "It exits with 1 if the edge has refused the file, or if a part of it needs a restart.

Examples:
  selvedge reload
  selvedge reload --pid 4711"
)]
pub struct Reload {
    /// Ask this process instead of the admin API. If its binary has been replaced, it hands over to the new one
    #[arg(long, value_name = "ID", value_parser = clap::value_parser!(i32).range(1..))]
    pid: Option<i32>,
    #[command(flatten)]
    client: Client,
}

impl Reload {
    pub(super) async fn run(self) -> Result<(), Failure> {
        let Some(process) = self.pid else {
            let answer =
                self.client.ask("/reload", Some(serde_json::json!({}))).await.map_err(advise_process)?;
            let changes =
                serde_json::from_value(answer).map_err(|error| Failure::Failed(error.to_string()))?;
            return report(&Verdict { changes, ..Verdict::default() }, "reloaded", self.client.json);
        };
        let upgrade = has_replaced_binary(process)?;
        let done = if upgrade { "upgraded" } else { "reloaded" };
        let asked = tokio::time::timeout(TIMEOUT, Order::new(upgrade).send_to(process.cast_unsigned())).await;
        match asked.unwrap_or_else(|late| Err(late.into())) {
            Ok(Some(verdict)) => report(&verdict, done, self.client.json),
            Ok(None) => signal(process, if upgrade { Signal::USR2 } else { Signal::HUP }),
            Err(error) => Err(Failure::Failed(format!(
                "process {process} gave no verdict: {error}; ask as root or as the edge's own user, and see its log"
            ))),
        }
    }
}

/// The command takes the admin API's address and token from the file, and the edge may still have the old ones.
fn advise_process(failure: Failure) -> Failure {
    match failure {
        Failure::Failed(why) if !why.starts_with("nothing was changed") => Failure::Failed(format!(
            "{why}\nIf the file has a new `admin.listen` or `admin.token`, reload with --pid and the edge's process id."
        )),
        other => other,
    }
}

fn report(verdict: &Verdict, done: &str, as_json: bool) -> Result<(), Failure> {
    let Verdict { error, changes: Changes { needs_restart, emptied, opened, closed }, old_variables } =
        verdict;
    if as_json {
        say(format_args!("{:#}", serde_json::json!(verdict)));
    } else if error.is_none() {
        say(format_args!("The edge has {done}."));
        for (verb, parts) in [("Opened", opened), ("Closed", closed), ("Emptied", emptied)] {
            parts.iter().for_each(|part| say(format_args!("{verb}: {part}")));
        }
    }
    let mut problems = Vec::from_iter(error.iter().map(|error| format!("not {done}: {error}")));
    if !needs_restart.is_empty() {
        problems.push(format!("these keep their old values until a restart: {}", needs_restart.join(", ")));
    }
    if !old_variables.is_empty() {
        let names = old_variables.join(", ");
        problems.push(format!("the edge reads variables only as it starts, so restart it for {names}"));
    }
    if problems.is_empty() { Ok(()) } else { Err(Failure::Failed(problems.join("; "))) }
}

/// Whether the process runs another binary than this command does.
fn has_replaced_binary(process: i32) -> Result<bool, Failure> {
    let cannot = |error| {
        Failure::Failed(format!("cannot look at process {process}: {error}; check --pid, or ask as root"))
    };
    let command = std::fs::read(format!("/proc/{process}/cmdline")).map_err(cannot)?;
    if command.split(|byte| *byte == 0).nth(1) != Some(b"serve") {
        return Err(Failure::Usage(format!("process {process} is no `selvedge serve`; check --pid")));
    }
    let identity = |path: &str| std::fs::metadata(path).map(|file| (file.dev(), file.ino()));
    Ok(identity(&format!("/proc/{process}/exe")).map_err(cannot)? != identity("/proc/self/exe")?)
}

/// For a process that could not open its socket for orders, or is of a release that has none.
fn signal(process: i32, signal: Signal) -> Result<(), Failure> {
    Pid::from_raw(process).map(|id| kill_process(id, signal)).transpose().map_err(std::io::Error::from)?;
    say(format_args!(
        "Process {process} has been sent a signal, and cannot answer. Its log says how that ends."
    ));
    Ok(())
}
