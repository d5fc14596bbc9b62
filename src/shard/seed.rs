//! Before there are shards: reading a data folder, and dividing what it holds among them.

use std::io;

use crate::catalog::{Catalog, Change, Definition, Quotas};
use crate::limits::Budget;
use crate::model::ShardId;
use crate::store::{self, Disk, Index, Owner, Recovered};

/// What a shard starts from.
pub struct Seed {
    pub(super) id: ShardId,
    pub(super) shards: usize,
    pub(super) budget: Budget,
    definitions: Vec<Change>,
    pub(super) recovered: Recovered,
    pub(super) secret: u128,
    pub quotas: Quotas,
}

impl Seed {
    /// A copy of the catalog as the shards start with it.
    pub fn catalog(&self) -> Catalog {
        Catalog::new(self.shards, self.recovered.run, self.quotas, &self.definitions)
    }
}

/// The durable definitions in a folder's index, as the changes that restore them.
pub fn restore_definitions(index: &Index) -> io::Result<Vec<Change>> {
    Definition::restore(&index.definitions)
        .ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "a stored definition is unreadable"))
}

/// Recovers a data folder, and divides it among `shards`. `random` gives secrets.
pub fn recover(
    disk: &dyn Disk,
    shards: usize,
    budget: Budget,
    mut random: impl FnMut() -> u128,
) -> io::Result<Vec<Seed>> {
    let index = Index::read(disk)?;
    let definitions = restore_definitions(&index)?;
    let owners = definitions
        .iter()
        .filter_map(Change::stored_queue)
        .map(|(id, vhost, name)| (id, Owner { shard: ShardId::owner_of(vhost, name, shards), name: name.clone() }));
    let recovered = store::recover(disk, index, &owners.collect(), shards, budget.log_bytes, random() as u64)?;
    let seed = |(id, recovered)| Seed {
        id,
        shards,
        budget,
        definitions: definitions.clone(),
        recovered,
        secret: random(),
        quotas: Quotas::default(),
    };
    Ok(ShardId::all(shards).zip(recovered).map(seed).collect())
}
