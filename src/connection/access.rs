//! What a connection's user may do. Rights are checked when a method names something, and again
//! when they change: never for each message.

use std::sync::Arc;

use hashbrown::HashSet;

use super::{Connection, Context, Session, Stage};
use crate::amqp::{Exception, ReplyCode};
use crate::catalog::{Permission, Resource, Right};

/// How many names of exchanges a connection remembers as writable.
const WRITABLE_MAX: usize = 1024;

pub(super) struct Access {
    permission: Arc<Permission>,
    /// Whether `user_id` may name anyone.
    pub may_impersonate: bool,
    /// Spares a channel that alternates between exchanges the regular expression.
    writable: HashSet<Box<[u8]>, ahash::RandomState>,
}

impl Session {
    /// Looks the user's rights up afresh.
    pub(super) fn authorize(&mut self, context: &Context<'_>) -> Result<(), Exception> {
        let (catalog, name) = (context.catalog, &self.user);
        let Some((user, permission)) = catalog.user(name).zip(catalog.permission(self.vhost, name)) else {
            let vhost = catalog.vhost_name(self.vhost);
            return Err(ReplyCode::NotAllowed.because(format!("access to vhost '{vhost}' refused for user '{name}'")));
        };
        let access = Access {
            permission: permission.clone(),
            may_impersonate: user.has_tag("impersonator"),
            writable: HashSet::default(),
        };
        self.access = Some(access);
        Ok(())
    }

    pub(super) fn access(&self) -> &Access {
        self.access.as_ref().expect("a connection has channels only once it is authorized")
    }

    pub(super) fn may_on_queue(&self, right: Right, name: &str) -> Result<(), Exception> {
        let permission = &self.access().permission;
        permission.check(right, Resource::queue(&permission.vhost, name))
    }

    pub(super) fn may_on_exchange(&self, right: Right, name: &[u8]) -> Result<(), Exception> {
        let permission = &self.access().permission;
        permission.check(right, Resource::exchange(&permission.vhost, name))
    }

    pub(super) fn may_publish_to(&mut self, exchange: &[u8]) -> Result<(), Exception> {
        if self.access().permission.write.matches_everything() || self.access().writable.contains(exchange) {
            return Ok(());
        }
        self.may_on_exchange(Right::Write, exchange)?;
        if let Some(Access { writable, .. }) = &mut self.access {
            if writable.len() == WRITABLE_MAX {
                writable.clear();
            }
            writable.insert(exchange.into());
        }
        Ok(())
    }
}

impl Connection {
    /// Users, permissions or virtual hosts have changed.
    pub fn handle_access_changed(&mut self, context: &mut Context<'_>) {
        let has_user = self.stage == Stage::LoggingIn || (Stage::TuneOk..=Stage::Draining).contains(&self.stage);
        // Also in the handshake, or the login would pass to the next user of that name.
        if has_user && !self.session.user.is_empty() && context.catalog.user(&self.session.user).is_none() {
            return self.force_close(&format!("user '{}' is deleted", self.session.user), context);
        }
        if !has_user || self.session.access.is_none() {
            return;
        }
        if self.session.authorize(context).is_err() {
            let (user, vhost) = (&self.session.user, context.catalog.vhost_name(self.session.vhost));
            let reason = match context.catalog.vhost(vhost) {
                Err(_) => format!("vhost '{vhost}' is down"),
                Ok(_) => format!("access to vhost '{vhost}' is withdrawn from user '{user}'"),
            };
            return self.force_close(&reason, context);
        }
        for number in 0..self.channels.len() {
            if let Some(Err(refusal)) =
                self.channels[number].as_ref().map(|channel| channel.check_consumers(&self.session, context.catalog))
            {
                self.handle_fault(number as u16, refusal.into(), context);
            }
        }
    }
}
