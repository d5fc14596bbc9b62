//! The commands that manage a broker, run as a script would run them.

use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::client::{Client, password_of};
use crate::server::{SHARDS, Server, assert_says};

/// What a terminal would obey, and what a URL would.
const HOSTILE: &str = "a\x1b]0;x\x07\u{9b}2J\t\u{202e}/../%2F?b#c";

pub struct Run {
    pub code: i32,
    pub output: String,
    pub errors: String,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        let ended = command.output().unwrap();
        let [output, errors] = [ended.stdout, ended.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: ended.status.code().expect("no signal has ended it"), output, errors }
    }

    #[track_caller]
    pub fn text(self) -> String {
        assert_eq!(self.code, 0, "{}", self.errors);
        self.output
    }

    #[track_caller]
    pub fn fails(self, code: i32, saying: &str) {
        assert_eq!(self.code, code, "{}", self.errors);
        assert_says(&self.errors, saying);
    }
}

/// `words` are separated by spaces.
impl Server {
    pub fn remote(&self, words: &str) -> Command {
        let mut command = self.tool(words);
        command.env("SHARDMQ_URL", format!("http://{}", self.address("listening for HTTP")));
        command
    }

    pub fn run(&self, words: &str) -> Run {
        Run::of(&mut self.remote(words))
    }

    pub fn run_with_input(&self, words: &str, input: impl AsRef<[u8]>) -> Run {
        Run::of(self.remote(words).stdin(File::open(self.file("input", input)).unwrap()))
    }

    #[track_caller]
    pub fn run_all(&self, lines: &[&str]) {
        lines.iter().for_each(|words| assert_eq!(self.run(words).text(), "", "{words}"));
    }

    #[track_caller]
    pub fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{words} --json")).text()).unwrap()
    }

    /// One field of each item.
    #[track_caller]
    pub fn column(&self, words: &str, key: &str) -> Value {
        self.json(words).as_array().unwrap().iter().map(|item| item[key].clone()).collect()
    }
}

#[test]
fn published_messages_are_peeked_at_and_stay() {
    let server = Server::with(&[]);
    server.run_all(&["queues declare q", "exchanges declare e -t topic", "bindings add e q a.#"]);
    server.run_all(&["publish a.b first -e e -H n=1 -H zip=007 -H v=1.10 --priority 3 --message-id 12"]);
    server.run_with_input("publish q --lines", "two\r\n\nfour").text();
    server.run_with_input("publish q --transient", [0xff, 0, b'\n']).text();

    assert_eq!(server.column("peek q -n 9", "payload"), json!(["first", "two", "", "four", "/wAK"]));
    let headers = json!({ "n": 1, "zip": "007", "v": "1.10" });
    let properties = json!({ "delivery_mode": 2, "priority": 3, "message_id": "12", "headers": headers });
    assert_eq!(server.column("peek q", "properties"), json!([properties]));
    assert_says(&server.run("peek q --skip 1").text(), "  | two\n");
    assert_eq!(server.remote("peek q --skip 4 --raw").output().unwrap().stdout, [0xff, 0, b'\n']);
    server.run("peek q --skip 5 --raw").fails(5, "no ready messages");
    assert_eq!(server.connect("guest", "/").get("q").body(), b"first");

    server.run("bindings delete e q other").fails(5, "no binding");
    server.run_all(&["bindings delete e q a.#"]);
    server.run("publish a.b lost -e e").fails(5, "leads to no queue");
    server.run_all(&["exchanges delete e"]);
    server.run("publish a.b lost -e e").fails(5, "no exchange 'e'");
}

#[test]
fn peek_goes_on_past_a_page() {
    let server = Server::with(&[]);
    server.fill("q", 1200);
    let wanted: Vec<_> = (50..1150).map(|number| number.to_string()).collect();
    assert_eq!(server.column("peek q --skip 50 -n 1100", "payload"), json!(wanted));
}

#[test]
fn queues_are_listed_paused_and_emptied() {
    let server = Server::with(&[]);
    server.fill("big", 1000);
    server.run_all(&["queues declare a --arg x-max-length=5", "queues pause a"]);
    let table = server.run("queues list --sort ready").text();
    let words = |line: &str| line.split_whitespace().map(str::to_owned).collect::<Vec<_>>();
    let rows: Vec<_> = table.lines().map(words).map(|row| format!("{} {} {}", row[0], row[6], row[8])).collect();
    assert_eq!(rows, ["READY STATE NAME", "1,000 running big", "0 paused a"]);
    assert_eq!(server.column("queues list bi", "name"), json!(["big"]));
    server.run_all(&["queues resume a"]);
    assert_says(&server.run("queues show a").text(), "x-max-length=5");

    let look = server.json("top -n 1 --sort ready");
    assert_eq!((&look["status"]["ready"], &look["queues"][0]["name"]), (&json!(1000), &json!("big")));
    assert_eq!(look["shards"].as_array().unwrap().len(), SHARDS);

    server.run("queues purge big").fails(2, "holds 1,000 messages. To purge it, give --yes");
    server.run("queues delete big").fails(2, "--yes");
    server.run("vhosts delete /").fails(2, "--yes");
    server.run("queues delete big --if-empty").fails(1, "not empty");
    server.run_all(&["queues purge big --yes", "queues delete big --if-empty", "queues delete a -y"]);
    assert_eq!(server.json("queues"), json!([]));
}

