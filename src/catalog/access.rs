//! Users, and what each may do in each virtual host.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Applied, Catalog, Definition, Effect, Password, Pattern, Resource, VhostId};
use crate::amqp::{Exception, ReplyCode};

/// The user that a new broker has. Everyone knows its password, so it works from this host only.
pub const GUEST: &str = "guest";
/// The tag that includes every other right to the API.
pub const ADMINISTRATOR: &str = "administrator";

#[derive(Clone, Serialize, Deserialize)]
pub struct User {
    pub name: Arc<str>,
    pub password: Password,
    pub tags: Vec<String>,
}

impl User {
    pub(super) fn guest() -> Self {
        Self { name: GUEST.into(), password: Password::public(GUEST.as_bytes()), tags: vec![ADMINISTRATOR.to_owned()] }
    }

    pub fn has_tag(&self, tag: &str) -> bool {
        self.tags.iter().any(|own| own == tag)
    }

    pub fn may_connect_from(&self, address: IpAddr) -> bool {
        &*self.name != GUEST || address.to_canonical().is_loopback()
    }
}

impl fmt::Debug for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("User").field("name", &self.name).finish_non_exhaustive()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    Configure,
    Write,
    Read,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Permission {
    pub user: Arc<str>,
    pub vhost: Arc<str>,
    pub configure: Pattern,
    pub write: Pattern,
    pub read: Pattern,
}

impl Permission {
    pub fn everything(user: Arc<str>, vhost: Arc<str>) -> Self {
        Self {
            user,
            vhost,
            configure: Pattern::everything(),
            write: Pattern::everything(),
            read: Pattern::everything(),
        }
    }

    pub fn check(&self, right: Right, resource: Resource<'_>) -> Result<(), Exception> {
        let (pattern, right) = match right {
            Right::Configure => (&self.configure, "configure"),
            Right::Write => (&self.write, "write"),
            Right::Read => (&self.read, "read"),
        };
        let resource = resource.for_permissions();
        // The empty pattern is the customary way to grant nothing.
        if !pattern.as_str().is_empty() && pattern.matches(&resource.name()) {
            return Ok(());
        }
        Err(ReplyCode::AccessRefused.because(format!("{right} access to {resource} refused for user '{}'", self.user)))
    }
}

fn no_such_user(name: &str) -> Exception {
    ReplyCode::NotFound.because(format!("no user '{name}'"))
}

impl Catalog {
    pub fn user(&self, name: &str) -> Option<&Arc<User>> {
        self.users.get(name)
    }

    pub fn users(&self) -> impl Iterator<Item = &Arc<User>> {
        self.users.values()
    }

    pub fn permission(&self, vhost: VhostId, user: &str) -> Option<&Arc<Permission>> {
        self.vhosts[vhost.0].permissions.get(user)
    }

    pub fn permissions(&self) -> impl Iterator<Item = &Arc<Permission>> {
        self.vhosts.iter().flat_map(|vhost| vhost.permissions.values())
    }

    pub(super) fn put_user(&mut self, user: &Arc<User>, effects: &mut Vec<Effect>) -> Applied {
        self.users.insert(user.name.clone(), user.clone());
        effects.extend([Effect::Store(Definition::User(user.clone())), Effect::AccessChanged]);
        Applied::CHANGED
    }

    pub(super) fn delete_user(&mut self, name: &str, effects: &mut Vec<Effect>) -> Result<Applied, Exception> {
        let user = self.users.remove(name).ok_or_else(|| no_such_user(name))?;
        let permissions = self.vhosts.iter_mut().filter_map(|vhost| vhost.permissions.remove(name));
        effects.extend(permissions.map(|permission| Definition::Permission(permission).unstore()));
        effects.extend([Definition::User(user).unstore(), Effect::AccessChanged]);
        Ok(Applied::CHANGED)
    }

    pub(super) fn put_permission(
        &mut self,
        permission: &Arc<Permission>,
        effects: &mut Vec<Effect>,
    ) -> Result<Applied, Exception> {
        let vhost = self.vhost(&permission.vhost)?;
        self.user(&permission.user).ok_or_else(|| no_such_user(&permission.user))?;
        self.vhosts[vhost.0].permissions.insert(permission.user.clone(), permission.clone());
        effects.extend([Effect::Store(Definition::Permission(permission.clone())), Effect::AccessChanged]);
        Ok(Applied::CHANGED)
    }

    pub(super) fn delete_permission(&mut self, vhost: &str, user: &str, effects: &mut Vec<Effect>) -> Applied {
        let Some(permission) = self.vhost(vhost).ok().and_then(|vhost| self.vhosts[vhost.0].permissions.remove(user))
        else {
            return Applied::ALREADY_GONE;
        };
        effects.extend([Definition::Permission(permission).unstore(), Effect::AccessChanged]);
        Applied::CHANGED
    }
}
