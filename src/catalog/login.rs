//! Who may log in.

use std::net::IpAddr;

/// The only account is guest, with the password guest, and only from this host.
pub fn authenticate(user: &[u8], password: &[u8], peer: IpAddr) -> bool {
    user == b"guest" && password == b"guest" && peer.to_canonical().is_loopback()
}
