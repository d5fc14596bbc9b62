//! Setting a password in a stopped broker's data folder, for whoever can no longer log in.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::process::geteuid;

use super::{Folder, StartError, host};
use crate::catalog::{ADMINISTRATOR, Catalog, Definition, Password, Quotas, User};
use crate::shard::restore_definitions;
use crate::store::{Disk, Index};

/// `password` is asked only once it is clear that the user exists.
pub fn reset_password<E: From<StartError>>(
    path: &Path,
    name: &str,
    password: impl FnOnce() -> Result<String, E>,
) -> Result<(), E> {
    let failed = |error| StartError::new(format!("cannot change {}: {error}", path.display()), "Run `shardmq check`");
    // For reading first, which refuses what is no data folder instead of making it one.
    drop(Folder::open(path, false)?);
    // Opening the index may replace a copy of it, which the broker has to be able to open.
    let owner = path.metadata().map_err(failed)?.uid();
    if owner != geteuid().as_raw() {
        let remedy = format!("Run this as that user: sudo -u '#{owner}' shardmq reset-password");
        return Err(StartError::new(format!("{} belongs to another user", path.display()), remedy).into());
    }
    let folder = Folder::open(path, true)?;
    let definitions = Index::read(&folder).and_then(|index| restore_definitions(&index)).map_err(failed)?;
    let catalog = Catalog::new(1, 0, Quotas::default(), &definitions);
    let user = catalog.user(name).ok_or_else(|| no_such_user(&catalog, name))?;
    let password = Password::hash(password()?.as_bytes(), host::random().to_le_bytes());
    let definition = Definition::User(User { password, ..User::clone(user) }.into());
    folder.commit_index(&[Index::define(definition.key(), definition.encode())]).map_err(failed)?;
    folder.close();
    Ok(())
}

fn no_such_user(catalog: &Catalog, name: &str) -> StartError {
    let administrators = catalog.users().filter(|user| user.has_tag(ADMINISTRATOR));
    let remedy = match administrators.map(|user| format!("'{}'", user.name)).collect::<Vec<_>>().join(", ") {
        none if none.is_empty() => "There is no administrator either: start the broker with --admin-user".to_owned(),
        names => format!("The administrators are {names}"),
    };
    StartError::new(format!("there is no user '{name}'"), remedy)
}
