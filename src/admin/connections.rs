//! `/api/connections`, `/api/channels` and `/api/consumers`. Without the monitoring tag, a user sees
//! only their own connections and channels.

use std::net::IpAddr;

use axum::http::HeaderMap;
use serde::Serialize;
use serde_json::{Value, json};

use super::access::Role;
use super::call::{Call, done, found};
use super::failure::{Answer, Failure};
use super::figures;
use super::json::{Fields, Name};
use crate::catalog::QueueEntry;
use crate::connection::{ChannelReport, ConnectionReport, Peer, Transport};
use crate::model::QueueId;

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
struct ConnectionView {
    name: String,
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

async fn find(call: &Call) -> Answer<ConnectionView> {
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

fn channel_name(peer: &Peer, channel: &ChannelReport) -> String {
    format!("{} ({})", peer.name(), channel.id.number)
}

#[derive(Serialize)]
struct ConnectionDetails {
    name: String,
    peer_host: IpAddr,
    peer_port: u16,
}

#[derive(Serialize)]
struct ChannelView {
    name: String,
    number: u16,
    vhost: Name,
    user: Name,
    node: Name,
    state: &'static str,
    connection_details: ConnectionDetails,
    confirm: bool,
    transactional: bool,
    prefetch_count: u16,
    global_prefetch_count: u16,
    consumer_count: usize,
    messages_unacknowledged: u64,
    messages_unconfirmed: u64,
    messages_uncommitted: u64,
    acks_uncommitted: u64,
    message_stats: Value,
}

async fn channels(call: &Call) -> Answer<Vec<ChannelView>> {
    let mut views = Vec::new();
    for (ConnectionReport { peer, user, channels, .. }, vhost) in visible(call).await? {
        let (peer_host, peer_port) = (peer.address.ip(), peer.address.port());
        views.extend(channels.iter().map(|channel| ChannelView {
            name: channel_name(&peer, channel),
            number: channel.id.number,
            vhost: vhost.clone(),
            user: Name::from(&user),
            node: call.api.node.clone(),
            state: "running",
            connection_details: ConnectionDetails { name: peer.name(), peer_host, peer_port },
            confirm: channel.confirms,
            transactional: channel.transactional,
            prefetch_count: channel.prefetch,
            global_prefetch_count: channel.global_prefetch,
            consumer_count: channel.consumers.len(),
            messages_unacknowledged: channel.unacknowledged,
            messages_unconfirmed: channel.unconfirmed,
            messages_uncommitted: channel.uncommitted_messages,
            acks_uncommitted: channel.uncommitted_acks,
            message_stats: json!({ "publish": channel.published, "deliver_get": channel.delivered }),
        }));
    }
    Ok(views)
}

pub(super) async fn list_channels(call: Call) -> Answer {
    call.listing.all(channels(&call).await?, |view| (&view.vhost, &view.name))
}

pub(super) async fn list_channels_of_connection(call: Call) -> Answer {
    let name = find(&call).await?.name;
    let mut views = channels(&call).await?;
    views.retain(|view| view.connection_details.name == name);
    call.listing.all(views, |view| (&view.vhost, &view.name))
}

pub(super) async fn show_channel(call: Call) -> Answer {
    call.listing.one(found(channels(&call).await?.into_iter().find(|view| view.name == call.target.name))?)
}

#[derive(Serialize)]
struct QueueName {
    name: Name,
    vhost: Name,
}

#[derive(Serialize)]
pub(super) struct ConsumerView {
    consumer_tag: Name,
    queue: QueueName,
    channel_details: Value,
    ack_required: bool,
    exclusive: bool,
    prefetch_count: u16,
    active: bool,
    activity_status: &'static str,
    arguments: Fields,
}

pub(super) async fn consumers_of(call: &Call, chosen: impl Fn(&QueueEntry) -> bool) -> Vec<ConsumerView> {
    let (connections, mut consumers) = (figures::of_connections(&call.broker).await, Vec::new());
    for connection in &connections {
        let catalog = call.broker.catalog();
        for channel in &connection.channels {
            consumers.extend(channel.consumers.iter().filter_map(|consumer| {
                let queue = catalog.queue(consumer.queue).filter(|queue| !queue.spec.is_hidden() && chosen(queue))?;
                let name = QueueName { name: Name::from(&queue.spec.name), vhost: Name::from(&queue.spec.vhost) };
                Some((connection, channel, consumer, name))
            }));
        }
    }
    let ids: Vec<QueueId> = consumers.iter().map(|(_, _, consumer, _)| consumer.queue).collect();
    let reports = figures::of_queues(&call.broker, &ids).await;
    let views = consumers.into_iter().zip(reports).map(|((connection, channel, consumer, queue), report)| {
        let (active, activity_status) = match report.and_then(|report| report.sole_consumer) {
            Some(sole) if sole != (channel.id, consumer.id) => (false, "waiting"),
            Some(_) if !consumer.exclusive => (true, "single_active"),
            _ => (true, "up"),
        };
        let peer = &connection.peer;
        ConsumerView {
            consumer_tag: Name::from(&consumer.tag),
            queue,
            channel_details: json!({
                "name": channel_name(peer, channel), "number": channel.id.number, "connection_name": peer.name(),
                "peer_host": peer.address.ip(), "peer_port": peer.address.port(),
                "user": connection.user, "node": call.api.node,
            }),
            ack_required: !consumer.no_ack,
            exclusive: consumer.exclusive,
            prefetch_count: consumer.prefetch,
            active,
            activity_status,
            arguments: Fields(consumer.arguments.clone()),
        }
    });
    views.collect()
}

pub(super) async fn list_consumers(call: Call) -> Answer {
    let scope = call.read(|catalog| call.scope(catalog))?;
    let views = consumers_of(&call, |queue| scope.contains(&queue.vhost)).await;
    call.listing.all(views, |view| (&view.queue.vhost, &view.queue.name))
}
