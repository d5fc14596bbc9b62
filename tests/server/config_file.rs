//! The configuration file: its place below flags and the environment, and what it says of mistakes.

use std::process::Command;

use crate::server::{Server, assert_says, refusal_to_start};

fn configured(server: &Server, text: &str) -> Command {
    let mut command = server.bare_command();
    command.env("SHARDMQ_CONFIG", server.file("shardmq.toml", text));
    command
}

#[test]
fn a_flag_wins_over_the_environment_and_that_over_the_file() {
    let mut server = Server::stopped();
    let mut command = configured(&server, "listen = '127.0.0.1:0'\nshards = 1\nmemory-limit = '64 MiB'");
    let mut started = |command: &mut Command| {
        server.start(command);
        let fields = server.await_event("started");
        ["shards", "memory_limit"].map(|name| fields[name].as_u64().unwrap())
    };
    assert_eq!(started(&mut command), [1, 64 << 20]);
    assert_eq!(started(command.env("SHARDMQ_SHARDS", "2")), [2, 64 << 20]);
    assert_eq!(started(command.args(["--shards", "3"])), [3, 64 << 20]);
}

#[test]
fn a_list_is_an_array_or_has_commas_and_a_flag_replaces_it() {
    let mut server = Server::stopped();
    for list in ["['127.0.0.1:0', '127.0.0.1:0']", "'127.0.0.1:0, 127.0.0.1:0'"] {
        let mut command = configured(&server, &format!("\u{feff}shards = 1\r\nlisten = {list}\r\n"));
        let mut listeners = |command: &mut Command| {
            server.start(command);
            server.stop().matches("\"listening\"").count()
        };
        assert_eq!(listeners(&mut command), 2);
        assert_eq!(listeners(command.args(["--listen", "127.0.0.1:0"])), 1);
    }
}

#[test]
fn a_mistake_is_named_and_no_password_shown() {
    let server = Server::stopped();
    for (text, complaint) in [
        ("shard = 2", "unknown key \"shard\""),
        ("[tls]\ncert = 'cert.pem'", "unknown key \"tls\""),
        ("config = 'other.toml'", "unknown key \"config\""),
        ("help = true", "unknown key \"help\""),
        ("shards = 0", "invalid value '0' for \"shards\": 0 is not in 1..=256"),
        ("shards = 1.5", "\"shards\" takes no float"),
        ("shards = [1, 2]", "\"shards\" takes no array"),
        ("memory_limit = 'much'", "invalid value 'much' for \"memory_limit\""),
        ("listen = ['127.0.0.1:0', '127.0.0.1']", "invalid value '127.0.0.1' for \"listen\""),
        ("listen = []", "\"listen\" is empty"),
        ("log-format = 'xml'", "invalid value 'xml' for \"log-format\" [possible values: text, json]"),
        ("tls-require-client-cert = 'maybe'", "invalid value 'maybe' for \"tls-require-client-cert\""),
        ("max-queues = 1\nmax_queues = 2", "\"max_queues\" is given twice"),
        ("admin-password = 0x5ec", "\"admin-password\" takes no integer"),
        ("\nadmin-password = s3cret", "line 2"),
        ("admin-password = \"s3cret", "line 1"),
    ] {
        let said = refusal_to_start(configured(&server, text).args(["--listen", "127.0.0.1:0"]));
        assert_says(&said, "shardmq.toml");
        assert_says(&said, complaint);
        assert!(!said.contains("s3cret"), "{said}");
    }
    assert_says(&refusal_to_start(server.command().args(["--config", "missing.toml"])), "cannot read missing.toml");
}

#[test]
fn check_finds_the_data_folder_in_the_file() {
    let mut server = Server::with(&[]);
    server.stop();
    let file = server.file("shardmq.toml", "data-dir = 'data'");
    let mut check = crate::support::process::command(crate::support::process::BINARY);
    let output =
        check.current_dir(file.parent().unwrap()).args(["check", "--config", "shardmq.toml"]).output().unwrap();
    assert_says(&String::from_utf8_lossy(&output.stdout), "no damage");
}

#[test]
fn the_docs_list_every_option() {
    let help = String::from_utf8(Server::stopped().command().arg("--help").output().unwrap().stdout).unwrap();
    let flags = help.lines().filter_map(|line| line.split_whitespace().next()).filter(|word| word.starts_with("--"));
    for flag in flags {
        assert_says(include_str!("../../docs/configuration.md"), &format!("| `{flag}"));
    }
}
