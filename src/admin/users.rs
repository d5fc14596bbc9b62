//! `/api/users`. Passwords come in the clear or as hashes, and leave only as hashes.

use std::sync::Arc;

use argon2::Params;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value, json};

use super::call::{Call, done, found, reply, stored};
use super::failure::{Answer, Failure};
use super::json::{Name, Tags, object};
use crate::catalog::{Catalog, Change, Password, User};
use crate::runtime::Handle;

const ALGORITHM_PREFIX: &str = "rabbit_password_hashing_";
const SALTED_MD5_BYTES: usize = 4 + 16;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct UserDefinition {
    pub name: Name,
    #[serde(skip_serializing, deserialize_with = "secret")]
    password: Option<String>,
    password_hash: Option<String>,
    hashing_algorithm: Option<String>,
    /// In a field of its own, so that RabbitMQ imports a user without a password, not a broken one.
    #[serde(skip_serializing_if = "Option::is_none")]
    argon2_hash: Option<String>,
    tags: Option<Tags>,
    #[serde(deserialize_with = "object")]
    pub limits: Map<String, Value>,
}

/// The usual complaint about a wrong type would quote the value.
fn secret<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    serde_json::from_value(Value::deserialize(input)?).map_err(|_| D::Error::custom("a password must be a string"))
}

impl UserDefinition {
    pub fn of(user: &User) -> Self {
        let (algorithm, digest, argon2_hash): (_, &[u8], _) = match &user.password {
            Password::None => ("sha256", &[], None),
            Password::Argon2(hash) => ("sha256", &[], Some(hash.clone())),
            Password::Sha256(digest) => ("sha256", digest, None),
            Password::Sha512(digest) => ("sha512", digest, None),
            Password::Md5(digest) => ("md5", digest, None),
        };
        Self {
            name: Name::from(&user.name),
            password_hash: Some(BASE64_STANDARD.encode(digest)),
            hashing_algorithm: Some(format!("{ALGORITHM_PREFIX}{algorithm}")),
            argon2_hash,
            tags: Some(Tags::List(user.tags.clone())),
            ..Self::default()
        }
    }

    /// With no word of a password or of tags, an existing user keeps theirs.
    pub async fn into_user(self, broker: &Handle) -> Answer<Arc<User>> {
        let current = broker.catalog().user(&self.name).cloned();
        let password = match (&self.password, &self.argon2_hash, &self.password_hash) {
            (Some(password), ..) if password.is_empty() => Password::None,
            (Some(password), ..) => broker.hash_password(password.as_bytes()).await,
            (_, Some(hash), digest) if digest.as_ref().is_none_or(String::is_empty) => argon2(hash)?,
            (_, _, Some(hash)) => digest(hash, self.hashing_algorithm.as_deref())?,
            _ => current.as_ref().map_or(Password::None, |user| user.password.clone()),
        };
        if !password.is_well_formed() {
            return Err(Failure::bad_request("the password's hash is malformed, or not of its algorithm"));
        }
        let tags = self.tags.map(Vec::from).or(current.map(|user| user.tags.clone())).unwrap_or_default();
        Ok(Arc::new(User { name: self.name.0, password, tags }))
    }
}

/// A hash says how much memory a login takes, so only our own costs are accepted.
fn argon2(hash: &str) -> Answer<Password> {
    let (memory, time, lanes) = (Params::DEFAULT_M_COST, Params::DEFAULT_T_COST, Params::DEFAULT_P_COST);
    let prefix = format!("$argon2id$v=19$m={memory},t={time},p={lanes}$");
    let refused = || Failure::bad_request(format!("argon2_hash must start with {prefix}"));
    hash.starts_with(&prefix).then(|| Password::Argon2(hash.to_owned())).ok_or_else(refused)
}

fn digest(hash: &str, algorithm: Option<&str>) -> Answer<Password> {
    let bytes = BASE64_STANDARD.decode(hash).map_err(|_| Failure::bad_request("password_hash is not base64"))?;
    match algorithm.map(|name| name.trim_start_matches(ALGORITHM_PREFIX).to_lowercase()).as_deref() {
        _ if bytes.is_empty() => Ok(Password::None),
        Some("md5") => Ok(Password::Md5(bytes)),
        // Files from before RabbitMQ 3.6 name no algorithm.
        None if bytes.len() == SALTED_MD5_BYTES => Ok(Password::Md5(bytes)),
        None | Some("sha256") => Ok(Password::Sha256(bytes)),
        Some("sha512") => Ok(Password::Sha512(bytes)),
        Some(other) => Err(Failure::bad_request(format!("unknown hashing_algorithm '{other}'"))),
    }
}

/// The user in the path.
pub(super) fn find<'c>(call: &Call, catalog: &'c Catalog) -> Answer<&'c Arc<User>> {
    found(catalog.user(&call.target.name))
}

pub(super) async fn whoami(call: Call) -> Answer {
    reply(json!({ "name": call.user.name, "tags": call.user.tags, "is_internal_user": true }))
}

fn answer<'c>(call: &Call, users: impl Iterator<Item = &'c Arc<User>>) -> Answer {
    call.listing.all(users.map(|user| UserDefinition::of(user)).collect(), |user| ("", &user.name))
}

pub(super) async fn list(call: Call) -> Answer {
    call.read(|catalog| answer(&call, catalog.users()))
}

pub(super) async fn list_without_permissions(call: Call) -> Answer {
    let catalog = call.broker.catalog();
    let permitted: ahash::HashSet<_> = catalog.permissions().map(|permission| &permission.user).collect();
    answer(&call, catalog.users().filter(|user| !permitted.contains(&user.name)))
}

pub(super) async fn show(call: Call) -> Answer {
    call.read(|catalog| call.listing.one(UserDefinition::of(find(&call, catalog)?)))
}

pub(super) async fn put(call: Call) -> Answer {
    let definition = UserDefinition { name: call.name()?, ..call.body()? };
    if definition.tags.is_none() {
        return Err(Failure::bad_request("tags_not_present"));
    }
    let existed = call.broker.catalog().user(&definition.name).is_some();
    call.change(Change::PutUser(definition.into_user(&call.broker).await?)).await?;
    stored(existed)
}

pub(super) async fn delete(call: Call) -> Answer {
    let name = call.read(|catalog| Ok(find(&call, catalog)?.name.clone()))?;
    call.change(Change::DeleteUser(name)).await?;
    done()
}

pub(super) async fn delete_many(call: Call) -> Answer {
    #[derive(Deserialize)]
    struct Doomed {
        users: Vec<Arc<str>>,
    }
    let Doomed { users } = call.body()?;
    call.change(Change::All(users.into_iter().map(Change::DeleteUser).collect())).await?;
    done()
}
