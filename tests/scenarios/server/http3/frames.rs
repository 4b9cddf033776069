//! Frames and fields that no ordinary client sends, and on which h3 alone would go wrong.

use super::*;

fn data(text: &str) -> Vec<u8> {
    h3_frame(0, text.as_bytes())
}

/// The start of a frame that says that it has 2^62 - 1 bytes.
fn endless(kind: u8) -> Vec<u8> {
    [&[kind][..], &[0xff; 8]].concat()
}

#[test]
fn empty_and_unknown_frames_do_not_end_a_body() {
    let edge = Quic::new("", "", |request| ok(format!("<{}>", request.text())));
    let client = edge.connect();
    let unknown = h3_frame(0x21, &pattern(500_000));
    let frames = [
        unknown.clone(),
        h3_head("POST /", ""),
        data("a"),
        data(""),
        unknown,
        data("b"),
        h3_fields("x-sum: 1"),
    ];
    assert!(client.raw(&frames.concat()).end().read().unwrap().ends_with(b"<ab>"));
}

#[test]
fn a_get_whose_end_comes_later_than_its_head_is_a_hit() {
    let edge = Quic::new("", "", |_| cached("page"));
    let client = edge.connect();
    client.get("/", "");
    let late = client.try_start("/", "").unwrap();
    // The first stream's head has been read once a later one is answered.
    client.get("/", "");
    assert_eq!(summary(&late.send(b"").end().response().unwrap()), "HIT page");
    let with_body = client.try_start("/", "content-length: 1").unwrap().send(b"x").end();
    assert_eq!(summary(&with_body.response().unwrap()), "BYPASS page");
}

#[test]
fn a_body_that_is_not_as_long_as_it_was_said_to_be_never_reaches_the_origin_whole() {
    let edge = Quic::new("", "", |_| ok("taken"));
    let client = edge.connect();
    for (said, sent) in [(5, 4), (5, 6), (200_000, 199_999), (100, 300_000)] {
        let frames = [h3_head("POST /", &format!("content-length: {said}")), h3_frame(0, &pattern(sent))];
        let answer = client.raw(&frames.concat()).end().read();
        assert!(!answer.unwrap().ends_with(b"taken"), "{said} {sent}");
    }
    assert_eq!((edge.origin.count(), edge.stats()["reasons"]["bad-request"].as_u64()), (0, Some(4)));
}

#[test]
fn a_malformed_head_is_reset_and_the_connection_goes_on() {
    let edge = Quic::new("", "", |_| ok("page"));
    let client = edge.connect();
    for headers in [
        "connection: close",
        "transfer-encoding: chunked",
        "upgrade: websocket",
        "te: gzip",
        "content-length: +0",
        "content-length: 0\ncontent-length: 1",
        "host: other.test",
        "Upper: case",
        "x: a\rb",
    ] {
        assert_eq!(client.raw(&h3_head("POST /", headers)).end().read(), Err(MALFORMED), "{headers}");
    }
    assert_eq!(
        client.raw(&[h3_head("POST /", "content-length: 0"), data("a")].concat()).end().read(),
        Err(MALFORMED)
    );
    assert_eq!(client.raw(b"").end().read(), Err(Broken::Reset(0x10d)));
    assert_eq!((client.get("/", "").body().len(), edge.origin.count()), (4, 1));
}

#[test]
fn a_head_of_any_length_gets_431_at_once() {
    let status = b"\x01\x08\x00\x00\x5f\x09\x03431";
    // Each of these bytes is a whole field of the static table.
    let many_fields = |count| h3_frame(1, &[&[0, 0][..], &vec![0xc2; count]].concat());
    for (setting, count) in [("", 3000), ("limits.head_size = '16MiB'", 40_000)] {
        let edge = Quic::new(setting, "", |_| ok("page"));
        let client = edge.connect();
        for frame in [endless(1), many_fields(count)] {
            assert_eq!(client.raw(&frame).read().unwrap(), status);
        }
        assert_eq!(client.get("/", &format!("x-padding: {}", "x".repeat(60_000))).status(), 200);
    }
}

