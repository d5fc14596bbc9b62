//! tx.select, tx.commit and tx.rollback, over queues on many shards.

use shardmq::amqp::method::*;

use crate::support::raw::*;
use crate::support::*;

#[apply(on_any_broker)]
fn publishes_appear_at_commit_and_never_after_rollback(broker: &Broker) {
    let (channel, observer) = (broker.plain_channel().transactional(), broker.channel());
    let queues = observer.several_queues();
    queues.iter().for_each(|queue| channel.send(queue, ["rolled back"]));
    channel.rollback();
    queues.iter().for_each(|queue| channel.send(queue, ["first", "second"]));
    assert_eq!(queues.each_ref().map(|queue| channel.ready(queue)), [0; SEVERAL]);

    channel.commit();
    channel.commit();
    queues.iter().for_each(|queue| channel.send(queue, ["abandoned"]));
    channel.close();
    for queue in &queues {
        assert_eq!(observer.drain(queue), ["first", "second"]);
    }
}

#[apply(on_any_broker)]
fn acks_and_rejects_take_effect_at_commit(broker: &Broker) {
    let observer = broker.channel();
    let queue = observer.queue("queue");
    observer.send(&queue, ["acked", "rejected", "requeued", "acked too late"]);
    let channel = broker.plain_channel().transactional();
    let [acked, rejected, requeued, late] = [(); 4].map(|()| channel.get(&queue).tag);
    channel.ack(acked);
    channel.reject(rejected);
    channel.requeue(requeued);
    assert_eq!(channel.ready(&queue), 0);

    channel.commit();
    observer.await_ready(&queue, 1);
    channel.ack(late);
    channel.close();
    observer.await_ready(&queue, 2);
    assert_eq!(observer.drain(&queue), ["requeued", "acked too late"]);
}

#[apply(on_any_broker)]
fn a_rollback_leaves_acked_deliveries_unacked(broker: &Broker) {
    let observer = broker.channel();
    let queue = observer.queue("queue");
    observer.send(&queue, ["acked again", "left"]);
    let channel = broker.plain_channel().transactional();
    let [first, second] = [(); 2].map(|()| channel.get(&queue).tag);
    channel.ack_through(second);
    channel.rollback();
    assert_eq!(channel.ready(&queue), 0);

    channel.ack(first);
    channel.commit();
    channel.close();
    assert_eq!(observer.await_message(&queue).body, "left");
    assert_eq!(observer.ready(&queue), 0);
}

#[apply(on_any_broker)]
fn the_mode_must_be_selected_and_excludes_confirms(broker: &Broker) {
    let channel = broker.channel();
    channel.refuses(406, "channel is not transactional", Channel::commit);
    channel.refuses(406, "channel is not transactional", Channel::rollback);
    channel
        .refuses(406, "cannot switch from confirm to tx mode", |channel| channel.clone().confirming().transactional());
    channel
        .refuses(406, "cannot switch from tx to confirm mode", |channel| channel.clone().transactional().confirming());
}

#[apply(on_any_broker)]
fn a_missing_exchange_fails_at_publish_and_returns_wait_for_commit(broker: &Broker) {
    let missing = broker.name("missing");
    let mut client = broker.raw();
    client.call(1, TxSelect {}, TxSelectOk {});
    client.publish(BasicPublish { mandatory: true, ..to_queue(&missing) }, b"returned");
    client.round_trip(1);
    client.send(1, TxCommit {});
    client.receive(1, BasicReturn::ID);
    assert_eq!(client.content().body(), b"returned");
    client.expect(1, TxCommitOk {});

    client.publish(BasicPublish { exchange: missing.as_bytes(), ..Default::default() }, b"lost");
    client.expect_channel_error(1, 404, &format!("no exchange '{missing}' in vhost '/'"), BasicPublish::ID);
}

#[apply(on_any_broker)]
fn a_commit_into_a_refusing_queue_is_partial(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.queue_with("queue", table! { "x-max-length" => 1, "x-overflow" => "reject-publish" });
    channel.refuses(406, "partial tx completion", |channel| {
        channel.clone().transactional().send(&queue, ["fits", "refused"]);
        channel.commit();
    });
    assert_eq!(channel.drain(&queue), ["fits"]);
}
