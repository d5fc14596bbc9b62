//! Browsing, moving and pausing a queue. AMQP has no words for these, so rights are checked here.

use std::collections::BTreeMap;

use axum::extract::Query;
use axum::http::Uri;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::oneshot;

use super::call::{Call, done, found, reply};
use super::failure::{Answer, Failure};
use super::json::{Name, loose};
use super::messages::{ContentView, Cut, Encoding};
use super::{figures, queues};
use crate::catalog::{Catalog, Change, Resource, Right};
use crate::limits::BROWSE_MESSAGES_MAX;
use crate::model::{Millis, QueueId, QueueType, Record};
use crate::queue::{Destination, Glimpse, Move, Obstacle, Page};
use crate::shard::{Shard, Tell};

const BROWSE_MESSAGES: usize = 20;

/// A sequence number. It travels as text, since a JavaScript number can't hold every one.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
struct MessageId(u64);

impl From<MessageId> for String {
    fn from(id: MessageId) -> Self {
        id.0.to_string()
    }
}

impl TryFrom<String> for MessageId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(Self).map_err(|_| "not the id of a message")
    }
}

fn require(call: &Call, catalog: &Catalog, right: Right, resource: Resource<'_>) -> Answer<()> {
    let permission = catalog.permission(call.vhost(catalog)?, &call.user.name);
    let refused = || Failure::not_authorised("User not authorised to access virtual host");
    Ok(permission.ok_or_else(refused)?.check(right, resource)?)
}

/// The queue in the path, if the user has this right to it.
fn queue_for(call: &Call, catalog: &Catalog, right: Right) -> Answer<QueueId> {
    let queue = queues::find(call, catalog)?;
    require(call, catalog, right, queue.spec.resource())?;
    if queue.spec.owner.is_some() {
        return Err(Failure::bad_request(format!("{} is exclusive to its connection", queue.spec.resource())));
    }
    Ok(queue.id)
}

/// Has the queue's shard do one step of an errand.
pub(super) async fn step<T: Send + 'static>(
    call: &Call,
    queue: QueueId,
    errand: T,
    start: fn(&mut Shard, QueueId, T, Tell<T>),
) -> Answer<T> {
    let (sender, receiver) = oneshot::channel();
    call.broker
        .ask(queue.shard, move |shard| start(shard, queue, errand, Box::new(|done| _ = sender.send(done))))
        .await;
    receiver.await.map_err(|_| Failure::unavailable("the queue has been deleted, or the broker is stopping"))
}

async fn ready(call: &Call, queue: QueueId) -> u64 {
    figures::of_queues(&call.broker, &[queue]).await.pop().flatten().map_or(0, |report| report.gauges.ready)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PageWish {
    from: Option<MessageId>,
    position: u64,
    count: Option<usize>,
    truncate: Option<usize>,
    encoding: Encoding,
}

#[derive(Serialize)]
struct GlimpseView {
    id: MessageId,
    queued_at: Millis,
    redelivered: bool,
    #[serde(flatten)]
    content: ContentView,
}

pub(super) async fn browse(uri: Uri, mut call: Call) -> Answer {
    let Query(wish) = Query::<PageWish>::try_from_uri(&uri).map_err(Failure::bad_request)?;
    let count = wish.count.unwrap_or(BROWSE_MESSAGES);
    if !(1..=BROWSE_MESSAGES_MAX).contains(&count) {
        return Err(Failure::bad_request(format!("count must be from 1 to {BROWSE_MESSAGES_MAX}")));
    }
    call.reserve_for_messages().await?;
    let queue = call.read(|catalog| queue_for(&call, catalog, Right::Read))?;
    let mut page = Page::new(wish.from.map(|id| id.0), wish.position, count);
    while !page.is_complete() {
        page = step(&call, queue, page, Shard::browse).await?;
    }
    let view = |Glimpse { sequence, redelivered, record }| {
        let (record, cut) = (Record::first(&record), Cut { encoding: wish.encoding, truncate: wish.truncate });
        let content =
            ContentView::of([record.exchange(), record.routing_key()], record.properties(), record.body(), cut);
        GlimpseView { id: MessageId(sequence), queued_at: record.time(), redelivered, content }
    };

    #[derive(Serialize)]
    struct PageView {
        items: Vec<GlimpseView>,
        next: Option<MessageId>,
        messages_ready: u64,
    }
    let messages_ready = ready(&call, queue).await;
    reply(PageView {
        items: page.messages.into_iter().map(view).collect(),
        next: page.next.map(MessageId),
        messages_ready,
    })
}

/// A misspelt limit must not move everything.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MoveWish {
    to: Option<Name>,
    #[serde(default, deserialize_with = "loose")]
    count: Option<u64>,
    ids: Option<Vec<MessageId>>,
}

