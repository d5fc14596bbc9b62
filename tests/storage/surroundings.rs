//! What the system around the broker may do to its files, as the manual pages describe it.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::symlink;
use std::process::Stdio;

use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, prlimit};
use tempfile::TempDir;

use crate::files::with_extension;
use crate::support::*;
use crate::traffic::{Publisher, Reply, drain, list};

#[apply(on_shardmq)]
fn a_log_that_is_a_link_to_another_disk_is_read_to_its_end(broker: &mut Broker) {
    let queue = broker.channel().durable_queue("work", table! {});
    Publisher::new(broker, true).send_all(&[&queue], 10);
    broker.kill();
    let elsewhere = TempDir::new().unwrap();
    for log in with_extension(broker.data_dir(), "log") {
        let moved = elsewhere.path().join(log.file_name().unwrap());
        fs::copy(&log, &moved).and_then(|_| fs::remove_file(&log)).and_then(|()| symlink(moved, log)).unwrap();
    }
    broker.start(2, &[]);
    assert_eq!(drain(broker, &queue), list(0..10));
    broker.stop();
    with_extension(broker.data_dir(), "log").into_iter().for_each(|log| fs::remove_file(log).unwrap());
    broker.start(2, &[]);
}

#[apply(on_shardmq)]
fn a_limit_on_the_size_of_files_is_a_full_disk(broker: &mut Broker) {
    let queue = broker.channel().durable_queue("work", table! {});
    let mut publisher = Publisher::new(broker, true);
    publisher.send_all(&[&queue], 10);
    let (pid, usual) = (Pid::from_raw(broker.process().id() as i32), getrlimit(Resource::Fsize));
    prlimit(pid, Resource::Fsize, Rlimit { current: Some(0), ..usual }).unwrap();
    while publisher.send_while_confirmed(&queue) != Reply::Blocked {}
    prlimit(pid, Resource::Fsize, usual).unwrap();
    while publisher.reply() != Reply::Unblocked {}
    assert!(drain(broker, &queue).starts_with(&list(0..10)));
}

#[apply(on_shardmq)]
fn a_log_line_that_cannot_be_written_is_dropped(broker: &mut Broker) {
    broker.stop();
    let mut child = broker.command(1).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("listening")));
    drop(lines);
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    assert!(child.wait().unwrap().success());
    broker.start(1, &[]);
}
