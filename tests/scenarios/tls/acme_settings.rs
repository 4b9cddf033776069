//! Mistakes in `[tls.acme]`.

use selvedge::Config;

use crate::support::*;

fn file(acme: &str, site: &str) -> String {
    format!(
        "[tls]\nlisten = 443\n[tls.acme]\ndirectory = 'https://127.0.0.1:1'\n{acme}\n[[site]]\norigins = 'a'\n{site}"
    )
}

#[test]
fn each_mistake_is_named_with_its_fix_and_no_secret() {
    let listed = "hosts = 'a.test'";
    for (acme, site, expected) in [
        ("", "", "needs a name to certify"),
        ("", "hosts = '*.a.test'", "a wildcard can be proved only through DNS; write dns_hook"),
        ("dns_hook = '/gone'", listed, "`tls.acme.dns_hook`: cannot find /gone"),
        ("dns_hook = 'Cargo.toml'", listed, "run `chmod +x Cargo.toml`"),
        ("dns_hook = 'src'", listed, "src is not a file"),
        ("dns_hook = '/bin/sh hunter2'", listed, "without a shell; put the arguments in a script"),
        ("dns_hook_timeout = '1m'", listed, "has no effect without `dns_hook`"),
        ("on_demand = true", "", "write on_demand = { ask = "),
        ("on_demand = {}", "", "`tls.acme.on_demand.ask`: is missing; write ask = "),
        ("on_demand.ask = 'ftp://a/?key=hunter2'", "", "is not an http or https URL"),
        ("on_demand.ask = 'http://a/?domain='", "", "leave that out"),
        ("on_demand = { ask = 'http://a', orders_per_hour = 0 }", "", "`tls.acme.on_demand.orders_per_hour`"),
        ("on_demand.ask = 'http://a'", listed, "add a site without `hosts`"),
        ("eab = 'hunter2'", listed, "write eab = { key_id = "),
        ("eab.key_id = 'a'", listed, "`tls.acme.eab.hmac`: is missing; write hmac = { env = "),
        ("eab.hmac = 'hunter2A'", listed, "`tls.acme.eab.key_id`: is missing"),
        ("eab = { key_id = 'a', hmac = 'hunter2!' }", listed, "is not base64"),
    ] {
        let message = Config::from_toml(&file(acme, site)).unwrap_err().to_string();
        assert!(message.contains(expected) && !message.contains("hunter2"), "{acme}: {message}");
    }
}

#[test]
fn check_prints_neither_the_hmac_nor_a_token_for_ask() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("edge.toml");
    let acme = "eab = { key_id = 'mine', hmac = 'hunter2A' }\non_demand.ask = 'http://a/?token=hunter2'";
    std::fs::write(&path, file(acme, "")).unwrap();
    let (code, printed) = run(&mut selvedge(&["check", "--print", path.to_str().unwrap()]));
    assert!(code == 0 && printed.contains("mine") && !printed.contains("hunter2"), "{printed}");
}
