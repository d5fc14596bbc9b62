//! Logging in. A password that is slow to check is checked off the shard, while the connection waits.

use std::net::IpAddr;
use std::sync::Arc;

use super::{Connection, Context, Intake, Stage};
use crate::amqp::method::{ConnectionStartOk, ConnectionTune};
use crate::amqp::{ReplyCode, Table, Value};
use crate::catalog::{GUEST, User};
use crate::limits::{CHANNEL_MAX, FRAME_MAX_BYTES, HEARTBEAT_SECONDS, LOGIN_REFUSAL_DELAY_MS};

/// A password for the driver to check, and to answer with `Shard::handle_login`.
pub struct Login {
    pub slot: u32,
    pub user: Arc<User>,
    pub password: Vec<u8>,
    pub address: IpAddr,
}

impl Connection {
    pub(super) fn mechanisms(&self) -> &'static [u8] {
        if self.peer.identity.is_some() { b"PLAIN AMQPLAIN ANONYMOUS EXTERNAL" } else { b"PLAIN AMQPLAIN ANONYMOUS" }
    }

    /// The peer has shown a valid certificate for this name.
    pub fn handle_identity(&mut self, name: Arc<str>) {
        self.peer.identity = Some(name);
    }

    pub(super) fn log_in(&mut self, start_ok: ConnectionStartOk<'_>, context: &mut Context<'_>) {
        self.particulars.client_properties = start_ok.client_properties.to_buf();
        self.session.wants_cancel_notice = self.has_capability("consumer_cancel_notify");
        self.session.wants_blocked_notice = self.has_capability("connection.blocked");
        (self.stage, self.intake) = (Stage::LoggingIn, Intake::Held);
        // However soon it is known, a refusal comes no sooner: that slows guessing, and hides who exists.
        self.refusal_at = context.now + LOGIN_REFUSAL_DELAY_MS;

        let (identity, response) = (self.peer.identity.clone(), start_ok.response.0);
        let (mechanism, credentials) = match start_ok.mechanism {
            "PLAIN" => ("PLAIN", plain(response)),
            "AMQPLAIN" => ("AMQPLAIN", amqplain(response)),
            "ANONYMOUS" => ("ANONYMOUS", Some((GUEST.as_bytes(), Some(GUEST.as_bytes())))),
            "EXTERNAL" => ("EXTERNAL", identity.as_deref().map(|name| (name.as_bytes(), None))),
            _ => ("unknown", None),
        };
        self.particulars.mechanism = mechanism;
        let address = self.peer.address.ip();
        let found = credentials
            .and_then(|(name, password)| Some((context.catalog.user(str::from_utf8(name).ok()?)?, password)));
        let Some((user, password)) = found.filter(|(user, _)| user.may_connect_from(address)) else {
            return self.finish_login(false);
        };
        self.session.user = user.name.clone();
        match password {
            Some(password) if user.password.is_slow() => {
                self.awaits_answer = true;
                context.commons.logins.push(Login {
                    slot: self.session.id.slot,
                    user: user.clone(),
                    password: password.to_vec(),
                    address,
                });
            }
            _ => self.finish_login(password.is_none_or(|password| user.password.matches(password))),
        }
    }

    pub fn handle_login(&mut self, accepted: bool, context: &mut Context<'_>) {
        self.awaits_answer = false;
        if self.stage == Stage::LoggingIn {
            self.finish_login(accepted);
        }
        self.take_held_input(context);
    }

    fn finish_login(&mut self, accepted: bool) {
        if accepted {
            let tune = ConnectionTune {
                channel_max: CHANNEL_MAX,
                frame_max: FRAME_MAX_BYTES as u32,
                heartbeat: HEARTBEAT_SECONDS,
            };
            self.session.output.send(0, tune);
            (self.stage, self.intake) = (Stage::TuneOk, Intake::Open);
        } else {
            (self.stage, self.stage_deadline) = (Stage::Refused, self.refusal_at);
        }
    }

    pub(super) fn refuse_login(&mut self, context: &mut Context<'_>) {
        let mechanism = self.particulars.mechanism;
        // Only the name of a user who exists: any other may be a password in the wrong field.
        tracing::warn!(peer = %self.peer.address, user = &*self.session.user, mechanism, "wrong credentials, or guest from another host");
        if self.has_capability("authentication_failure_close") {
            let detail = format!(
                "Login was refused using authentication mechanism {mechanism}. For details see the broker logfile."
            );
            self.close(ReplyCode::AccessRefused.because(detail).into(), context);
        } else {
            self.hang_up(context);
        }
    }

    fn has_capability(&self, name: &str) -> bool {
        let capabilities = self.particulars.client_properties.as_table().get("capabilities");
        matches!(capabilities, Some(Value::Table(table)) if table.get(name) == Some(Value::Bool(true)))
    }
}

/// A user's name, and the password unless the user has proved who they are in another way.
type Credentials<'r> = (&'r [u8], Option<&'r [u8]>);

fn plain(response: &[u8]) -> Option<Credentials<'_>> {
    let mut parts = response.splitn(3, |&byte| byte == 0).skip(1);
    Some((parts.next()?, Some(parts.next()?)))
}

fn amqplain(response: &[u8]) -> Option<Credentials<'_>> {
    let table = Table::decode(response).ok()?;
    let text = |key| if let Some(Value::String(text)) = table.get(key) { Some(text) } else { None };
    Some((text("LOGIN")?, Some(text("PASSWORD")?)))
}
