//! Certificates from files.

use crate::support::*;

#[test]
fn certificates_are_chosen_by_name_and_replaced_without_a_restart() {
    let (first, second) = (Authority::new(), Authority::new());
    let certs = [first.issue("wide", "*.site.test"), second.issue("exact", "www.site.test")].join(", ");
    let settings =
        format!("tls.listen = '127.0.0.1:0'\ntls.certs = [{certs}]\ntls.refresh_interval = '10ms'");
    let origin = Origin::new(|_| cached("page"));
    let edge = Binary::configured(&settings, "", &origin);
    let works = |host: &str, trusted: &Authority| {
        Request::new(edge.tls_address(), "/")
            .with(&format!("host: {host}"))
            .over(trusted.client())
            .try_send()
            .is_ok()
    };
    assert!(
        works("blog.site.test", &first) && works("www.site.test", &second) && !works("www.site.test", &first)
    );

    std::fs::write(first.path("wide.pem"), "half written").unwrap();
    edge.process.after("the earlier certificate stays in use");
    assert!(works("blog.site.test", &first));

    second.issue("wide", "*.site.test");
    for name in ["wide.key", "wide.pem"] {
        std::fs::copy(second.path(name), first.path(name)).unwrap();
    }
    until("the new certificate is served", || works("blog.site.test", &second));
    assert_eq!(origin.count(), 2, "the cache is untouched");
}

#[test]
fn plain_http_is_redirected_but_for_what_must_stay_on_it() {
    let authority = Authority::new();
    let settings =
        authority.edge_settings() + "\ntls.redirect_http = true\nserver.trusted_proxies = '127.0.0.1'";
    let rig = Rig::configured(&settings, "", Origin::new(|_| ok("page")));
    let redirect = rig.get("/a?b=1");
    assert_eq!((redirect.status, redirect.header("location")), (308, "https://site.test/a?b=1".into()));
    let port = rig.edge.tls_addresses()[0].port();
    assert_eq!(
        rig.get_with("/", "host: site.test:8080").header("location"),
        format!("https://site.test:{port}/")
    );
    assert_eq!(rig.get_with("/", "x-forwarded-proto: https").status, 200);
    assert_eq!(
        ["/.selvedge/readyz", "/.well-known/acme-challenge/a"].map(|path| rig.get(path).status),
        [200, 200]
    );
}
