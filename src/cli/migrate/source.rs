//! The old broker: where it speaks AMQP, which queues it has, and what waits in them.

use std::sync::Arc;

use axum::http::StatusCode;
use regex::Regex;
use rustls::ClientConfig;
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::PRODUCT;
use super::report::Queue;
use super::stream;
use crate::admin::{self, Client};
use crate::amqp::method::{Method, QueueDeclare};
use crate::cli::api::{Api, route};
use crate::cli::failure::{Exit, Failure, Outcome};
use crate::cli::trust::Trust;

const PORT: u16 = 5672;
const TLS_PORT: u16 = 5671;

impl From<admin::Failure> for Failure {
    fn from(failure: admin::Failure) -> Self {
        let exit = match failure.status {
            StatusCode::UNAUTHORIZED => Exit::Denied,
            StatusCode::NOT_FOUND => Exit::NotFound,
            StatusCode::SERVICE_UNAVAILABLE => Exit::Unreachable,
            _ => Exit::Failed,
        };
        Self::new(exit, format!("the old broker: {}", failure.reason))
    }
}

pub(super) struct Source<'a> {
    api: &'a Api,
    host: String,
    port: u16,
    tls: Option<Arc<ClientConfig>>,
    is_shardmq: bool,
    /// With its virtual host.
    connection: Option<(String, Client)>,
    /// The last virtual host that was closed to the user, and why: its other queues needn't ask.
    denied: Option<(String, String)>,
}

pub(super) struct Counts {
    pub ready: u64,
    pub consumers: u32,
}

impl<'a> Source<'a> {
    /// `url` is that of the `api`, whose `overview` names the listeners.
    pub fn find(api: &'a Api, url: &Url, amqp: Option<&str>, trust: &Trust, overview: &Value) -> Outcome<Self> {
        let (url, port, is_secure) = match amqp {
            Some(text) => parse_amqp_url(text)?,
            None => {
                let listeners = overview["listeners"].as_array().map_or(&[][..], Vec::as_slice);
                let port_of = |protocol: &str| {
                    let listener = listeners.iter().find(|listener| listener["protocol"] == protocol)?;
                    u16::try_from(listener["port"].as_u64()?).ok()
                };
                // A password that the API got over TLS doesn't travel in the clear unless the user says so.
                let plain = port_of("amqp").filter(|_| url.scheme() == "http");
                let port = plain.or(port_of("amqp/ssl")).ok_or_else(|| {
                    let cause = format!("{} names no AMQP port that is as safe as it. Give --from-amqp", api.address);
                    Failure::new(Exit::Usage, cause)
                })?;
                (url.clone(), port, plain.is_none())
            }
        };
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let (tls, is_shardmq) = (is_secure.then(|| trust.for_amqp()).transpose()?, overview["product_name"] == PRODUCT);
        Ok(Self { api, host, port, tls, is_shardmq, connection: None, denied: None })
    }

    pub fn queues(&self, vhosts: &[String], pattern: Option<&Regex>) -> Outcome<Vec<Queue>> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Listed {
            name: String,
            r#type: String,
            exclusive: bool,
            auto_delete: bool,
            messages: u64,
        }
        let mut queues = Vec::new();
        for vhost in vhosts {
            let all: Vec<Listed> =
                self.api.get(route!("queues/{}?columns=name,type,exclusive,auto_delete,messages", vhost))?;
            for listed in all.into_iter().filter(|listed| pattern.is_none_or(|pattern| pattern.is_match(&listed.name)))
            {
                let Listed { name, auto_delete, messages: left, .. } = listed;
                let obstacle = listed.exclusive.then(|| "it is exclusive to a connection".to_owned());
                let offset = (listed.r#type == "stream").then_some(0);
                queues.push(Queue { vhost: vhost.clone(), name, auto_delete, offset, moved: 0, left, obstacle });
            }
        }
        Ok(queues)
    }

    /// Counts afresh over AMQP, as the API's figures lag.
    pub async fn survey(&mut self, here: &Api, queues: &mut [Queue], despite_consumers: bool) -> Outcome {
        for queue in queues.iter_mut().filter(|queue| queue.obstacle.is_none()) {
            if let Some(offset) = queue.offset {
                let outcome = self.survey_stream(here, queue, offset).await;
                self.settle(outcome, queue)?;
                continue;
            }
            let counts = self.count(queue).await.map(|Counts { ready, consumers }| {
                queue.left = ready;
                // A quorum queue counts this command's own consumer for a while after it has left.
                if consumers > 0 && queue.moved == 0 && !despite_consumers {
                    queue.obstacle = Some("it has consumers. Stop them, or give --despite-consumers".to_owned());
                }
            });
            self.settle(counts, queue)?;
        }
        Ok(())
    }

