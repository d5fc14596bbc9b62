//! `/api/channels`: those of the connections that the user may see.

use std::net::IpAddr;

use serde::Serialize;
use serde_json::{Value, json};

use super::call::{Call, found};
use super::connections;
use super::failure::Answer;
use super::json::Name;
use crate::connection::{ChannelReport, ConnectionReport, Peer};

pub(super) fn name_of(peer: &Peer, channel: &ChannelReport) -> String {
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
    for (ConnectionReport { peer, user, channels, .. }, vhost) in connections::visible(call).await? {
        let (peer_host, peer_port) = (peer.address.ip(), peer.address.port());
        views.extend(channels.iter().map(|channel| ChannelView {
            name: name_of(&peer, channel),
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

pub(super) async fn list(call: Call) -> Answer {
    call.listing.all(channels(&call).await?, |view| (&view.vhost, &view.name))
}

pub(super) async fn list_of_connection(call: Call) -> Answer {
    let name = connections::find(&call).await?.name;
    let mut views = channels(&call).await?;
    views.retain(|view| view.connection_details.name == name);
    call.listing.all(views, |view| (&view.vhost, &view.name))
}

pub(super) async fn show(call: Call) -> Answer {
    call.listing.one(found(channels(&call).await?.into_iter().find(|view| view.name == call.target.name))?)
}
