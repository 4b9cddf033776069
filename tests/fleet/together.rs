//! The seeds of `tests/together` that have a fleet.

#[path = "../together/suite/mod.rs"]
mod suite;

use crate::fleet::{Nats, take_turn};

#[test]
fn features_work_together_in_a_fleet() {
    let _turn = take_turn();
    suite::run_seeds(Some(|| {
        let nats = Nats::start("");
        (nats.port, Box::new(nats))
    }));
}
