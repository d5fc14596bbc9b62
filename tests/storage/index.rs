//! Damage anywhere in one copy of the index costs nothing.
//!
//! `SHARDMQ_TEST_FLIPS=10000` tries more places.

use std::fs;

use fastrand::Rng;
use shardmq::runtime::Folder;
use shardmq::store::{BLOCK_BYTES, Disk};

use crate::files::{assert_check_fails_saying, assert_start_fails_saying, check, edit, snapshot};
use crate::support::*;

const COPIES: [&str; 2] = ["index-0.redb", "index-1.redb"];
const FLIPS: usize = 60;
/// redb's own header, parts of which have no checksum.
const HEADER_BYTES: usize = 320;

fn fill(broker: &Broker, count: usize) -> Vec<String> {
    let channel = broker.channel();
    let queues: Vec<_> = (0..count).map(|number| channel.durable_queue(&format!("q{number}"), table! {})).collect();
    queues.iter().for_each(|queue| channel.send_with(queue, queue, persistent()));
    queues
}

#[test]
fn every_record_survives_a_flipped_bit_or_a_bad_block() {
    let flips = std::env::var("SHARDMQ_TEST_FLIPS").map_or(FLIPS, |text| text.parse().expect("a number"));
    let mut random = Rng::with_seed(1);
    for end in [Broker::stop, Broker::kill] {
        Broker::test_own(module_path!(), 2, |broker| {
            fill(broker, 60);
            end(broker);
            let read = |writable| Folder::open(broker.data_dir(), writable).unwrap().read_index().unwrap();
            let (files, records) = (COPIES.map(|copy| broker.data_dir().join(copy)), read(false));
            let originals = files.each_ref().map(|file| fs::read(file).unwrap());
            for _ in 0..flips {
                let (copy, mut bytes) = random.choice(originals.clone().into_iter().enumerate()).unwrap();
                let blocks = bytes.chunks(BLOCK_BYTES).enumerate().filter(|(_, block)| *block != [0; BLOCK_BYTES]);
                let block = random.choice(blocks.collect::<Vec<_>>()).unwrap().0 * BLOCK_BYTES;
                match random.u8(..8) {
                    0..2 => bytes[random.usize(..HEADER_BYTES)] ^= 1 << random.u8(..8),
                    2..4 => bytes[block + random.usize(..16)] ^= 1 << random.u8(..8),
                    4 => bytes[block + random.usize(..BLOCK_BYTES)] ^= 1 << random.u8(..8),
                    5 => bytes[block..][..BLOCK_BYTES].fill(0),
                    6 => random.fill(&mut bytes[block..][..BLOCK_BYTES]),
                    _ => bytes.truncate(block),
                }
                fs::write(&files[copy], bytes).unwrap();
                assert!(read(false) == records && read(true) == records);
                // The mended copy has to do by itself.
                fs::remove_file(&files[1 - copy]).unwrap();
                assert!(read(false) == records);
                files.iter().zip(&originals).for_each(|(file, bytes)| fs::write(file, bytes).unwrap());
            }
            broker.start(1, &[]);
        });
    }
}

#[apply(on_shardmq)]
fn a_damaged_copy_is_reported_set_aside_and_replaced(broker: &mut Broker) {
    let queues = fill(broker, 4);
    for copy in COPIES {
        broker.kill();
        edit(&broker.data_dir().join(copy), |bytes| bytes[..BLOCK_BYTES].fill(0));
        assert_check_fails_saying(broker.data_dir(), copy);
        broker.start(3, &[]);
        assert!(broker.process().events().iter().any(|event| event["fields"]["file"] == copy));
    }
    assert_eq!(snapshot(&broker.data_dir().join("damaged")).len(), 2);
    broker.stop();
    assert!(check(broker.data_dir()).0);
    broker.start(2, &[]);
    let channel = broker.channel();
    queues.iter().for_each(|queue| assert_eq!(channel.drain(queue), [&**queue]));
}

#[apply(on_shardmq)]
fn without_an_intact_copy_the_broker_says_so_and_removes_nothing(broker: &mut Broker) {
    let queues = fill(broker, 1);
    broker.stop();
    let flip_both = || COPIES.map(|copy| edit(&broker.data_dir().join(copy), |bytes| bytes[0] ^= 1));
    flip_both();
    let before = snapshot(broker.data_dir());
    assert_start_fails_saying(broker, "no copy of the index is intact");
    assert_check_fails_saying(broker.data_dir(), "no copy of the index is intact");
    assert!(snapshot(broker.data_dir()) == before);

    flip_both();
    broker.start(2, &[]);
    assert_eq!(broker.channel().drain(&queues[0]), queues);
}