#[test]
fn delayed_messages_are_counted_and_not_dropped_unasked() {
    let server = Server::with(&[]);
    server.run_all(&["exchanges declare later -t x-delayed-message --arg x-delayed-type=direct"]);
    server.run_all(&["publish key body -e later -H x-delay=3600000"]);
    assert_eq!(server.json("status")["delayed"], 1);
    assert_says(&server.run("exchanges").text(), "1        x-delayed-type=direct");
    server.run("exchanges delete later").fails(2, "holds 1 message.");
    server.run_all(&["exchanges delete later --yes"]);
}

#[test]
fn messages_are_moved_and_dead_letters_sent_back() {
    let server = Server::with(&[]);
    server.fill("q", 3);
    server.run_all(&["queues declare dead", "queues declare other"]);
    server.run_all(&["policies set p ^q$ max-length=2 dead-letter-exchange= dead-letter-routing-key=dead"]);
    server.run_all(&["publish q 3"]);
    crate::support::eventually(json!(["0", "1"]), || server.column("peek dead -n 9", "payload"));
    server.run_all(&["policies delete p"]);

    let id = server.json("peek dead --skip 1")[0]["id"].take();
    assert_eq!(server.json(&format!("queues retry dead --id {}", id.as_str().unwrap()))["moved"], 1);
    server.run(&format!("queues retry dead --id {}", id.as_str().unwrap())).fails(5, "not every id");
    assert_eq!(server.json("queues move q other -n 2")["moved"], 2);
    assert_eq!(server.column("peek other -n 9", "payload"), json!(["2", "3"]));
    assert_eq!(server.column("peek q -n 9", "payload"), json!(["1"]));
    server.run("queues retry other").fails(1, "2 of the messages stay");
}

#[test]
fn users_get_passwords_rights_and_limits() {
    let server = Server::with(&[]);
    server.file("password", format!("\u{feff}{}\r\n", password_of("ann")));
    server.run_all(&["vhosts add shop", "users add ann management --new-password-file password"]);
    server.run_all(&["permissions set ann ^ann .* .* -p shop", "vhosts limit shop max-queues 1"]);
    server.run("users add ann --no-password").fails(1, "exists");
    assert_eq!(server.json("users")[0], json!({ "name": "ann", "tags": ["management"] }));
    assert_eq!(server.column("permissions -p shop", "user"), json!(["ann", "guest"]));

    let as_ann = |words: &str| server.run(&format!("{words} -u ann --password-file password"));
    as_ann("queues declare bob -p shop").fails(4, "refused");
    as_ann("queues declare ann1 -p shop").text();
    as_ann("queues declare ann2 -p shop").fails(1, "limit");
    server.run_all(&["vhosts limit shop max-queues"]);
    as_ann("queues declare ann2 -p shop").text();
    as_ann("users").fails(4, "'ann' may not do that");
    assert_says(&as_ann("status").text(), "Queues          2");

    let mut client = server.connect("ann", "shop");
    let name = server.column("connections", "name")[0].take();
    Run::of(server.remote("connections close").arg(name.as_str().unwrap())).text();
    assert_says(&client.reply().err().unwrap(), "CONNECTION_FORCED");

    server.run_all(&["users set-tags ann administrator"]);
    server.run_with_input("users set-password ann --new-password-file /dev/stdin", "new\n").text();
    as_ann("users").fails(4, "refuses the login of 'ann'");
    Run::of(server.remote("users -u ann").env("SHARDMQ_PASSWORD", "new")).text();
    server.run("users -u ann").fails(2, "SHARDMQ_PASSWORD");
    server.run_all(&["permissions delete ann -p shop", "users delete ann", "vhosts delete shop -y"]);
    server.run("users set-tags ann").fails(5, "no user 'ann'");
    for words in ["users delete guest", "users set-tags guest monitoring"] {
        server.run(words).fails(1, "the last administrator");
    }
}

