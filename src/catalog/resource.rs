//! A queue or an exchange by its name, as permissions match it and refusals spell it.

use std::borrow::Cow;
use std::fmt;

use crate::amqp::{Exception, ReplyCode};

/// The names that start so are the broker's.
pub(super) const RESERVED_PREFIX: &str = "amq.";

#[derive(Clone, Copy)]
pub struct Resource<'a> {
    kind: &'static str,
    name: &'a [u8],
    vhost: &'a str,
}

impl<'a> Resource<'a> {
    pub fn queue(vhost: &'a str, name: &'a str) -> Self {
        Self { kind: "queue", name: name.as_bytes(), vhost }
    }

    pub fn exchange(vhost: &'a str, name: &'a [u8]) -> Self {
        Self { kind: "exchange", name, vhost }
    }

    /// Permissions know the default exchange, which has no name, as `amq.default`.
    pub(super) fn for_permissions(self) -> Self {
        if self.name.is_empty() { Self { name: b"amq.default", ..self } } else { self }
    }

    pub(super) fn name(self) -> Cow<'a, str> {
        String::from_utf8_lossy(self.name)
    }

    pub fn not_found(self) -> Exception {
        ReplyCode::NotFound.because(format!("no {self}"))
    }

    /// Refuses a name that only the broker may give.
    pub(super) fn check_prefix(self) -> Result<(), Exception> {
        if self.name.starts_with(RESERVED_PREFIX.as_bytes()) {
            let (kind, name) = (self.kind, self.name());
            return Err(
                ReplyCode::AccessRefused.because(format!("{kind} name '{name}' contains reserved prefix 'amq.*'"))
            );
        }
        Ok(())
    }
}

impl fmt::Display for Resource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} '{}' in vhost '{}'", self.kind, self.name(), self.vhost)
    }
}
