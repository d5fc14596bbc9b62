//! AMQP over TLS, with certificates that each test makes for itself.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustix::process::Signal;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned, SupportedProtocolVersion};
use shardmq::amqp::PROTOCOL_HEADER;
use shardmq::amqp::method::*;
use shardmq::limits::{HANDSHAKE_TIMEOUT_MS, MIB};

use crate::client::{Client, refused};
use crate::server::{EVERYTHING, SHARDS, Server, assert_says, refusal_to_start};
use crate::support::raw::to_queue;
use crate::support::{PATIENCE, Raw, eventually};

type Secured = Raw<StreamOwned<ClientConnection, TcpStream>>;
type Identity = (rcgen::Certificate, KeyPair);

const TLS_FLAGS: [&str; 3] = ["--tls-listen=127.0.0.1:0", "--tls-cert=cert.pem", "--tls-key=key.pem"];

struct Authority(CertifiedIssuer<'static, KeyPair>);

fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new(["localhost".to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

impl Authority {
    fn new(name: &str) -> Self {
        let mut params = named(name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    fn issue(&self, name: &str) -> Identity {
        let key = KeyPair::generate().unwrap();
        (named(name).signed_by(&key, &self.0).unwrap(), key)
    }

    fn equip(&self, server: &Server) {
        let (certificate, key) = self.issue("broker");
        server.file("cert.pem", certificate.pem());
        server.file("key.pem", key.serialize_pem());
        server.file("ca.pem", self.0.pem());
    }

    fn server(&self, flags: &[&str]) -> Server {
        let mut server = Server::stopped();
        self.equip(&server);
        server.start(server.command().args(TLS_FLAGS).args(flags));
        server
    }

    /// A client that trusts this authority.
    fn client(&self, version: &'static SupportedProtocolVersion, identity: Option<&Identity>) -> ClientConnection {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        #[expect(deprecated, reason = "it is the provider that the broker is built with")]
        let config = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = config.with_protocol_versions(&[version]).unwrap().with_root_certificates(roots);
        let config = match identity {
            None => config.with_no_client_auth(),
            Some((certificate, key)) => {
                let key = key.serialize_der().try_into().unwrap();
                config.with_client_auth_cert(vec![certificate.der().clone()], key).unwrap()
            }
        };
        ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap()
    }

    fn guest(&self, server: &Server) -> Secured {
        socket(server, self.client(&TLS13, None)).opened()
    }
}

fn socket(server: &Server, client: ClientConnection) -> Secured {
    Raw::connect_through(server.address("listening for TLS"), |socket| StreamOwned::new(client, socket))
}

/// Whether the broker gets as far as speaking AMQP, or else what TLS says.
fn greeting(server: &Server, client: ClientConnection) -> Result<(), String> {
    let mut stream = StreamOwned::new(client, TcpStream::connect(server.address("listening for TLS")).unwrap());
    stream.sock.set_read_timeout(Some(PATIENCE)).unwrap();
    let sent = stream.write_all(&PROTOCOL_HEADER);
    sent.and_then(|()| stream.read_exact(&mut [0])).map_err(|error| error.to_string())
}

fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}

#[test]
fn messages_of_any_size_pass_between_tls_and_plain_clients() {
    let authority = Authority::new("ours");
    let server = authority.server(&[]);
    let mut plain = server.connect("guest", "/");
    plain.declare("q").unwrap();
    for version in [&TLS12, &TLS13] {
        let mut secured = socket(&server, authority.client(version, None)).opened();
        for body in [0, 1, 16_383, 16_384, 16_385, 300_000, 3 * MIB].map(noise) {
            secured.publish(to_queue("q"), &body);
            eventually(Ok((1, 0)), || plain.counts("q"));
            assert!(plain.get("q").body() == body);
            plain.publish(to_queue("q"), &body);
            eventually(Ok((1, 0)), || secured.counts("q"));
            assert!(secured.get("q").body() == body);
        }
        secured.ask(0, ConnectionClose::default()).unwrap();
        // Without TLS's own goodbye this read would fail.
        assert_eq!(secured.remaining_bytes(), b"");
    }
}

#[test]
fn a_slow_reader_gets_everything_in_order() {
    let authority = Authority::new("ours");
    let server = authority.server(&[]);
    let (mut reader, mut writer) = (authority.guest(&server), authority.guest(&server));
    reader.declare("q").unwrap();
    reader.ask(1, BasicConsume { queue: "q", no_ack: true, ..Default::default() }).unwrap();
    // Until the socket and the broker's buffers are full, and messages stay in the queue.
    let (noise, mut sent) = (noise(MIB), 0);
    let body = |number: usize| &noise[..[100, 70_000, MIB][number % 3] - number % 100];
    while writer.counts("q").unwrap().0 < 10 {
        writer.publish(to_queue("q"), body(sent));
        sent += 1;
    }
    for number in 0..sent {
        reader.receive(1, BasicDeliver::ID);
        assert!(reader.content().body() == body(number), "message {number}");
    }
    assert_eq!(reader.sync(), Ok(()));
}

#[test]
fn an_optional_certificate_must_be_ours_if_it_is_shown() {
    let (authority, stranger) = (Authority::new("ours"), Authority::new("theirs").issue("ann"));
    let server = authority.server(&["--tls-client-ca=ca.pem"]);
    assert_eq!(greeting(&server, authority.client(&TLS13, None)), Ok(()));
    assert_eq!(greeting(&server, authority.client(&TLS13, Some(&authority.issue("ann")))), Ok(()));
    assert_says(&greeting(&server, authority.client(&TLS13, Some(&stranger))).unwrap_err(), "UnknownCA");
}

#[test]
fn a_certificate_can_be_required() {
    let authority = Authority::new("ours");
    let server = authority.server(&["--tls-client-ca=ca.pem", "--tls-require-client-cert"]);
    for version in [&TLS12, &TLS13] {
        assert_eq!(greeting(&server, authority.client(version, Some(&authority.issue("ann")))), Ok(()));
        assert_says(&greeting(&server, authority.client(version, None)).unwrap_err(), "CertificateRequired");
    }
}

#[test]
fn external_logs_in_as_the_certificates_common_name() {
    let authority = Authority::new("ours");
    let server = authority.server(&["--tls-client-ca=ca.pem"]);
    server.add_user("ann", "/", ["", "", ""]);
    server.add_user("bob", "/", EVERYTHING);
    let external = |version, name: Option<&str>| {
        let mut raw = socket(&server, authority.client(version, name.map(|name| authority.issue(name)).as_ref()));
        raw.offer("EXTERNAL", "bob");
        raw
    };
    for version in [&TLS12, &TLS13] {
        let mut ann = external(version, Some("ann"));
        ann.open("/").unwrap();
        ann.open_channel(1);
        assert_eq!(ann.declare("q"), refused(403, "configure access to queue 'q' in vhost '/' refused for user 'ann'"));
    }
    assert!(!external(&TLS13, Some("nobody")).is_accepted());
    assert!(!external(&TLS13, None).is_accepted());
    assert!(!socket(&server, authority.client(&TLS13, Some(&authority.issue("ann")))).tries("ann", "wrong"));
}

#[test]
fn sighup_reloads_the_files_unless_they_are_bad() {
    let (old, new) = (Authority::new("old"), Authority::new("new"));
    let server = old.server(&[]);
    let mut from_before = old.guest(&server);
    let on_each_shard =
        |authority: &Authority| [(); SHARDS].map(|()| greeting(&server, authority.client(&TLS13, None)).is_ok());

    server.file("cert.pem", new.issue("broker").0.pem());
    server.process().signal(Signal::HUP);
    assert_says(server.await_event("keeping the old TLS certificates")["error"].as_str().unwrap(), "cert.pem");
    assert_eq!(on_each_shard(&old), [true; SHARDS]);

    new.equip(&server);
    server.process().signal(Signal::HUP);
    server.await_event("reloaded the TLS certificates");
    assert_eq!((on_each_shard(&old), on_each_shard(&new)), ([false; SHARDS], [true; SHARDS]));
    assert_eq!(from_before.sync(), Ok(()));
}

#[test]
fn plain_text_on_the_tls_port_gets_an_alert_and_a_line_in_the_log() {
    const ALERT: u8 = 21;
    let authority = Authority::new("ours");
    let server = authority.server(&[]);
    let mut plain = Raw::connect(server.address("listening for TLS"));
    plain.write(&PROTOCOL_HEADER);
    assert_eq!(plain.remaining_bytes().first(), Some(&ALERT));
    assert_says(server.await_event("closing a connection whose TLS has failed")["peer"].as_str().unwrap(), "127.0.0.1");
    assert_eq!(authority.guest(&server).sync(), Ok(()));
}

#[test]
fn the_goodbye_of_tls_ends_a_connection_whose_socket_stays_open() {
    let authority = Authority::new("ours");
    let server = authority.server(&[]);
    for version in [&TLS12, &TLS13] {
        let mut client = authority.client(version, None);
        let mut socket = TcpStream::connect(server.address("listening for TLS")).unwrap();
        // Less than the time that a handshake may take.
        socket.set_read_timeout(Some(Duration::from_millis(HANDSHAKE_TIMEOUT_MS / 2))).unwrap();
        client.complete_io(&mut socket).unwrap();
        client.send_close_notify();
        client.write_tls(&mut socket).unwrap();
        assert_eq!(StreamOwned::new(client, socket).read(&mut [0]).unwrap(), 0);
    }
}

#[test]
fn a_client_that_stalls_in_the_handshake_does_not_hold_up_a_stop() {
    let authority = Authority::new("ours");
    let mut server = authority.server(&[]);
    let mut hello = Vec::new();
    authority.client(&TLS13, None).write_tls(&mut hello).unwrap();
    let _stalled = [0, hello.len() / 2, hello.len()].map(|length| {
        let mut raw = Raw::connect(server.address("listening for TLS"));
        raw.write(&hello[..length]);
        raw
    });
    assert_eq!(authority.guest(&server).sync(), Ok(()));
    assert_says(&server.stop(), "\"stopped\"");
}

#[test]
fn unusable_files_are_named_at_the_start() {
    let (authority, server) = (Authority::new("ours"), Server::stopped());
    let other_key = authority.issue("other").1.serialize_pem();
    for (file, content) in [("cert.pem", ""), ("key.pem", "junk"), ("key.pem", &other_key), ("ca.pem", &other_key)] {
        authority.equip(&server);
        server.file(file, content);
        assert_says(&refusal_to_start(server.command().args(TLS_FLAGS).arg("--tls-client-ca=ca.pem")), file);
    }
    assert_says(&refusal_to_start(server.command().args(&TLS_FLAGS[..2])), "--tls-key");
    assert_says(
        &refusal_to_start(server.command().args(TLS_FLAGS).arg("--tls-require-client-cert")),
        "--tls-client-ca",
    );
}

#[test]
fn the_command_line_checks_the_broker_and_shows_its_own_certificate() {
    let authority = Authority::new("ours");
    let server =
        authority.server(&["--https-listen=127.0.0.1:0", "--tls-client-ca=ca.pem", "--tls-require-client-cert"]);
    let (certificate, key) = authority.issue("operator");
    server.file("identity.pem", key.serialize_pem() + &certificate.pem());
    server.file("other.pem", Authority::new("theirs").0.pem());
    let port = server.address("listening for HTTPS").port();
    let status = |flags: &str| server.run(&format!("status --url https://localhost:{port} {flags}"));
    assert_says(&status("--ca-file ca.pem --identity-file identity.pem").text(), "https 127.0.0.1");
    status("--ca-file other.pem --identity-file identity.pem").fails(3, "UnknownIssuer");
    status("--ca-file ca.pem").fails(3, "no answer");
    status("--ca-file key.pem").fails(1, "key.pem: it holds no certificate");
}