#[test]
fn definitions_go_from_one_broker_to_another() {
    let (source, target) = (Server::with(&[]), Server::with(&[]));
    source.run_all(&["vhosts add shop", "queues declare q -p shop", "policies set cap . max-length=9 --operator"]);
    let file = source.file("export.json", "");
    source.run_all(&["definitions export export.json"]);
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    target.run_with_input("definitions import -", std::fs::read(file).unwrap()).text();
    assert_eq!(target.json("definitions export"), source.json("definitions export"));

    let shovel = json!({ "parameters": [{ "vhost": "/", "component": "shovel", "name": "s", "value": {} }] });
    assert_says(&target.run_with_input("definitions import -", shovel.to_string()).text(), "Without effect");
    target.run_with_input("definitions import input", "{\n\"queues\": 3}").fails(1, "line 2");
    target.run_with_input("definitions import input", "").fails(1, "input: it is empty");
}

#[test]
fn no_name_reaches_the_terminal_or_another_route() {
    let server = Server::with(&[]);
    let everywhere = ["vhosts add #", "queues declare # -p # -a #=#", "publish # # -p # -H #=#", "queues declare .."];
    let readers = ["vhosts", "permissions", "queues", "queues show # -p #", "peek # -p #", "top -n 1", "peek #"];
    let run = |words: &str| Run::of(server.remote("").args(words.split(' ').map(|word| word.replace('#', HOSTILE))));
    everywhere.iter().for_each(|words| drop(run(words).text()));
    for words in readers.iter().flat_map(|words| [words.to_string(), format!("{words} --json")]) {
        let Run { output, errors, .. } = run(&words);
        let said = output + &errors;
        assert_says(&said, "a\\u001b]0;x\\u0007\\u009b2J\\t");
        assert!(said.chars().all(|character| matches!(character, '\n' | ' '..='~')), "{words}: {said:?}");
    }
    assert_eq!(server.column("queues", "name"), json!(["..", HOSTILE]));
}

#[test]
fn exit_codes_tell_failures_apart() {
    let mut server = Server::with(&["--disk-free-limit", "1000PiB"]);
    crate::support::eventually(6, || server.run("status").code);
    server.run("queues show q -p nowhere").fails(5, "virtual host 'nowhere'");
    server.run("queues --url amqp://guest:s3cret@localhost").fails(2, "looks like http://");
    Run::of(server.remote("queues purge -y").arg("")).fails(2, "<QUEUE>");
    server.run_with_input("publish q", vec![0; 16 << 20]).fails(1, "takes no more than");
    server.run_with_input("publish q -u nobody --password-file /dev/null", vec![0; 2 << 20]).fails(4, "login");

    let mut status = server.remote("status");
    server.stop();
    Run::of(&mut status).fails(3, "no answer from http://127.0.0.1");
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let server = Server::with(&[]);
    for words in ["status", "queues --json", "top", "definitions export", "completions zsh", "manual"] {
        let (_, writer) = std::io::pipe().unwrap();
        let run = Run::of(server.remote(words).stdout(Stdio::from(writer)));
        assert_eq!((run.code, &*run.errors), (141, ""), "{words}");
    }
}

#[test]
fn a_lost_password_is_reset_on_the_host() {
    let mut server = Server::with(&[]);
    server.run_all(&["users add root administrator --no-password"]);
    server.fill("q", 3);
    server.file("password", "found\n");
    server.file("shardmq.toml", "data-dir = 'data'");
    let reset = |server: &Server, words: &str| {
        Run::of(&mut server.tool(&format!("reset-password {words} --config shardmq.toml --new-password-file password")))
    };
    reset(&server, "root").fails(1, "in use");
    server.crash();
    reset(&server, "admin").fails(1, "'root'");
    reset(&server, "root --data-dir .").fails(1, "not a data folder");
    reset(&server, "root").text();
    reset(&server, "guest").text();

    server.restart();
    assert!(server.accepts("guest", "found") && !server.accepts("guest", "guest"));
    assert_eq!(server.column("queues -u root --password-file password", "messages"), json!([3]));
}

#[test]
fn the_docs_and_the_manual_have_every_command() {
    let server = Server::stopped();
    Run::of(&mut server.tool("manual man")).text();
    let pages = std::fs::read_dir(server.path("man")).unwrap().map(|page| page.unwrap().file_name());
    let docs = include_str!("../../docs/command-line.md").replace(' ', "-");
    let commands: Vec<_> = pages
        .filter_map(|page| Some(page.to_str()?.strip_prefix("shardmq-")?.strip_suffix(".1")?.to_owned()))
        .collect();
    assert!(commands.contains(&"queues-pause".to_owned()));
    let missing: Vec<_> = commands.iter().filter(|command| !docs.contains(&format!("`{command}"))).collect();
    assert!(missing.iter().all(|command| command.ends_with("-list")), "{missing:?}");
}
