//! Timing and traces where one node has the visitor and another fetches.

use std::time::Duration;

use crate::fleet::*;
use crate::support::*;

#[test]
fn the_node_that_has_the_visitor_says_where_the_owners_time_went_and_the_trace_goes_on() {
    let collector = Origin::new(|_| ok(""));
    let settings = format!("{PATIENT}cluster.hot_after = 1\ntracing.otlp = '{}'\n", collector.url());
    let (fleet, gate) = (Fleet::new(2, &settings, |_| page("")), Gate::new());
    let path = fleet.path_of(0, "/page");
    fleet.nodes[0].purge(serde_json::json!({ "tags": "page" }));
    fleet.origin.answer(page("slow").after(&gate));
    let reply = fleet.nodes[1].request(&path).spawn();
    gate.expect(1);
    std::thread::sleep(Duration::from_millis(150));
    gate.open();
    assert!(
        !reply.join().unwrap().has("selvedge-timing") && !fleet.nodes[1].get(&path).has("selvedge-timing")
    );

    let slowest = fleet.nodes[1].admin("/slow").send().json();
    let mut lines = slowest["requests"].as_array().unwrap().iter();
    let line = lines.find(|line| line["id"] == fleet.origin.last().header("x-request-id")).unwrap();
    assert!(line["origin_ms"].as_f64().unwrap() >= 150.0 && line["wait_ms"].is_number(), "{line}");
    assert_eq!(line["origin"], fleet.origin.url());
    assert!(fleet.origin.last().header("traceparent").contains(line["trace_id"].as_str().unwrap()));
}
