//! `/api/permissions`, and those of one user or virtual host.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::call::{Call, done, found, stored};
use super::failure::{Answer, Failure};
use super::users;
use crate::catalog::{Change, Permission};

/// Of the virtual host or the user in the path, or else all.
pub(super) async fn list(call: Call) -> Answer {
    let catalog = call.broker.catalog();
    let user = (!call.target.name.is_empty()).then(|| users::find(&call, &catalog)).transpose()?;
    let scope = call.scope(&catalog)?;
    let chosen = catalog.permissions().filter(|permission| {
        user.is_none_or(|user| user.name == permission.user)
            && catalog.vhost(&permission.vhost).is_ok_and(|vhost| scope.contains(&vhost))
    });
    call.listing.all(chosen.collect(), |permission| (&permission.vhost, &permission.user))
}

fn find(call: &Call) -> Answer<Arc<Permission>> {
    call.read(|catalog| found(catalog.permission(call.vhost(catalog)?, &call.target.name).cloned()))
}

pub(super) async fn show(call: Call) -> Answer {
    call.listing.one(find(&call)?)
}

pub(super) async fn put(call: Call) -> Answer {
    call.read(|catalog| call.vhost(catalog).and(users::find(&call, catalog).map(drop)))
        .map_err(|_| Failure::bad_request("vhost_or_user_not_found"))?;
    let mut fields: Map<String, Value> = call.body()?;
    fields.extend([("user".into(), json!(call.target.name)), ("vhost".into(), json!(call.target.vhost))]);
    let new = serde_json::from_value(fields.into()).map_err(Failure::bad_request)?;
    let existed = find(&call).is_ok();
    call.change(Change::PutPermission(new)).await?;
    stored(existed)
}

pub(super) async fn delete(call: Call) -> Answer {
    let doomed = find(&call)?;
    call.change(Change::DeletePermission { vhost: doomed.vhost.clone(), user: doomed.user.clone() }).await?;
    done()
}
