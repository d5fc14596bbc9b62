//! What makes a binding, bindings between exchanges, and the extra keys of CC and BCC.

use crate::support::*;

#[apply(on_any_broker)]
fn a_binding_is_its_ends_key_and_arguments(broker: &Broker) {
    let channel = broker.channel();
    for kind in ["direct", "fanout", "topic"] {
        let exchange = channel.exchange(kind, kind);
        let queue = channel.bound_queue("queue", &exchange, "key");
        channel.bind(&exchange, &queue, "key");
        channel.bind_with(&exchange, &queue, "key", table! { "note" => 1 });
        channel.publish(&exchange, "key", "once");

        channel.unbind(&exchange, &queue, "key", table! {});
        channel.unbind(&exchange, &queue, "other", table! { "note" => 1 });
        channel.publish(&exchange, "key", "still");

        channel.unbind(&exchange, &queue, "key", table! { "note" => 1 });
        assert_eq!(channel.offer(&exchange, "key", "no more"), Outcome::Returned, "{kind}");
        assert_eq!(channel.drain(&queue), ["once", "still"], "{kind}");
    }
}

#[apply(on_any_broker)]
fn unbinding_what_is_not_there_succeeds(broker: &Broker) {
    let channel = broker.channel();
    let missing = broker.name("missing");
    let refusal = channel.refusal(|channel| {
        channel.unbind(&missing, &missing, "key", table! {});
        channel.unbind_exchange(&missing, &missing, "key");
    });
    assert_eq!(refusal, None);
}

#[apply(on_any_broker)]
fn a_change_holds_for_every_connection_once_it_is_answered(broker: &Broker) {
    let admin = broker.channel();
    let publishers: [_; SEVERAL] = std::array::from_fn(|_| broker.channel());
    let exchange = admin.exchange("exchange", "direct");
    for (index, publisher) in publishers.iter().enumerate() {
        let queue = admin.bound_queue(&format!("queue-{index}"), &exchange, "key");
        assert_eq!(publisher.offer(&exchange, "key", "bound"), Outcome::Acked);
        admin.unbind(&exchange, &queue, "key", table! {});
        assert_eq!(publisher.offer(&exchange, "key", "unbound"), Outcome::Returned);
        assert_eq!(admin.drain(&queue), ["bound"]);
    }
}

#[apply(on_any_broker)]
fn exchanges_pass_messages_on_under_their_first_address(broker: &Broker) {
    let channel = broker.channel();
    let (front, back) = (channel.exchange("front", "topic"), channel.exchange("back", "direct"));
    channel.bind_exchange(&front, &back, "eu.*");
    let queue = channel.bound_queue("queue", &back, "eu.paris");
    channel.bind(&back, &queue, "us.austin");

    assert_eq!(channel.offer(&front, "us.austin", "stopped in front"), Outcome::Returned);
    assert_eq!(channel.offer(&front, "eu.rome", "stopped at the back"), Outcome::Returned);
    channel.publish(&front, "eu.paris", "through");
    let message = channel.get(&queue);
    assert_eq!([&message.exchange, &message.routing_key, &message.body], [&front, "eu.paris", "through"]);

    channel.unbind_exchange(&front, &back, "eu.*");
    assert_eq!(channel.offer(&front, "eu.paris", "unbound"), Outcome::Returned);
}

#[apply(on_any_broker)]
fn loops_and_parallel_paths_give_one_copy(broker: &Broker) {
    let channel = broker.channel();
    let exchanges = ["a", "b", "c"].map(|label| channel.exchange(label, "fanout"));
    let queue = channel.queue("queue");
    for source in &exchanges {
        channel.bind(source, &queue, "");
        exchanges.iter().for_each(|target| channel.bind_exchange(source, target, ""));
    }
    channel.publish(&exchanges[0], "", "once");
    assert_eq!(channel.drain(&queue), ["once"]);
}

#[apply(on_any_broker)]
fn cc_and_bcc_add_keys_and_bcc_is_hidden(broker: &Broker) {
    let channel = broker.channel();
    let queues = ["to", "cc", "bcc"].map(|label| channel.queue(label));
    let [to, cc, bcc] = &queues;
    for exchange in [String::new(), channel.exchange("direct", "direct"), channel.exchange("topic", "topic")] {
        if !exchange.is_empty() {
            queues.iter().for_each(|queue| channel.bind(&exchange, queue, queue));
        }
        channel.publish_with(&exchange, to, "memo", headers(table! { "CC" => [cc, to], "BCC" => [bcc], "own" => 1 }));
        for queue in &queues {
            let message = channel.get(queue);
            assert_eq!(&message.routing_key, to);
            assert_eq!(message.properties, headers(table! { "CC" => [cc, to], "own" => 1 }));
            assert_eq!(channel.ready(queue), 0);
        }
    }
}

#[apply(on_any_broker)]
fn cc_and_bcc_must_be_arrays(broker: &Broker) {
    let channel = broker.channel();
    for key in ["CC", "BCC"] {
        let detail = format!("invalid message: {{unacceptable_type_in_header,\"{key}\",longstr}}");
        channel.refuses(406, detail, |channel| channel.send_with("anywhere", "memo", headers(table! { key => "one" })));
    }
}
