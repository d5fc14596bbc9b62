//! From the protocol header to an open connection, its heartbeats, and its end.

use std::time::{Duration, Instant};

use shardmq::amqp::method::*;
use shardmq::amqp::{FrameKind, LongStr, PROTOCOL_HEADER, Table, TableBuf, Value};

use crate::support::raw::*;
use crate::support::*;

fn connection_start(broker: &Broker, protocol_header: &[u8]) -> Received {
    let mut client = broker.socket();
    client.write(protocol_header);
    client.receive(0, ConnectionStart::ID)
}

#[apply(on_any_broker)]
fn start_offers_mechanisms_and_capabilities(broker: &Broker) {
    let received = connection_start(broker, &PROTOCOL_HEADER);
    let start = ConnectionStart::decode(&received.payload).unwrap();
    assert_eq!((start.version_major, start.version_minor, start.locales), (0, 9, LongStr(b"en_US")));
    let mechanisms: Vec<_> = str::from_utf8(start.mechanisms.0).unwrap().split(' ').collect();
    assert!(mechanisms.contains(&"PLAIN") && mechanisms.contains(&"AMQPLAIN"), "{mechanisms:?}");

    let Some(Value::Table(capabilities)) = start.server_properties.get("capabilities") else { panic!("{start:?}") };
    for capability in [
        "publisher_confirms",
        "exchange_exchange_bindings",
        "basic.nack",
        "consumer_cancel_notify",
        "connection.blocked",
        "consumer_priorities",
        "authentication_failure_close",
        "per_consumer_qos",
        "direct_reply_to",
    ] {
        assert_eq!(capabilities.get(capability), Some(Value::Bool(true)), "{capability}");
    }
}

#[apply(on_shardmq)]
fn start_names_our_own_product_and_version(broker: &Broker) {
    let received = connection_start(broker, &PROTOCOL_HEADER);
    let properties = ConnectionStart::decode(&received.payload).unwrap().server_properties;
    assert_eq!(properties.get("product"), Some("shardmq".into()));
    assert_eq!(properties.get("version"), Some(env!("CARGO_PKG_VERSION").into()));
}

#[apply(on_any_broker)]
fn the_older_header_is_served_and_an_unknown_one_answered(broker: &Broker) {
    connection_start(broker, b"AMQP\x01\x01\x00\x09");

    let mut client = broker.socket();
    client.write(b"GET / HT");
    let answer = client.remaining_bytes();
    assert!(answer.len() == 8 && answer.starts_with(b"AMQP"), "{answer:?}");
}

#[apply(on_any_broker)]
fn amqplain_logs_in(broker: &Broker) {
    let credentials = TableBuf::default().with("LOGIN", "guest").with("PASSWORD", "guest");
    let mut client = broker.socket();
    client.log_in(Table::default(), "AMQPLAIN", credentials.as_table().as_bytes());
    client.finish_handshake(TUNING);
    client.round_trip(1);
}

#[apply(on_any_broker)]
fn wrong_credentials_are_refused(broker: &Broker) {
    let table = TableBuf::default().with("LOGIN", "guest").with("PASSWORD", "wrong");
    for (mechanism, response) in
        [("PLAIN", &b"\0guest\0wrong"[..]), ("PLAIN", b"\0nobody\0guest"), ("AMQPLAIN", table.as_table().as_bytes())]
    {
        let mut client = broker.socket();
        client.log_in(announcing("authentication_failure_close").as_table(), mechanism, response);
        let detail = format!(
            "Login was refused using authentication mechanism {mechanism}. For details see the broker logfile."
        );
        client.expect_connection_error(403, &detail, MethodId::default());
    }
}

#[apply(on_any_broker)]
fn a_client_that_expects_no_reason_for_a_failed_login_gets_none(broker: &Broker) {
    let mut client = broker.socket();
    client.log_in(Table::default(), "PLAIN", b"\0guest\0wrong");
    assert!(client.remaining_bytes().is_empty());
}

#[apply(on_any_broker)]
fn tune_offers_the_limits_and_an_unknown_vhost_is_refused(broker: &Broker) {
    for virtual_host in ["nowhere", ""] {
        let mut client = broker.socket();
        client.log_in(Table::default(), "PLAIN", GUEST);
        client.expect(0, ConnectionTune { channel_max: 2047, frame_max: 131_072, heartbeat: 60 });
        client.send(0, TUNING);
        client.send(0, ConnectionOpen { virtual_host, ..Default::default() });
        client.expect_connection_error(530, &format!("vhost {virtual_host} not found"), ConnectionOpen::ID);
    }
}