    async fn survey_stream(&mut self, here: &Api, queue: &mut Queue, offset: u64) -> Outcome {
        let counted = self.count(queue).await?.ready;
        let held = stream::offsets_there(self.client(&queue.vhost).await?, &queue.name, counted).await?;
        let copied_end = if queue.moved > 0 || held.is_empty() { offset } else { stream::copied_end(here, queue)? };
        let start = held.start.max(copied_end);
        (queue.offset, queue.left) = (Some(start), held.end.saturating_sub(start));
        Ok(())
    }

    /// What went wrong with one queue ends the migration only if a broker is out of reach.
    pub fn settle(&mut self, outcome: Outcome, queue: &mut Queue) -> Outcome {
        let Err(failure) = outcome else { return Ok(()) };
        self.connection = None;
        queue.obstacle = Some(failure.to_string());
        if failure.exit == Exit::Unreachable { Err(failure) } else { Ok(()) }
    }

    pub async fn count(&mut self, queue: &Queue) -> Outcome<Counts> {
        let declare = QueueDeclare { queue: &queue.name, passive: true, ..Default::default() };
        match self.client(&queue.vhost).await?.call(declare).await {
            Ok(Method::QueueDeclareOk(ok)) => {
                Ok(Counts { ready: ok.message_count.into(), consumers: ok.consumer_count })
            }
            Ok(other) => Err(unexpected(other)),
            Err(failure) if failure.status == StatusCode::NOT_FOUND && failure.reason.starts_with("no queue") => {
                self.connection = None;
                Ok(Counts { ready: 0, consumers: 0 })
            }
            Err(failure) => Err(failure.into()),
        }
    }

    pub async fn client(&mut self, vhost: &str) -> Outcome<&mut Client> {
        if let Some((_, cause)) = self.denied.as_ref().filter(|(denied, _)| denied == vhost) {
            return Err(Failure::new(Exit::Denied, cause));
        }
        if self.connection.as_ref().is_none_or(|(open, _)| open != vhost) {
            self.hang_up().await;
            let connected = self.connect(vhost).await;
            let refusal = connected.as_ref().err().filter(|failure| failure.exit == Exit::Denied);
            self.denied = refusal.map(|failure| (vhost.to_owned(), failure.to_string()));
            self.connection = Some((vhost.to_owned(), connected?));
        }
        Ok(&mut self.connection.as_mut().expect("it has just been opened").1)
    }

    /// Nothing depends on the answer: a count has followed every acknowledgement.
    pub async fn hang_up(&mut self) {
        if let Some((_, client)) = self.connection.take() {
            _ = client.close().await;
        }
    }

    async fn connect(&self, vhost: &str) -> Outcome<Client> {
        let unreachable = |cause: &str| {
            let cause =
                format!("port {} of {}: {cause}. Say with --from-amqp where it speaks AMQP", self.port, self.host);
            Failure::new(Exit::Unreachable, format!("cannot reach the old broker at {cause}"))
        };
        let mut client = Client::dial(&self.host, self.port, self.tls.clone())
            .await
            .map_err(|error| unreachable(&error.to_string()))?;
        let greeting = client.receive().await.map_err(|failure| unreachable(&failure.reason))?;
        let Method::ConnectionStart(start) = greeting else { return Err(unexpected(greeting)) };
        // Behind a container's port mapping, the port that the API names may well be the new broker's.
        if (start.server_properties.get("product") == Some(PRODUCT.into())) != self.is_shardmq {
            return Err(unreachable("another broker answers"));
        }
        let response = format!("\0{}\0{}", self.api.login.user, self.api.login.password);
        client.log_in("PLAIN", &response, vhost).await?;
        Ok(client)
    }
}

pub(super) fn unexpected(method: Method<'_>) -> Failure {
    Failure::new(Exit::Failed, format!("the old broker has sent an unexpected {method:?}"))
}

/// With its port, and whether it asks for TLS.
fn parse_amqp_url(text: &str) -> Outcome<(Url, u16, bool)> {
    let is_bare = |url: &Url| url.has_host() && url.username().is_empty() && matches!(url.path(), "" | "/");
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "amqp" | "amqps") && is_bare(url));
    let url = url.ok_or_else(|| {
        Failure::new(
            Exit::Usage,
            "--from-amqp looks like amqp://HOST:5672 or amqps://HOST:5671. The login is that of --from",
        )
    })?;
    let is_secure = url.scheme() == "amqps";
    let port = url.port().unwrap_or(if is_secure { TLS_PORT } else { PORT });
    Ok((url, port, is_secure))
}
