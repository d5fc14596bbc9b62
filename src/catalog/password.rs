//! Stored passwords. Ours are argon2; RabbitMQ's salted digests are taken as they are imported.

use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256, Sha512};
use subtle::ConstantTimeEq;

const SALT_BYTES: usize = 4;

/// Stored by position: new kinds go at the end. It has no `Debug`, so that it can't reach a log.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Password {
    /// The user can log in by certificate only.
    None,
    /// A PHC string.
    Argon2(String),
    /// Four bytes of salt, then the digest of the salt and the password.
    Sha256(Vec<u8>),
    Sha512(Vec<u8>),
    Md5(Vec<u8>),
}

impl Password {
    /// Takes some 20 ms and 19 MiB: never call it on a shard.
    pub fn hash(password: &[u8], salt: [u8; 16]) -> Self {
        Self::Argon2(
            Argon2::default()
                .hash_password_with_salt(password, &salt)
                .expect("the default parameters are valid")
                .to_string(),
        )
    }

    /// For a password that everyone knows.
    pub(super) fn public(password: &[u8]) -> Self {
        let salt = [0; SALT_BYTES];
        Self::Sha256([&salt[..], &Sha256::new_with_prefix(salt).chain_update(password).finalize()].concat())
    }

    pub fn is_well_formed(&self) -> bool {
        match self {
            Self::None => true,
            Self::Argon2(text) => PasswordHash::new(text).is_ok_and(|hash| hash.hash.is_some()),
            Self::Sha256(stored) => stored.len() == SALT_BYTES + Sha256::output_size(),
            Self::Sha512(stored) => stored.len() == SALT_BYTES + Sha512::output_size(),
            Self::Md5(stored) => stored.len() == SALT_BYTES + md5::Md5::output_size(),
        }
    }

    /// Whether `matches` is too slow for a shard.
    pub fn is_slow(&self) -> bool {
        matches!(self, Self::Argon2(_))
    }

    pub fn matches(&self, password: &[u8]) -> bool {
        match self {
            Self::None => false,
            Self::Argon2(text) => {
                PasswordHash::new(text).is_ok_and(|hash| Argon2::default().verify_password(password, &hash).is_ok())
            }
            Self::Sha256(stored) => matches_digest::<Sha256>(stored, password),
            Self::Sha512(stored) => matches_digest::<Sha512>(stored, password),
            Self::Md5(stored) => matches_digest::<md5::Md5>(stored, password),
        }
    }
}

fn matches_digest<D: Digest>(stored: &[u8], password: &[u8]) -> bool {
    let matches =
        |(salt, digest)| D::new().chain_update(salt).chain_update(password).finalize()[..].ct_eq(digest).into();
    stored.split_at_checked(SALT_BYTES).is_some_and(matches)
}
