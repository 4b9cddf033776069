//! Counts allocations for each hit, so that one more fails CI. It is a binary of its own because it
//! replaces the allocator.

mod support;

use std::alloc::System;
use std::io::{Read, Write};

use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use support::*;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const HITS: usize = 2000;

#[test]
fn a_hit_allocates_nothing_of_its_own() {
    let rig = Rig::answering(
        cached([b'x'; 1024])
            .with("content-type: text/html\netag: \"a\"\nvary: accept-encoding\nsurrogate-key: a b"),
    );
    let request = rig
        .request("/page?a=1")
        .with("user-agent: test")
        .with("accept: */*")
        .with("accept-encoding: gzip, br");
    assert_eq!([request.send().cache(), request.send().cache()], ["MISS", "HIT"]);
    let (mut socket, request, mut reply) =
        (std::net::TcpStream::connect(rig.address()).unwrap(), request.bytes(), [0; 4096]);
    let mut hit = || {
        socket.write_all(&request).unwrap();
        let mut length = 0;
        while !reply[..length].ends_with(&[b'x'; 1024]) {
            length += socket.read(&mut reply[length..]).unwrap();
        }
    };
    (0..100).for_each(|_| hit());
    // Timers on other threads allocate now and then, so the quietest stretch is the one that counts.
    let counted = |_| {
        let region = Region::new(ALLOCATOR);
        (0..HITS / 10).for_each(|_| hit());
        (region.change().allocations + region.change().reallocations) as f64 / (HITS / 10) as f64
    };
    let each = (0..10).map(counted).fold(f64::MAX, f64::min);
    // What remains is buffers that many responses share, and moka's bookkeeping.
    assert!(each < 0.5, "{each} allocations for each hit");
    assert_eq!(rig.origin.count(), 1);
}
