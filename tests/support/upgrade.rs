//! The real binary behind a link, so that a test can put another program at its path and upgrade to that.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group, waitpid};

use super::{Binary, EdgeApi, Origin, Process, Rig, binary_path, until};

/// Every process that it becomes ends with it.
pub struct Upgradable(pub Binary);

impl Upgradable {
    /// Takes the same settings as `Rig::configured`.
    pub fn configured(top: &str, site: &str, origin: &Origin) -> Self {
        Self::with_file(&[], &Rig::toml(top, site).replace("ORIGIN", &origin.url()))
    }

    pub fn with_file(variables: &[(&str, &str)], text: &str) -> Self {
        let folder = Arc::new(tempfile::tempdir().unwrap());
        std::fs::write(folder.path().join("edge.toml"), text).unwrap();
        symlink(binary_path(), folder.path().join("selvedge")).unwrap();
        let mut command = Command::new("./selvedge");
        command
            .arg("serve")
            .env_clear()
            .envs(variables.iter().copied())
            .current_dir(folder.path())
            .process_group(0);
        Self(Binary::watch(Process::start(&mut command), folder))
    }

    /// Puts a shell script at the binary's path, or with `None` the binary again.
    pub fn install(&self, script: Option<&str>) {
        let path = self.path("selvedge");
        std::fs::remove_file(&path).ok();
        let Some(script) = script else { return symlink(binary_path(), path).unwrap() };
        // Another program writes it, since a file that any thread of ours has open for writing cannot be run.
        let draft = self.path("draft");
        std::fs::write(&draft, format!("#!/bin/sh\n{script}\n")).unwrap();
        assert!(Command::new("cp").arg(draft).arg(&path).status().unwrap().success());
        std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o755)).unwrap();
    }

    pub fn serving(&self) -> Pid {
        Pid::from_raw(self.stats()["pid"].as_i64().unwrap() as i32).unwrap()
    }

    /// The rest of each line that has been printed with `marker`.
    pub fn said(&self, marker: &str) -> Vec<String> {
        let output = self.process.output();
        output.lines().filter_map(|line| Some(line.split_once(marker)?.1.to_owned())).collect()
    }

    /// Waits until the copies of the `nth` upgrade have arrived, and returns what the new process says of them.
    #[track_caller]
    pub fn took_over(&self, nth: usize) -> String {
        until("the copies have arrived", || self.said("memory took over ").len() >= nth);
        self.said("memory took over ").swap_remove(nth - 1)
    }

    /// Upgrades the first process, and stops that with SIGSTOP before it has sent any copy. `meanwhile` runs while neither
    /// process accepts. The result goes on with the old one.
    pub fn upgrade_with_copies_held(&self, meanwhile: impl FnOnce()) -> impl FnOnce() {
        let old = Pid::from_child(&self.process.child);
        let binary = binary_path();
        self.install(Some(&format!(
            r#"printf '"Prepared"' >&0; until [ -e go ]; do sleep 0.01; done; exec '{binary}' serve"#
        )));
        kill_process(old, Signal::USR2).unwrap();
        self.process.after("handing over to process");
        meanwhile();
        kill_process(old, Signal::STOP).unwrap();
        waitpid(Some(old), WaitOptions::UNTRACED).unwrap();
        std::fs::write(self.path("go"), "").unwrap();
        assert_ne!(self.serving(), old);
        self.install(None);
        move || kill_process(old, Signal::CONT).unwrap()
    }

    /// Sends SIGUSR2, and returns what the old process then says.
    pub fn upgrade(&self) -> String {
        let said = || {
            let output = self.process.output();
            output.lines().filter(|line| line.contains("upgraded")).map(str::to_owned).collect::<Vec<_>>()
        };
        let before = said().len();
        kill_process(self.serving(), Signal::USR2).unwrap();
        until("the upgrade has ended", || said().len() > before);
        said().pop().unwrap()
    }
}

impl std::ops::Deref for Upgradable {
    type Target = Binary;

    fn deref(&self) -> &Binary {
        &self.0
    }
}

impl Drop for Upgradable {
    fn drop(&mut self) {
        kill_process_group(Pid::from_child(&self.process.child), Signal::KILL).ok();
    }
}
