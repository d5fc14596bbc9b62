//! Running the broker: start it, set it up, open it to clients, and wait for the end.

use std::sync::Arc;

use futures_lite::future::block_on;

use super::options::Options;
use crate::admin;
use crate::catalog::{ADMINISTRATOR, Change, DEFAULT_VHOST, GUEST, Permission, User};
use crate::runtime::{Broker, Handle, StartError};

/// Returns whether the broker has stopped cleanly.
pub(super) fn run(options: &Options) -> Result<bool, StartError> {
    let administrator = options.first_administrator()?;
    let broker = Broker::start(options.config()?)?;
    let http = options.http_listeners()?;
    let dismiss_guest = || {
        administrator
            .iter()
            .for_each(|&(name, ref password)| block_on(replace_guest(broker.handle(), name.into(), password)))
    };
    // Before the import, which may give the administrator rights, and after it, as most exports have a guest.
    dismiss_guest();
    if let Some(path) = &options.definitions {
        block_on(admin::import_file(broker.handle(), path))?;
        dismiss_guest();
    }
    http.serve(broker.handle())?;
    let cleanly = broker.serve();
    if cleanly {
        tracing::info!("stopped");
    } else {
        tracing::error!("stopped without a last checkpoint; the next start will read the logs");
    }
    Ok(cleanly)
}

/// Happens while there is a guest or no administrator, so usually once: from then on the
/// administrator is a user like any other.
async fn replace_guest(broker: &Handle, name: Arc<str>, password: &str) {
    let has_administrator = broker.catalog().users().any(|user| user.has_tag(ADMINISTRATOR));
    if has_administrator && broker.catalog().user(GUEST).is_none() {
        return;
    }
    // Guest has come back by an import, which is no reason to undo a change of password.
    if broker.catalog().user(&name).is_some_and(|user| user.has_tag(ADMINISTRATOR)) {
        broker.propose(Change::DeleteUser(GUEST.into())).await.expect("no client can have deleted guest yet");
        return tracing::info!("deleted guest");
    }
    let user = User {
        name: name.clone(),
        password: broker.hash_password(password.as_bytes()).await,
        tags: vec![ADMINISTRATOR.to_owned()],
    };
    let permission = Permission::everything(name.clone(), DEFAULT_VHOST.into());
    let changes =
        [Change::PutUser(user.into()), Change::PutPermission(permission.into()), Change::DeleteUser(GUEST.into())];
    broker.propose(Change::All(changes.into())).await.expect("a set of changes is never refused as a whole");
    tracing::info!(user = &*name, "created the first administrator, and deleted guest");
}