pub(super) async fn move_to(call: Call) -> Answer {
    let wish: MoveWish = call.body()?;
    let to = wish.to.as_deref().ok_or_else(|| Failure::bad_request("`to` must name a queue"))?;
    if to == call.target.name {
        return Err(Failure::bad_request("cannot move messages to the queue that they are in"));
    }
    let target = call.read(|catalog| Ok(catalog.require_queue(call.vhost(catalog)?, to)?.id))?;
    carry_out(&call, Destination::Queue(target), wish).await
}

pub(super) async fn retry(call: Call) -> Answer {
    let wish: MoveWish = call.body()?;
    if wish.to.is_some() {
        return Err(Failure::bad_request("a retry takes no `to`: each message goes back to where it died"));
    }
    carry_out(&call, Destination::Origin, wish).await
}

async fn carry_out(call: &Call, destination: Destination, wish: MoveWish) -> Answer {
    let check = |catalog: &Catalog| {
        require(call, catalog, Right::Write, Resource::exchange(&call.target.vhost, b""))?;
        let source = queue_for(call, catalog, Right::Read)?;
        if found(catalog.queue(source))?.spec.kind() == QueueType::Stream {
            return Err(Failure::bad_request("messages can't be taken out of a stream"));
        }
        Ok(source)
    };
    let source = call.read(check)?;
    let chosen = wish.ids.map(|ids| ids.iter().map(|id| id.0).collect());
    let mut pass = Move::new(destination, wish.count.unwrap_or(u64::MAX), chosen);
    while !pass.is_complete() {
        let _turn = call.api.large_bodies.acquire().await;
        call.read(check)?;
        pass = step(call, source, pass, Shard::move_lot).await?;
    }

    let (moved, left) = (pass.moved.values().sum::<u64>(), pass.left.values().sum::<u64>());
    let (user, vhost, queue) = (&*call.user.name, &call.target.vhost, &call.target.name);
    tracing::info!(user, vhost, queue, moved, left, "moved messages");
    let targets: BTreeMap<_, _> = call.read(|catalog| {
        Ok(pass.moved.iter().filter_map(|(&id, &count)| Some((catalog.queue(id)?.spec.name.clone(), count))).collect())
    })?;
    let left: BTreeMap<_, _> = pass.left.iter().map(|(&obstacle, count)| (name_of(obstacle), count)).collect();
    reply(json!({ "moved": moved, "targets": targets, "left": left, "messages_ready": ready(call, source).await }))
}

fn name_of(obstacle: Obstacle) -> &'static str {
    match obstacle {
        Obstacle::NotDeadLetter => "not_dead_letter",
        Obstacle::NoSuchQueue => "no_such_queue",
        Obstacle::Refused => "refused",
    }
}

pub(super) async fn pause<const PAUSED: bool>(call: Call) -> Answer {
    let spec =
        call.read(|catalog| Ok(found(catalog.queue(queue_for(&call, catalog, Right::Configure)?))?.spec.clone()))?;
    call.change(Change::PauseQueue { vhost: spec.vhost.clone(), name: spec.name.clone(), paused: PAUSED }).await?;
    let (user, vhost, queue) = (&*call.user.name, &*spec.vhost, &*spec.name);
    tracing::info!(user, vhost, queue, "{} a queue", if PAUSED { "paused" } else { "resumed" });
    done()
}
