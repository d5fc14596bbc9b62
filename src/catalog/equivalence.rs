//! Checks that queues and exchanges share: above all, whether a redeclaration asks for what exists.

use std::fmt::Display;

use super::Resource;
use crate::amqp::terms::{plain, type_name};
use crate::amqp::{Exception, ReplyCode, Table, Value};

pub(super) fn check_attribute<T: PartialEq + Display>(
    resource: Resource<'_>,
    name: &str,
    received: T,
    current: T,
) -> Result<(), Exception> {
    if received == current {
        Ok(())
    } else {
        Err(inequivalent(resource, name, &format!("'{received}'"), &format!("'{current}'")))
    }
}

pub(super) fn check_argument(
    resource: Resource<'_>,
    name: &str,
    received: Option<Value<'_>>,
    current: Option<Value<'_>>,
) -> Result<(), Exception> {
    let meaning = |value: Value<'_>| {
        let mut canonical = Vec::new();
        value.write_canonical(&mut canonical);
        canonical
    };
    if received.map(meaning) == current.map(meaning) {
        return Ok(());
    }
    let both = received.is_some() && current.is_some();
    let [received, current] = [received, current].map(|value| match value {
        None => "none".to_owned(),
        Some(Value::Void) if both => "none".to_owned(),
        Some(value) if both => format!("'{}'", plain(value)),
        Some(value) => format!("the value '{}' of type '{}'", plain(value), type_name(value)),
    });
    Err(inequivalent(resource, name, &received, &current))
}

fn inequivalent(resource: Resource<'_>, name: &str, received: &str, current: &str) -> Exception {
    ReplyCode::PreconditionFailed
        .because(format!("inequivalent arg '{name}' for {resource}: received {received} but current is {current}"))
}

/// Checks that an argument which names an exchange is a string, if it is there.
pub(super) fn check_name_argument(resource: Resource<'_>, arguments: Table<'_>, key: &str) -> Result<(), Exception> {
    match arguments.get(key) {
        None | Some(Value::String(_)) => Ok(()),
        Some(other) => Err(ReplyCode::PreconditionFailed
            .because(format!("invalid type '{}' for arg '{key}' in {resource}", type_name(other)))),
    }
}
