#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| shardmq_fuzz::connection::fuzz(input));
