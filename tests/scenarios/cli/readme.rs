//! The README's walk-through, read from the README and run against the newsroom example.

#[path = "../../../examples/newsroom/site.rs"]
mod site;

use crate::support::*;

#[test]
fn the_walk_through_shows_what_it_says_and_an_edit_refreshes_the_lists() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let edge = runtime.block_on(site::start([0; 3], "off")).unwrap();
    let mut shown = vec![];
    for line in include_str!("../../../README.md").lines().filter(|line| line.starts_with("curl ")).take(5) {
        let (command, promised) = line.split_once(" # ").unwrap();
        let (port, target) = command.split_once("http://127.0.0.1:").unwrap().1.split_at(4);
        let address = if port == "8080" { edge.addresses()[0] } else { edge.admin_address() };
        let method = if command.contains("-X POST") { "POST" } else { "GET" };
        let header = command.split_once("-H '").map_or("", |(_, rest)| rest.split('\'').next().unwrap());
        let request =
            Request::new(address, &format!("{method} {}", target.split([' ', '\'']).next().unwrap()));
        let reply = request.with(&format!("host: {address}")).with(header).send();
        let outcome = format!("{} {}", reply.status, reply.cache());
        assert!(promised.starts_with(outcome.trim()), "{line}: got {outcome}");
        shown.push(outcome);
    }
    assert_eq!(shown, ["200 MISS", "200 HIT", "304 HIT", "200 ", "200 MISS"]);

    let request = |line| Request::new(edge.addresses()[0], line);
    drop(["/", "/sections/science"].map(|path| request(path).send()));
    let edit = request("POST /articles/2/edit").with("content-type: application/x-www-form-urlencoded");
    assert_eq!(edit.body("headline=%3CNew%3E").send().status, 303);
    assert!(request("/").send().text().contains("&lt;New&gt;"));
    assert_eq!(request("/sections/science").send().cache(), "HIT");
    assert_ne!(request("/me").send().text(), request("/me").send().text());
}
