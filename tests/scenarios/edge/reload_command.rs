//! `selvedge reload` gives the edge's own verdict. With `--pid`, it is what `systemctl reload` runs.

use std::process::Command;

use crate::support::*;

fn change(edge: &Binary, from: &str, to: &str) {
    let file = std::fs::read_to_string(edge.path("edge.toml")).unwrap();
    std::fs::write(edge.path("edge.toml"), file.replace(from, to)).unwrap();
}

#[test]
fn a_variable_that_the_edge_does_not_have_is_no_success() {
    let origin = Origin::new(|_| cached("page"));
    let site = "response_headers.set.x-plan = { env = 'PLAN' }";
    let edge =
        Upgradable::with_file(&[("PLAN", "old")], &Rig::toml("", site).replace("ORIGIN", &origin.url()));
    let process = edge.serving().as_raw_nonzero().to_string();
    let reload = |variables: &[(&str, &str)]| {
        run(selvedge(&["reload", "--pid", &process]).envs(variables.iter().copied()))
    };
    assert_eq!(reload(&[("PLAN", "old"), ("UNREAD", "1")]), (0, "The edge has reloaded.\n".into()));

    let (code, said) = reload(&[("PLAN", "new")]);
    assert!(code == 1 && said.contains("restart it for PLAN"), "{said}");

    change(&edge, "'PLAN'", "'ADDED'");
    let (code, said) = reload(&[("ADDED", "new")]);
    assert!(
        code == 1 && said.contains("not reloaded: edge.toml:") && said.contains("restart it for ADDED"),
        "{said}"
    );
    assert_eq!(edge.get("/").header("x-plan"), "old");
}

#[test]
fn it_fails_for_a_mistake_and_for_what_needs_a_restart_and_works_when_the_token_changes() {
    let origin = Origin::new(|_| cached("page"));
    let edge = Binary::configured("", "", &origin);
    let process = edge.process.child.id().to_string();
    let by_process = || run(&mut selvedge(&["reload", "--pid", &process]));
    for (from, to, cause) in [
        ("threads = 2", "threads = 0", "server.threads"),
        ("threads = 0", "threads = 3", "until a restart: server.threads"),
    ] {
        change(&edge, from, to);
        for (code, said) in [edge.command(&["reload"]), by_process()] {
            assert!(code == 1 && said.contains(cause), "{said}");
        }
    }
    change(&edge, "threads = 3", "threads = 2");
    change(&edge, TOKEN, "another-token");
    assert_eq!(by_process().0, 0);
    assert_eq!(edge.admin("/stats").send().status, 401);

    let (code, said) = run(&mut selvedge(&["reload", "--pid", &std::process::id().to_string()]));
    assert!(code == 2 && said.contains("is no `selvedge serve`"), "{said}");
}

#[test]
fn another_binary_upgrades_the_edge_and_hears_whether_that_worked() {
    let origin = Origin::new(|_| cached("page"));
    let edge = Upgradable::configured("", "", &origin);
    let (old, newer) = (edge.serving(), edge.path("newer"));
    assert!(Command::new("cp").arg(binary_path()).arg(&newer).status().unwrap().success());
    let reload = || run(Command::new(&newer).args(["reload", "--pid", &old.as_raw_nonzero().to_string()]));
    edge.install(Some("exit 3"));
    let (code, said) = reload();
    assert!(
        code == 1 && said.contains("not upgraded: the new process ended") && edge.serving() == old,
        "{said}"
    );
    edge.install(None);
    assert_eq!(reload(), (0, "The edge has upgraded.\n".into()));
    assert_ne!(edge.serving(), old);
}
