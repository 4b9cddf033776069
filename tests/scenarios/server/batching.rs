//! HTTP/2's frames share TLS records and writes, and none is lost, reordered or left waiting.

use crate::support::*;

const WIDE: u32 = 1 << 30;

/// Each path begins with its body's length.
fn sized(top: &str, authority: &Authority) -> Rig {
    let body = |request: &Message| cached(pattern(request.target()[1..].parse().unwrap()));
    Rig::configured(&format!("{}\n{top}", authority.edge_settings()), "", Origin::new(body))
}

fn over_tls(rig: &Rig, authority: &Authority) -> Http2 {
    Http2::connect_over(Some(authority.client()), rig.edge.tls_addresses()[0], WIDE)
}

fn fetch(client: &mut Http2, lengths: &[usize]) {
    let ask = |length: &usize| client.request("GET", &format!("/{length}"), &[]);
    let streams: Vec<_> = lengths.iter().map(ask).collect();
    client.finish(streams.len());
    for (stream, length) in streams.iter().zip(lengths) {
        assert!(client.bodies.remove(stream).unwrap() == pattern(*length), "{length}");
    }
}

#[test]
fn bodies_of_every_length_arrive_whole_in_any_company() {
    let (authority, mut random) = (Authority::new(), fastrand::Rng::with_seed(7));
    let rig = sized("", &authority);
    let edges = [256, 4 << 10, 16 << 10, 20 << 10, 32 << 10, 62 << 10, 64 << 10, 256 << 10];
    let lengths: Vec<_> =
        edges.iter().flat_map(|edge| [edge - 10, edge - 9, edge - 1, *edge, edge + 1]).collect();
    for mut client in [over_tls(&rig, &authority), Http2::connect(rig.address(), WIDE)] {
        fetch(&mut client, &lengths);
        for _ in 0..40 {
            let company = Vec::from_iter((0..random.usize(1..12)).map(|_| *random.choice(&lengths).unwrap()));
            fetch(&mut client, &company);
        }
    }
}

#[test]
fn a_large_body_takes_hardly_more_records_than_it_fills() {
    let authority = Authority::new();
    let rig = sized("", &authority);
    let mut client = over_tls(&rig, &authority);
    fetch(&mut client, &[1 << 20]);
    rig.settle();
    let before = client.records();
    fetch(&mut client, &[1 << 20]);
    // It fills 64, and each write ends with a short one. Unbatched, every frame takes two.
    let records = client.records() - before;
    assert!((65..100).contains(&records), "{records}");
}

#[test]
fn a_reader_who_stalls_over_tls_is_counted_and_then_dropped() {
    let authority = Authority::new();
    let counted = |rig: &Rig| rig.stats()["visitor_memory_bytes"].as_u64().unwrap();
    for top in ["", "limits.write_timeout = '300ms'"] {
        let rig = sized(top, &authority);
        let mut client = over_tls(&rig, &authority);
        fetch(&mut client, &[20 << 20]);
        client.request("GET", &format!("/{}", 20 << 20), &[]);
        client.heads(1);
        if top.is_empty() {
            until("its unsent bytes are counted", || counted(&rig) > 170 << 10);
            client.finish(1);
        } else {
            until("it is dropped", || counted(&rig) < 64 << 10);
        }
    }
}
