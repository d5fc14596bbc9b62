//! Direct reply-to: answers that reach a requester without a queue.

use crate::support::*;

const REPLY_TO: &str = "amq.rabbitmq.reply-to";

fn ask(channel: &Channel, queue: &str, body: &str) {
    channel.send_with(queue, body, properties().with_reply_to(REPLY_TO.into()).with_correlation_id(body.into()));
}

fn reply_address(request: &Message) -> String {
    request.properties.reply_to().as_ref().expect("a request says where to reply").to_string()
}

#[apply(on_any_broker)]
fn each_requester_gets_its_own_replies(broker: &Broker) {
    let server = broker.channel();
    let queue = server.queue("requests");
    let requesters: [_; SEVERAL] = std::array::from_fn(|index| {
        let channel = broker.channel();
        let replies = channel.consume_no_ack(REPLY_TO);
        ask(&channel, &queue, &index.to_string());
        replies
    });
    for request in server.consume_no_ack(&queue).take(SEVERAL) {
        let address = reply_address(&request);
        assert!(address.starts_with("amq.rabbitmq.reply-to."), "{address}");
        assert_eq!(request.properties.correlation_id().as_ref().unwrap().as_str(), request.body);
        server.send(&address, [format!("re: {}", request.body)]);
    }
    for (index, mut replies) in requesters.into_iter().enumerate() {
        assert_eq!(replies.receive().body, format!("re: {index}"));
        assert!(replies.cancel().is_empty());
    }
}

#[apply(on_any_broker)]
fn a_requester_needs_exactly_one_no_ack_consumer(broker: &Broker) {
    let channel = broker.channel();
    channel.refuses(406, "reply consumer cannot acknowledge", |channel| channel.consume(REPLY_TO));
    channel.refuses(406, "reply consumer already set", |channel| [(); 2].map(|()| channel.consume_no_ack(REPLY_TO)));

    let _on_another_channel = channel.consume_no_ack(REPLY_TO);
    channel.refuses(406, "fast reply consumer does not exist", |channel| ask(channel, "anywhere", "question"));
}

#[apply(on_any_broker)]
fn the_bare_name_passes_for_a_queue(broker: &Broker) {
    let channel = broker.channel();
    assert_eq!(channel.declare(REPLY_TO, Default::default(), table! {}), REPLY_TO);
    assert_eq!((channel.ready(REPLY_TO), channel.consumers(REPLY_TO)), (0, 1));
    assert_eq!(channel.delete_queue(REPLY_TO), 0);
    channel.refuses(404, format!("no queue '{REPLY_TO}' in vhost '/'"), |channel| channel.drain(REPLY_TO));
}

#[apply(on_any_broker)]
fn an_address_lives_as_long_as_its_consumer(broker: &Broker) {
    let (server, requester) = (broker.channel(), broker.channel());
    let queue = server.queue("requests");
    let replies = requester.consume_no_ack(REPLY_TO);
    ask(&requester, &queue, "question");
    let address = reply_address(&server.get(&queue));
    assert!(server.has_queue(&address));

    replies.cancel();
    assert!(!server.has_queue(&address));
    assert_eq!(server.offer("", &address, "too late"), Outcome::Acked);
}
