//! The data folder of the real binary: crashes, damage, backlogs and full disks.

#[allow(dead_code, unused_imports, unused_macros, reason = "each suite uses a part of it")]
#[path = "../broker/support/mod.rs"]
mod support;

#[allow(dead_code, unused_imports, reason = "the simulation uses the rest")]
#[path = "../simulation/clients/mod.rs"]
mod clients;

mod backlogs;
mod crashes;
mod damage;
mod files;
mod fixture;
mod folder;
mod full_disk;
mod index;
mod surroundings;
mod traffic;
