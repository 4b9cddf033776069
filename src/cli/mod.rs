//! The command line: one file for each subcommand. It exits 0, 1 (failed) or 2 (usage or configuration).

mod audit;
mod check;
mod client;
mod diagnostics;
mod environment;
mod explain;
mod init;
mod lines;
mod output;
mod php_check;
mod print;
mod progress;
mod purge;
mod ready;
mod reload;
mod repeats;
mod serve;
mod stats;
mod tail;
mod warm;
mod watch;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::output::{Failure, say, warn};

/// An HTTP caching reverse proxy whose purges are final
#[derive(Parser)]
#[command(
    name = "selvedge",
    version,
    after_help = "Examples:
  selvedge init http://127.0.0.1:3000
  selvedge serve --origin http://127.0.0.1:3000
  selvedge purge --tag article-7
  selvedge explain https://example.com/about"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Init(init::Init),
    Serve(serve::Serve),
    Check(check::Check),
    Reload(reload::Reload),
    Purge(purge::PurgeCommand),
    Explain(explain::Explain),
    Audit(audit::Audit),
    Warm(warm::Warm),
    Stats(stats::Stats),
    Tail(tail::Tail),
    Ready(ready::Ready),
    /// Print a script that completes commands and flags in a shell
    #[command(after_help = "Examples:
  selvedge completions bash > ~/.local/share/bash-completion/completions/selvedge
  selvedge completions fish > ~/.config/fish/completions/selvedge.fish")]
    Completions {
        shell: clap_complete::Shell,
    },
    /// Write a manual page for each command
    #[command(after_help = "Example:\n  selvedge manual ~/.local/share/man/man1")]
    Manual {
        /// Where the pages go
        folder: PathBuf,
    },
}

/// Runs the `selvedge` command. Not part of the library's interface.
pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    let run = async {
        match command {
            Command::Init(init) => init.run().await,
            Command::Serve(serve) => serve.run().await,
            Command::Check(check) => check.run(),
            Command::Reload(reload) => reload.run().await,
            Command::Purge(purge) => purge.run().await,
            Command::Explain(explain) => explain.run().await,
            Command::Completions { shell } => {
                let mut script = vec![];
                clap_complete::generate(shell, &mut Cli::command(), "selvedge", &mut script);
                say(String::from_utf8_lossy(&script));
                Ok(())
            }
            Command::Manual { folder } => std::fs::create_dir_all(&folder)
                .and_then(|()| clap_mangen::generate_to(Cli::command(), &folder))
                .map_err(|error| Failure::Failed(format!("cannot write to {}: {error}", folder.display()))),
            Command::Audit(audit) => audit.run().await,
            Command::Warm(warm) => warm.run().await,
            Command::Stats(stats) => stats.run().await,
            Command::Tail(tail) => tail.run().await,
            Command::Ready(ready) => ready.run().await,
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let (code, message) = match runtime.map_err(Failure::from).and_then(|runtime| runtime.block_on(run)) {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Failure::Failed(message)) => (1, message),
        Err(Failure::Usage(message)) => (2, message),
    };
    warn(format_args!("selvedge: {message}"));
    ExitCode::from(code)
}
