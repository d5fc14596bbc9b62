//! A disk that is low, and one that really fills: a small tmpfs in a mount namespace of the test's
//! own. Where the system allows no such namespace, those tests pass without running.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::support::*;
use crate::traffic::{Publisher, Reply, drain, list};

struct SmallDisk {
    /// Keeps the namespace alive until its input ends.
    holder: Child,
    mount_point: TempDir,
}

impl SmallDisk {
    /// Moves the broker to a new, small file system.
    fn under(broker: &mut Broker, flags: &[&str]) -> Option<Self> {
        Self::of_size("40m", broker, flags)
    }

    fn of_size(size: &str, broker: &mut Broker, flags: &[&str]) -> Option<Self> {
        let mount_point = TempDir::new().unwrap();
        let script = &format!("mount -t tmpfs -o size={size} tmpfs \"$0\" && echo && cat");
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(mount_point.path());
        let holder = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("util-linux is installed");
        let mut disk = Self { holder, mount_point };
        if disk.holder.stdout.take().unwrap().read_exact(&mut [0]).is_err() {
            eprintln!("skipped, because this user may not mount a tmpfs");
            return None;
        }
        broker.stop();
        fs::remove_dir_all(broker.data_dir()).unwrap();
        symlink(disk.path(), broker.data_dir()).unwrap();
        broker.start(broker.shards(), flags);
        Some(disk)
    }

    fn path(&self) -> PathBuf {
        format!("/proc/{}/root{}", self.holder.id(), self.mount_point.path().display()).into()
    }

    /// As another program would.
    fn fill(&self) {
        let error = io::copy(&mut io::repeat(1), &mut File::create(self.path().join("other")).unwrap()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::StorageFull);
    }

    fn free(&self) {
        fs::remove_file(self.path().join("other")).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        self.holder.wait().unwrap();
    }
}

/// The broker has to stop while its disk is still there.
fn leave(broker: &mut Broker, disk: SmallDisk) {
    broker.stop();
    drop(disk);
    fs::remove_file(broker.data_dir()).unwrap();
    broker.start(1, &[]);
}

#[track_caller]
fn assert_has_the_confirmed(found: &[usize], publisher: &Publisher) {
    assert!(found.is_sorted() && publisher.confirmed.iter().all(|number| found.contains(number)), "only {found:?}");
}

#[apply(on_shardmq)]
fn below_the_free_limit_publishers_are_blocked_and_consumers_go_on(broker: &mut Broker) {
    let queue = broker.channel().durable_queue("work", table! {});
    Publisher::new(broker, true).send_all(&[&queue], 10);
    broker.restart_with(&["--disk-free-limit", "1000PiB"]);
    let mut publisher = Publisher::new(broker, true);
    publisher.send(&queue);
    assert_eq!(publisher.reply(), Reply::Blocked);
    assert_eq!(drain(broker, &queue), list(0..10));
}

#[apply(on_shardmq)]
fn a_backlog_that_fills_the_disk_blocks_its_publisher_until_it_is_consumed(broker: &mut Broker) {
    let Some(disk) = SmallDisk::under(broker, &[]) else { return };
    let queue = broker.channel().durable_queue("work", table! {});
    let mut publisher = Publisher::new(broker, true);
    assert_eq!(publisher.send_while_confirmed(&queue), Reply::Blocked);
    assert_has_the_confirmed(&drain(broker, &queue), &publisher);
    assert_eq!([publisher.reply(), publisher.reply()], [Reply::Unblocked, Reply::Confirmed]);
    leave(broker, disk);
}

#[apply(on_shardmq)]
fn room_is_kept_for_recovery(broker: &mut Broker) {
    let Some(disk) = SmallDisk::under(broker, &[]) else { return };
    let queue = broker.channel().durable_queue("work", table! {});
    let mut publisher = Publisher::new(broker, true);
    assert_eq!(publisher.send_while_confirmed(&queue), Reply::Blocked);
    broker.crash_and_restart();
    assert_has_the_confirmed(&drain(broker, &queue), &publisher);
    broker.restart();
    assert!(broker.channel().ready(&queue) == 0);
    leave(broker, disk);
}

#[apply(on_shardmq)]
fn consumers_go_on_and_publishers_resume_when_another_program_fills_the_disk(broker: &mut Broker) {
    let Some(disk) = SmallDisk::under(broker, &[]) else { return };
    let queue = broker.channel().durable_queue("work", table! {});
    let mut publisher = Publisher::new(broker, true);
    publisher.send_all(&[&queue], 300);
    disk.fill();
    while publisher.send_while_confirmed(&queue) != Reply::Blocked {}
    assert_has_the_confirmed(&drain(broker, &queue), &publisher);

    disk.free();
    assert_eq!(publisher.reply(), Reply::Unblocked);
    await_a_confirm(&mut publisher, &queue);
    broker.restart();
    let found = drain(broker, &queue);
    assert!(found.iter().all(|&number| number >= 300) && found.contains(publisher.confirmed.last().unwrap()));
    leave(broker, disk);
}

#[apply(on_shardmq)]
fn a_file_system_that_reports_no_size_is_not_full(broker: &mut Broker) {
    let Some(disk) = SmallDisk::of_size("0", broker, &[]) else { return };
    let queue = broker.channel().durable_queue("work", table! {});
    Publisher::new(broker, true).send_all(&[&queue], 10);
    leave(broker, disk);
}

/// Without a free limit the broker's own writes fail.
#[apply(on_shardmq)]
fn a_failed_write_is_never_confirmed(broker: &mut Broker) {
    let Some(disk) = SmallDisk::under(broker, &["--disk-free-limit", "0"]) else { return };
    let queue = broker.channel().durable_queue("work", table! {});
    let mut publisher = Publisher::new(broker, true);
    publisher.send_all(&[&queue], 10);
    disk.fill();
    assert_ne!(publisher.send_while_confirmed(&queue), Reply::Unblocked);
    broker.kill();
    disk.free();
    broker.start(2, &[]);
    assert_has_the_confirmed(&drain(broker, &queue), &publisher);
    leave(broker, disk);
}

#[apply(on_shardmq)]
fn a_broker_that_has_filled_its_disk_to_the_last_block_recovers_as_it_is_drained(broker: &mut Broker) {
    let Some(disk) = SmallDisk::under(broker, &["--disk-free-limit", "0"]) else { return };
    let queue = broker.channel().durable_queue("work", table! {});
    let mut publisher = Publisher::new(broker, true);
    publisher.send_while_confirmed(&queue);
    assert_has_the_confirmed(&drain(broker, &queue), &publisher);
    await_a_confirm(&mut publisher, &queue);
    broker.crash_and_restart();
    assert!(drain(broker, &queue).contains(publisher.confirmed.last().unwrap()));
    leave(broker, disk);
}

/// Publishes until a new message is confirmed.
fn await_a_confirm(publisher: &mut Publisher, queue: &str) {
    eventually(true, || {
        publisher.send(queue);
        while !publisher.is_answered() {
            publisher.reply();
        }
        publisher.confirmed.last() == Some(&(publisher.sent - 1))
    });
}
