//! Where a broker is, from an `amqp[s]://user:password@host:port/vhost#label` URL.

use std::net::SocketAddr;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use url::Url;

/// It has no `Debug`, so that its password can't reach a message.
pub struct Endpoint {
    /// The broker's name in reports: the URL's fragment, or else its host and port.
    pub label: String,
    /// Resolved once, so that no look-up is ever timed.
    pub addresses: Vec<SocketAddr>,
    pub user: String,
    pub password: String,
    pub vhost: String,
    /// For `amqps`: the name that the broker's certificate must have, and whom to believe that.
    pub tls_name: Option<ServerName<'static>>,
    pub trust: Option<Arc<ClientConfig>>,
}

impl FromStr for Endpoint {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let url = Url::parse(text)?;
        let (is_secure, default_port) = match url.scheme() {
            "amqp" => (false, 5672),
            "amqps" => (true, 5671),
            _ => bail!("only amqp:// and amqps:// URLs are supported"),
        };
        ensure!(url.query().is_none(), "query parameters are not supported");
        let Some(host) = url.host_str() else { bail!("the URL names no host") };
        let decode = |part: Option<&str>, default: &str| match part {
            None | Some("") => Ok(default.to_owned()),
            Some(part) => percent_decode_str(part).decode_utf8().map(String::from),
        };
        let vhost = decode(url.path().strip_prefix('/'), "/")?;
        ensure!(vhost.len() <= 255, "a virtual host's name has at most 255 bytes");
        Ok(Self {
            label: decode(url.fragment(), &format!("{host}:{}", url.port().unwrap_or(default_port)))?,
            addresses: url.socket_addrs(|| Some(default_port)).with_context(|| format!("can't resolve {host}"))?,
            user: decode(Some(url.username()), "guest")?,
            password: decode(url.password(), "guest")?,
            vhost,
            tls_name: is_secure.then(|| host.trim_matches(['[', ']']).to_owned().try_into()).transpose()?,
            trust: None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_parts_take_rabbitmqs_defaults() {
        for url in ["amqp://127.0.0.1", "amqp://127.0.0.1/", "amqp://guest:guest@127.0.0.1:5672/%2f"] {
            let Endpoint { label, addresses, user, password, vhost, tls_name, .. } = url.parse().unwrap();
            assert_eq!([label, user, password, vhost], ["127.0.0.1:5672", "guest", "guest", "/"]);
            assert_eq!((addresses, tls_name), (vec![([127, 0, 0, 1], 5672).into()], None));
        }
    }

    #[test]
    fn amqps_has_its_own_port_and_checks_the_host() {
        for (url, name) in [("amqps://127.0.0.1", "127.0.0.1"), ("amqps://[::1]", "::1")] {
            let endpoint: Endpoint = url.parse().unwrap();
            assert_eq!((endpoint.addresses[0].port(), &*endpoint.tls_name.unwrap().to_str()), (5671, name));
        }
    }

    #[test]
    fn parts_are_percent_decoded() {
        let endpoint: Endpoint = "amqp://a%40b:p%2Fw@[::1]:99/my%20host#the%20new".parse().unwrap();
        assert_eq!(
            [endpoint.user, endpoint.password, endpoint.vhost, endpoint.label],
            ["a@b", "p/w", "my host", "the new"]
        );
        assert_eq!(endpoint.addresses, ["[::1]:99".parse().unwrap()]);
    }

    #[test]
    fn what_would_be_ignored_is_refused() {
        for url in ["http://127.0.0.1", "127.0.0.1:5672", "amqp:///vhost", "amqp://127.0.0.1?heartbeat=1"] {
            assert!(url.parse::<Endpoint>().is_err(), "{url}");
        }
    }
}
