//! What `docs/deployment.md` promises, and the files in `deploy/`.

use std::os::unix::net::UnixDatagram;
use std::process::Command;

use serde_json::json;

use crate::command_line::Run;
use crate::server::{Server, assert_says};
use crate::support::PATIENCE;

#[test]
fn systemd_hears_when_the_broker_is_ready_and_when_it_stops() {
    let mut server = Server::stopped();
    let manager = UnixDatagram::bind(server.path("notify")).unwrap();
    manager.set_read_timeout(Some(PATIENCE)).unwrap();
    let hear = || {
        let mut news = [0; 64];
        let length = manager.recv(&mut news).unwrap();
        String::from_utf8_lossy(&news[..length]).into_owned()
    };
    server.start(server.command().env("NOTIFY_SOCKET", server.path("notify")));
    assert_eq!(hear(), "READY=1\n");
    server.connect("guest", "/");
    server.stop();
    assert_eq!(hear(), "STOPPING=1\n");
}

#[test]
fn a_backup_restores_messages_and_definitions_on_another_machine() {
    let (mut old, mut new) = (Server::with(&[]), Server::stopped());
    old.add_user("ann", "/", crate::server::EVERYTHING);
    old.fill("q", 300);
    old.run_all(&["policies set p ^q max-length=1000"]);
    let (definitions, messages) = (old.json("definitions export"), old.column("peek q -n 1000", "payload"));
    old.stop();

    let tar = |server: &Server, action: &str| {
        Run::of(
            Command::new("tar").arg("-C").arg(server.path("")).arg(action).arg(old.path("backup.tar.gz")).arg("data"),
        )
    };
    tar(&old, "-czf").text();
    tar(&new, "-xzf").text();
    assert_says(&Run::of(&mut new.tool("check --data-dir data")).text(), "300 messages are intact; no damage");

    new.start(new.bare_command().args(["--listen", "127.0.0.1:0", "--shards", "2"]));
    assert_eq!((new.json("definitions export"), new.column("peek q -n 1000", "payload")), (definitions, messages));
    assert_eq!(new.connect("ann", "/").get("q").body(), b"0");
}

#[test]
fn the_packaged_configuration_holds_only_real_options() {
    let server = Server::stopped();
    let is_remark = |line: &&str| line.starts_with("# ");
    let lines = include_str!("../../deploy/shardmq.toml").lines().filter(|line| !is_remark(line));
    server.file("all.toml", lines.map(|line| line.trim_start_matches('#')).collect::<Vec<_>>().join("\n"));
    Run::of(&mut server.tool("check --config all.toml --data-dir .")).fails(1, "is not a data folder");
}

#[test]
fn a_broker_without_http_is_set_up_all_the_same() {
    let mut server = Server::stopped();
    server.file("definitions.json", json!({ "queues": [{ "vhost": "/", "name": "q", "durable": true }] }).to_string());
    let mut command =
        server.tool("--data-dir data --log-format json --listen 127.0.0.1:0 --definitions definitions.json");
    server.start(&mut command);
    server.fill("q", 1);
    assert_eq!(server.connect("guest", "/").get("q").body(), b"0");
}

/// By the calls' names alone. Some exist only on this architecture, and seccompiler refuses those elsewhere.
#[cfg(target_arch = "x86_64")]
#[test]
fn the_broker_and_its_commands_work_under_the_seccomp_profile() {
    let profile: serde_json::Value = serde_json::from_str(include_str!("../../deploy/seccomp.json")).unwrap();
    let names = profile["syscalls"].as_array().unwrap().iter().flat_map(|group| group["names"].as_array().unwrap());
    let names: std::collections::HashSet<_> = names.collect();
    let rules: Vec<_> = names.iter().map(|name| json!({ "syscall": name })).collect();
    let refusal = json!({ "errno": profile["defaultErrnoRet"] });
    let filters = json!({ "all": { "mismatch_action": refusal, "match_action": "allow", "filter": rules } });
    let programs = seccompiler::compile_from_json(filters.to_string().as_bytes(), seccompiler::TargetArch::x86_64);

    let mut server = Server::stopped();
    let confined = || {
        seccompiler::apply_filter(&programs.unwrap()["all"]).unwrap();
        server.restart();
        server.fill("q", 100);
        server.run_with_input("users add ann --new-password-file /dev/stdin", "secret").text();
        server.restart();
        assert_eq!(server.json("status")["ready"], 100);
        assert!(server.accepts("ann", "secret"));
        server.run_all(&["queues delete q --yes"]);
        let log = server.stop();
        assert!(!log.contains("not implemented") && !log.contains("ERROR"), "{log}");
    };
    // What a thread starts inherits its filter, so this is one that no other test runs on.
    std::thread::scope(|scope| scope.spawn(confined).join().unwrap());
}
