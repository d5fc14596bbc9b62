//! `/api/connections`. Without the monitoring tag, a user sees only their own.

use std::net::IpAddr;

use axum::http::HeaderMap;
use serde::Serialize;

use super::access::Role;
use super::call::{Call, done, found};
use super::failure::{Answer, Failure};
use super::figures;
use super::json::{Fields, Name};
use crate::connection::{ConnectionReport, Peer, Transport};

/// With the names of their virtual hosts.
pub(super) async fn visible(call: &Call) -> Answer<Vec<(ConnectionReport, Name)>> {
    let sees_all = call.is(Role::Monitoring);
    let vhost = call.read(|catalog| match call.target.vhost.as_str() {
        "" => Ok(None),
        name if sees_all => found(catalog.vhost(name).ok()).map(Some),
        _ => call.vhost(catalog).map(Some),
    })?;
    let mut reports = figures::of_connections(&call.broker).await;
    reports.retain(|report| (sees_all || report.user == call.user.name) && vhost.is_none_or(|id| id == report.vhost));
    let catalog = call.broker.catalog();
    let vhosts: Vec<Name> = reports.iter().map(|report| catalog.vhost_name(report.vhost).into()).collect();
    Ok(reports.into_iter().zip(vhosts).collect())
}

#[derive(Serialize)]
pub(super) struct ConnectionView {
    pub name: String,
    vhost: Name,
    user: Name,
    node: Name,
    state: &'static str,
    r#type: &'static str,
    protocol: &'static str,
    auth_mechanism: &'static str,
    ssl: bool,
    host: IpAddr,
    port: u16,
    peer_host: IpAddr,
    peer_port: u16,
    connected_at: u64,
    timeout: u64,
    frame_max: usize,
    channel_max: u16,
    channels: usize,
    recv_oct: u64,
    send_oct: u64,
    client_properties: Fields,
    #[serde(skip_serializing_if = "Option::is_none")]
    user_provided_name: Option<String>,
}

async fn connections(call: &Call) -> Answer<Vec<ConnectionView>> {
    let views = visible(call).await?.into_iter().map(|(report, vhost)| {
        let ConnectionReport { peer, particulars, .. } = report;
        let given_name = particulars.client_properties.as_table().get("connection_name");
        ConnectionView {
            name: peer.name(),
            vhost,
            user: Name(report.user),
            node: call.api.node.clone(),
            state: if report.is_blocked { "blocked" } else { "running" },
            r#type: "network",
            protocol: "AMQP 0-9-1",
            auth_mechanism: particulars.mechanism,
            ssl: peer.transport == Transport::Tls,
            host: peer.local_address.ip(),
            port: peer.local_address.port(),
            peer_host: peer.address.ip(),
            peer_port: peer.address.port(),
            connected_at: particulars.connected_at,
            timeout: report.heartbeat_seconds,
            frame_max: report.frame_max,
            channel_max: report.channel_max,
            channels: report.channels.len(),
            recv_oct: particulars.received_bytes,
            send_oct: particulars.sent_bytes,
            user_provided_name: given_name.and_then(|name| Some(name.as_str()?.to_owned())),
            client_properties: Fields(particulars.client_properties),
        }
    });
    Ok(views.collect())
}

pub(super) async fn find(call: &Call) -> Answer<ConnectionView> {
    found(connections(call).await?.into_iter().find(|view| view.name == call.target.name))
}

pub(super) async fn list(call: Call) -> Answer {
    call.listing.all(connections(&call).await?, |view| (&view.vhost, &view.name))
}

pub(super) async fn list_of_user(call: Call) -> Answer {
    let mut views = connections(&call).await?;
    views.retain(|view| *view.user == call.target.name);
    call.listing.all(views, |view| (&view.vhost, &view.name))
}

pub(super) async fn show(call: Call) -> Answer {
    call.listing.one(find(&call).await?)
}

pub(super) async fn close(headers: HeaderMap, call: Call) -> Answer {
    let ConnectionView { name, user, .. } = find(&call).await?;
    close_where(&call, &headers, user, move |peer| peer.name() == name).await
}

pub(super) async fn close_of_user(headers: HeaderMap, call: Call) -> Answer {
    close_where(&call, &headers, call.name()?, |_| true).await
}

async fn close_where(
    call: &Call,
    headers: &HeaderMap,
    user: Name,
    chosen: impl Fn(&Peer) -> bool + Clone + Send + 'static,
) -> Answer {
    if user.0 != call.user.name && !call.is(Role::Administrator) {
        return Err(Failure::not_authorised("User not authorised to access object"));
    }
    let reason = headers.get("x-reason").and_then(|reason| reason.to_str().ok());
    for shard in call.broker.shard_ids() {
        let (reason, user, chosen) =
            (reason.unwrap_or("Closed via management plugin").to_owned(), user.clone(), chosen.clone());
        let is_meant = move |peer: &Peer, name: &str| name == &*user && chosen(peer);
        call.broker.ask(shard, move |shard| shard.close_connections(&reason, is_meant)).await;
    }
    done()
}
