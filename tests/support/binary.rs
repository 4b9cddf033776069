//! The real binary, and other programs, as child processes that end with the test.

use std::io::{BufRead, BufReader, Read};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, LazyLock, Mutex};

use super::{EdgeApi, Origin, Rig, until};

pub struct Process {
    pub child: Child,
    output: Arc<Mutex<String>>,
}

pub struct Binary {
    pub process: Process,
    pub folder: Arc<tempfile::TempDir>,
    address: SocketAddr,
    admin_address: SocketAddr,
}

/// The binary under test: this build's, or the one whose absolute path is in `SELVEDGE_TEST_BINARY`, such as a release's.
pub fn binary_path() -> &'static str {
    static NAMED: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("SELVEDGE_TEST_BINARY").ok());
    NAMED.as_deref().unwrap_or(env!("CARGO_BIN_EXE_selvedge"))
}

/// The binary, without any `SELVEDGE_*` variable that the tests were run with.
pub fn selvedge(arguments: &[&str]) -> Command {
    let mut command = Command::new(binary_path());
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("SELVEDGE_")) {
        command.env_remove(name);
    }
    command.args(arguments).current_dir(env!("CARGO_TARGET_TMPDIR"));
    command
}

/// The exit code, and standard output followed by standard error.
pub fn run(command: &mut Command) -> (i32, String) {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    (
        output.status.code().unwrap(),
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned(),
    )
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        Self::start_reading(command, true)
    }

    /// Unless `read_stdout`, its standard output is a pipe that nobody reads.
    pub fn start_reading(command: &mut Command, read_stdout: bool) -> Self {
        Self::start_with_input(command, Stdio::null(), read_stdout)
    }

    pub fn start_with_input(command: &mut Command, input: Stdio, read_stdout: bool) -> Self {
        let spawned = command.stdin(input).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        let output = Arc::new(Mutex::new(String::new()));
        let mut streams: Vec<Box<dyn Read + Send>> = vec![Box::new(child.stderr.take().unwrap())];
        if read_stdout {
            streams.push(Box::new(child.stdout.take().unwrap()));
        }
        for (stream, output) in streams.into_iter().zip(std::iter::repeat(output.clone())) {
            std::thread::spawn(move || {
                BufReader::new(stream)
                    .lines()
                    .map_while(Result::ok)
                    .for_each(|line| *output.lock().unwrap() += &(line + "\n"));
            });
        }
        Self { child, output }
    }

    pub fn output(&self) -> String {
        self.output.lock().unwrap().clone()
    }

    /// Waits for a line with `marker`, and returns the rest of that line.
    #[track_caller]
    pub fn after(&self, marker: &str) -> String {
        until(&format!("it prints {marker:?}"), || self.output().contains(marker));
        self.output().split_once(marker).unwrap().1.lines().next().unwrap().to_owned()
    }

    pub fn signal(&self, name: &str) {
        assert_eq!(run(Command::new("sh").arg("-c").arg(format!("kill -{name} {}", self.child.id()))).0, 0);
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        until("it exits", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().code()
    }

    pub fn kill(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let output = self.output();
            eprintln!(
                "--- output of process {}:\n{}",
                self.child.id(),
                &output[output.ceil_char_boundary(output.len().saturating_sub(4000))..]
            );
        }
    }
}

impl Binary {
    /// Takes the same settings as `Rig::configured`.
    pub fn configured(top: &str, site: &str, origin: &Origin) -> Self {
        Self::with_file(&Rig::toml(top, site).replace("ORIGIN", &origin.url()))
    }

    pub fn with_file(text: &str) -> Self {
        let folder = Arc::new(tempfile::tempdir().unwrap());
        std::fs::write(folder.path().join("edge.toml"), text).unwrap();
        Self::in_folder(folder)
    }

    /// As `configured`, in a process that may open this many files.
    pub fn with_descriptors(limit: usize, site: &str, origin: &Origin) -> Self {
        let folder = Arc::new(tempfile::tempdir().unwrap());
        std::fs::write(folder.path().join("edge.toml"), Rig::toml("", site).replace("ORIGIN", &origin.url()))
            .unwrap();
        let script = format!("ulimit -n {limit} && exec '{}' serve", binary_path());
        Self::watch(
            Process::start(Command::new("sh").args(["-c", &script]).current_dir(folder.path())),
            folder,
        )
    }

    /// A line of the kernel's status for the process, such as `VmRSS`, in MiB.
    pub fn mebibytes(&self, field: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.child.id())).unwrap();
        status.split_once(field).unwrap().1.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() >> 10
    }

    /// Serves the folder's edge.toml.
    pub fn in_folder(folder: Arc<tempfile::TempDir>) -> Self {
        Self::watch(Process::start(selvedge(&["serve"]).current_dir(folder.path())), folder)
    }

    pub fn from_command(command: &mut Command) -> Self {
        Self::watch(Process::start(command), Arc::new(tempfile::tempdir().unwrap()))
    }

    pub fn watch(process: Process, folder: Arc<tempfile::TempDir>) -> Self {
        let admin_address = process.after("admin API on http://").parse().unwrap();
        Self {
            address: process.after("listening on http://").parse().unwrap(),
            admin_address,
            process,
            folder,
        }
    }

    pub fn tls_address(&self) -> SocketAddr {
        self.process.after("listening on https://").parse().unwrap()
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Runs an admin command against this edge.
    pub fn command(&self, arguments: &[&str]) -> (i32, String) {
        let admin = self.admin_address.to_string();
        run(selvedge(arguments).args(["--admin", &admin]).env("SELVEDGE_ADMIN_TOKEN", super::TOKEN))
    }
}

impl EdgeApi for Binary {
    fn address(&self) -> SocketAddr {
        self.address
    }

    fn admin_address(&self) -> SocketAddr {
        self.admin_address
    }
}
