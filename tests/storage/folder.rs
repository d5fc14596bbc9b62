//! Where the data folder is, who may read it, and which folders are refused.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::files::{assert_check_fails_saying, assert_start_fails_saying, edit, find, snapshot};
use crate::support::process::{self, BINARY, Process};
use crate::support::*;

fn stop_with_a_message(broker: &mut Broker) -> String {
    let channel = broker.channel();
    let queue = channel.durable_queue("work", table! {});
    channel.send_with(&queue, "the message", persistent());
    broker.stop();
    queue
}

fn assert_refused_untouched(broker: &mut Broker, queue: &str, file: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let original = fs::read(file).unwrap();
    edit(file, change);
    let before = snapshot(broker.data_dir());
    assert_start_fails_saying(broker, "newer format 2");
    assert_check_fails_saying(broker.data_dir(), "newer format 2");
    assert!(snapshot(broker.data_dir()) == before);

    fs::write(file, original).unwrap();
    broker.start(2, &[]);
    assert_eq!(broker.channel().drain(queue), ["the message"]);
}

#[apply(on_shardmq)]
fn a_folder_of_a_newer_format_is_refused_untouched(broker: &mut Broker) {
    let (queue, file) = (stop_with_a_message(broker), broker.data_dir().join("FORMAT"));
    assert_refused_untouched(broker, &queue, &file, |text| *text = b"shardmq data format 2\n".to_vec());
}

#[apply(on_shardmq)]
fn a_file_of_a_newer_format_is_refused_untouched(broker: &mut Broker) {
    let queue = stop_with_a_message(broker);
    let (file, _) = find(broker.data_dir(), "segment", "the message");
    assert_refused_untouched(broker, &queue, &file, |bytes| {
        bytes[8] = 2;
        let checksum = crc32fast::hash(&bytes[..12]);
        bytes[12..16].copy_from_slice(&checksum.to_le_bytes());
    });
}

#[apply(on_shardmq)]
fn a_folder_in_use_is_refused_to_a_broker_and_to_check(broker: &Broker) {
    assert_start_fails_saying(broker, "in use by another shardmq");
    assert_check_fails_saying(broker.data_dir(), "in use by another shardmq");
}

#[apply(on_shardmq)]
fn a_copy_of_a_stopped_folder_is_a_backup(broker: &mut Broker) {
    let queue = stop_with_a_message(broker);
    let backup = snapshot(broker.data_dir());
    broker.start(2, &[]);
    broker.channel().delete_queue(&queue);
    broker.stop();

    snapshot(broker.data_dir()).keys().for_each(|path| fs::remove_file(path).unwrap());
    backup.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
    broker.start(3, &[]);
    assert_eq!(broker.channel().drain(&queue), ["the message"]);
}

#[test]
fn the_default_folder_is_the_platforms_and_private_and_announced() {
    for (variable, below) in [("HOME", ".local/share/shardmq"), ("XDG_DATA_HOME", "shardmq")] {
        let root = TempDir::new().unwrap();
        let mut command = process::command(BINARY);
        command.args(["--http-listen", "off", "--metrics-listen", "off"]);
        command.args(["--listen", "127.0.0.1:0", "--log-format", "json", "--shards", "1"]);
        let mut process = Process::spawn(command.env("HOME", root.path()).env(variable, root.path()));
        let [address] = process.listeners();
        let mut raw = Raw::connect(address).opened();
        raw.send(1, shardmq::amqp::method::QueueDeclare { queue: "work", durable: true, ..Default::default() });
        raw.next_frame();
        raw.write(&raw::message_frames(1, raw::to_queue("work"), &[0x10, 0, 2], b"persistent"));
        raw.hang_up();
        process.signal(Signal::TERM);
        assert!(process.exit_status().success());

        let folder = root.path().join(below);
        assert!(process.events().iter().any(|event| event["fields"]["data_dir"] == folder.to_str().unwrap()));
        let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
        assert_eq!(mode(&folder), 0o700);
        find(&folder, "segment", "persistent");
        snapshot(&folder).keys().for_each(|file| assert_eq!(mode(file), 0o600, "{file:?}"));
    }
}
