//! The first administrator takes the place of guest.

use std::process::Command;

use serde_json::json;

use crate::client::{Client, password_of};
use crate::server::{Server, assert_says, refusal_to_start};

fn by_environment(server: &Server, password: &str) -> Command {
    let mut command = server.command();
    command.env("SHARDMQ_ADMIN_USER", "root").env("SHARDMQ_ADMIN_PASSWORD", password);
    command
}

#[test]
fn the_password_comes_from_the_environment_or_a_file() {
    let password = password_of("root");
    for source in ["environment", "password", "config"] {
        let mut server = Server::stopped();
        server.file("password", format!("{password}\r\n"));
        server.file("config", format!("admin-user = 'root'\nadmin-password = {password:?}"));
        let mut command = if source == "environment" { by_environment(&server, &password) } else { server.command() };
        server.start(command.args(match source {
            "password" => &["--admin-user", "root", "--admin-password-file", "password"][..],
            "config" => &["--config", "config"],
            _ => &[],
        }));
        for _ in ["with the options", "without them"] {
            assert_eq!(server.connect("root", "/").declare("q"), Ok(()), "{source}");
            assert!(!server.accepts("guest", "guest"), "{source}");
            server.restart();
        }
    }
}

#[test]
fn the_options_never_change_an_administrator_who_exists() {
    let mut server = Server::with(&[]);
    server.put("users/root", json!({ "password": "chosen", "tags": "administrator" }));
    server.start(&mut by_environment(&server, "initial"));
    assert!(server.accepts("root", "chosen"));
    assert!(!server.accepts("guest", "guest"));
}

#[test]
fn a_definitions_file_does_not_bring_guest_back() {
    let mut server = Server::stopped();
    let users = json!({ "users": [{ "name": "guest", "password": "guest", "tags": ["administrator"] }] });
    let file = server.file("definitions.json", users.to_string());
    for _ in ["the first start", "the next"] {
        server.start(by_environment(&server, "initial").arg("--definitions").arg(&file));
        assert!(server.accepts("root", "initial"));
        assert!(!server.accepts("guest", "guest"));
    }
}

#[test]
fn a_password_is_refused_as_a_flag_and_not_repeated() {
    let server = Server::stopped();
    let said = refusal_to_start(server.command().args(["--admin-user", "root", "--admin-password", "s3cret"]));
    assert_says(&said, "Use SHARDMQ_ADMIN_PASSWORD");
    let help = by_environment(&server, "s3cret").arg("--help").output().unwrap().stdout;
    assert!(!(said + &String::from_utf8(help).unwrap()).contains("s3cret"));
}

#[test]
fn half_an_administrator_is_refused() {
    let server = Server::stopped();
    let incomplete = "needs a name and one password";
    assert_says(&refusal_to_start(server.command().args(["--admin-user", "root"])), incomplete);
    assert_says(&refusal_to_start(server.command().env("SHARDMQ_ADMIN_PASSWORD", "alone")), incomplete);
    assert_says(&refusal_to_start(&mut by_environment(&server, "")), incomplete);
    let mut command = by_environment(&server, "password");
    assert_says(&refusal_to_start(command.args(["--admin-user", "guest"])), "can't be called guest");
}