#[test]
fn a_frame_that_is_cut_short_or_out_of_place_closes_the_connection() {
    let edge = Quic::new("", "", |_| ok("taken"));
    let post = h3_head("POST /", "");
    for (frames, code) in [
        ([&post[..], &data("whole")[..4]].concat(), 0x106),
        ([&post[..], &endless(0)].concat(), 0x106),
        (post[..9].to_vec(), 0x106),
        (data("first"), 0x105),
        ([&post[..], &h3_frame(4, b"")].concat(), 0x105),
        (h3_frame(1, b"\0\0\x80"), 0x200),
    ] {
        let client = edge.connect();
        let _stream = client.raw(&frames).end();
        assert!(client.closed().contains(&code.to_string()), "{} for {frames:?}", client.closed());
    }
    assert_eq!(edge.origin.count(), 0);
}

#[test]
fn the_control_stream_is_bounded_and_no_bytes_cause_a_panic() {
    let (authority, origin) = (Authority::new(), Origin::new(|_| ok("page")));
    let edge = Binary::configured(&settings(&authority, ""), "", &origin);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    // Says whether a request is still answered after the edge has read these bytes.
    let survives = |one_way: Vec<u8>, request: Vec<u8>| {
        let (_endpoint, quic) =
            Http3::dial(&runtime, edge.tls_address(), authority.client(), 1 << 20).unwrap();
        runtime.block_on(async {
            let mut control = quic.open_uni().await.ok()?;
            control.write_all(&one_way).await.ok()?;
            let (mut send, mut receive) = quic.open_bi().await.ok()?;
            send.write_all(&request).await.ok()?;
            send.finish().ok()?;
            receive.read_to_end(1000).await.ok()
        })
    };
    let (start, get, flood) = ([&[0][..], &h3_frame(4, b"")].concat(), h3_head("/", ""), vec![0; 2 << 20]);
    assert!(survives([&start[..], &endless(0x21), &flood].concat(), get.clone()).unwrap().ends_with(b"page"));
    for frames in [[&endless(7)[..], &flood].concat(), h3_frame(7, b"").repeat(1 << 20)] {
        assert_eq!(survives([&start[..], &frames].concat(), get.clone()), None);
    }

    let mut random = fastrand::Rng::with_seed(5);
    let mut noise = |start: &[u8]| {
        let mut bytes = start[..random.choice([start.len(), start.len(), 0]).unwrap()].to_vec();
        for _ in 0..random.usize(..4) {
            let payload: Vec<_> =
                (0..random.usize(..9)).map(|_| random.choice([0, 0, 1, 0x5f, 0xc1, 0xff]).unwrap()).collect();
            bytes.extend(h3_frame(random.choice([0, 1, 1, 3, 4, 5, 7, 0xd, 0x41, 0x54]).unwrap(), &payload));
        }
        bytes[..bytes.len().saturating_sub(random.usize(..2))].to_vec()
    };
    for _ in 0..60 {
        survives(noise(&start), get.clone());
        survives(start.clone(), noise(&h3_head("POST /", "")));
    }
    assert_eq!(Http3::connect(edge.tls_address(), &authority).get("/", "").body(), b"page");
    assert!(!edge.process.output().contains("panicked"));
}

#[test]
fn an_upload_that_its_client_gives_up_never_reaches_the_origin_whole() {
    let edge = Quic::new("", "", |_| ok("taken"));
    let client = edge.connect();
    let mut upload = client.raw(&[h3_head("POST /", ""), h3_frame(0, &pattern(500_000))].concat());
    until("the origin has its start", || edge.origin.connections() == 1);
    upload.send.reset(0x10c_u32.into()).unwrap();
    assert!(!upload.read().unwrap().ends_with(b"taken"));
    assert_eq!((edge.origin.count(), edge.stats()["reasons"]["bad-request"].as_u64()), (0, Some(1)));
}