#[apply(on_any_broker)]
fn tuning_beyond_the_offer_ends_the_connection(broker: &Broker) {
    let clients = [
        ConnectionTuneOk { channel_max: 2048, ..TUNING },
        ConnectionTuneOk { frame_max: 131_073, ..TUNING },
        ConnectionTuneOk { frame_max: 4095, ..TUNING },
    ]
    .map(|tuning| {
        let mut client = broker.socket();
        client.log_in(Table::default(), "PLAIN", GUEST);
        client.receive(0, ConnectionTune::ID);
        client.send(0, tuning);
        client
    });
    for mut client in clients {
        if let Some(reason) = client.frame() {
            assert!(matches!(reason.method(), Method::ConnectionClose(ConnectionClose { reply_code: 530, .. })));
        }
    }
}

#[apply(on_any_broker)]
fn an_unfinished_handshake_is_dropped_after_ten_seconds(broker: &Broker) {
    let began = Instant::now();
    let mut open = broker.raw();
    let (silent, mut stalled) = (broker.socket(), broker.socket());
    stalled.write(&PROTOCOL_HEADER);
    stalled.receive(0, ConnectionStart::ID);

    silent.remaining_bytes();
    assert!(began.elapsed() >= Duration::from_secs(9), "dropped after {:?}", began.elapsed());
    stalled.remaining_bytes();
    // Its heartbeats are off, so it was sent none and needed to send none.
    open.round_trip(1);
}

#[apply(on_any_broker)]
fn heartbeats_keep_a_connection_and_silence_ends_it(broker: &Broker) {
    let connect = || broker.socket().opened_with(Table::default(), ConnectionTuneOk { heartbeat: 1, ..TUNING });
    let (mut silent, mut lively) = (connect(), connect());
    let heartbeat = frame(FrameKind::Heartbeat, 0, &[]);

    let began = Instant::now();
    while began.elapsed() < Duration::from_millis(3500) {
        assert_eq!(lively.next_frame().kind, FrameKind::Heartbeat);
        lively.write(&heartbeat);
    }
    lively.round_trip(1);

    while let Some(received) = silent.frame() {
        assert_eq!(received.kind, FrameKind::Heartbeat, "a dead peer is sent no close");
        assert!(began.elapsed() < PATIENCE, "the silent peer is still connected");
    }
}

#[apply(on_any_broker)]
fn update_secret_and_access_request_are_answered(broker: &Broker) {
    let channel = broker.channel();
    channel.update_secret("guest");
    channel.round_trip();

    broker.raw().call(1, AccessRequest { realm: "/data", ..Default::default() }, AccessRequestOk { ticket: 1 });
}

#[apply(on_any_broker)]
fn publishes_just_before_a_close_are_enqueued(broker: &Broker) {
    let channel = broker.channel();
    let queues = channel.several_queues();
    let mut bytes: Vec<u8> =
        queues.iter().flat_map(|queue| message_frames(1, to_queue(queue), NO_PROPERTIES, b"last words")).collect();
    bytes.extend(method_frame(0, ConnectionClose { reply_code: 200, ..Default::default() }));

    let mut client = broker.raw();
    client.write(&bytes);
    client.expect(0, ConnectionCloseOk {});
    for queue in &queues {
        assert_eq!(channel.await_message(queue).body, "last words");
    }
}

#[apply(on_shardmq)]
fn a_malformed_login_is_not_quoted(broker: &Broker) {
    let mut client = broker.socket();
    client.write(&shardmq::amqp::PROTOCOL_HEADER);
    client.next_frame();
    let without_locale = b"\0\x0a\0\x0b\0\0\0\0\x05PLAIN\0\0\0\x09\0u\0secret";
    client.write(&raw::frame(shardmq::amqp::FrameKind::Method, 0, without_locale));
    assert_eq!(client.connection_error(), (501, reply_text(501, "a field runs past the end of its frame")));
}

#[apply(on_any_broker)]
fn after_close_ok_the_socket_is_the_clients_to_close(broker: &Broker) {
    use shardmq::amqp::method::{ConnectionClose, ConnectionCloseOk};

    let mut client = broker.raw();
    client.call(0, ConnectionClose { reply_code: 200, ..Default::default() }, ConnectionCloseOk {});
    // Writing to a socket that the broker has closed fails the second time.
    for _ in 0..3 {
        std::thread::sleep(std::time::Duration::from_millis(10));
        client.write(&raw::frame(shardmq::amqp::FrameKind::Heartbeat, 0, &[]));
    }
}
