"""The classic messaging patterns, with pika. `AMQP_URL` names the broker."""

import os
import unittest
import uuid
from itertools import islice

import pika
from pika.exceptions import NackError, UnroutableError

PATIENCE_S = 10


def deliveries(channel, queue, **options):
    """Yields (method, properties, text) for each message that the broker pushes."""
    for method, properties, body in channel.consume(queue, inactivity_timeout=PATIENCE_S, **options):
        if method is None:
            raise TimeoutError(f"nothing came from {queue}")
        yield method, properties, body.decode()


class Patterns(unittest.TestCase):
    def setUp(self):
        self.name = f"pika-{uuid.uuid4()}"
        self.publisher = self.connect()
        self.publisher.confirm_delivery()

    def connect(self):
        """A channel on a connection of its own, as another program would have."""
        connection = pika.BlockingConnection(pika.URLParameters(os.environ["AMQP_URL"]))
        self.addCleanup(lambda: connection.is_open and connection.close())
        return connection.channel()

    def declare_queue(self, **options):
        self.publisher.queue_declare(self.name, durable=True, **options)
        self.addCleanup(self.publisher.queue_delete, self.name)

    def subscribe(self, keys):
        channel = self.connect()
        queue = channel.queue_declare("", exclusive=True).method.queue
        for key in keys:
            channel.queue_bind(queue, self.name, key)
        return channel, queue

    def assert_routes(self, kind, published, expected):
        """`expected` pairs each subscriber's binding keys with the published keys that must reach it."""
        self.publisher.exchange_declare(self.name, kind)
        self.addCleanup(self.publisher.exchange_delete, self.name)
        subscribers = [(*self.subscribe(keys), wanted) for keys, wanted in expected]
        for key in published:
            self.publisher.basic_publish(self.name, key, key)
        for channel, queue, wanted in subscribers:
            self.publisher.basic_publish("", queue, "end")
            texts = (text for _, _, text in deliveries(channel, queue, auto_ack=True))
            self.assertEqual(list(iter(texts.__next__, "end")), wanted)

    def test_work_queue(self):
        self.declare_queue()
        for task in "abcd":
            self.publisher.basic_publish("", self.name, task, pika.BasicProperties(delivery_mode=2))
        stuck, busy = self.connect(), self.connect()
        for worker in stuck, busy:
            worker.basic_qos(prefetch_count=1)
        self.assertEqual(next(deliveries(stuck, self.name))[2], "a")

        def work():
            for method, _, task in deliveries(busy, self.name):
                busy.basic_ack(method.delivery_tag)
                yield task, method.redelivered

        done = work()
        self.assertEqual(list(islice(done, 3)), [("b", False), ("c", False), ("d", False)])
        stuck.connection.close()
        self.assertEqual(next(done), ("a", True))

    def test_publish_subscribe(self):
        news = ["one", "two", "three"]
        self.assert_routes("fanout", news, [([""], news), (["ignored"], news), ([], [])])

    def test_routing(self):
        self.assert_routes(
            "direct",
            ["paid", "packed", "lost", "paid"],
            [(["paid"], ["paid", "paid"]), (["paid", "packed"], ["paid", "packed", "paid"])],
        )

    def test_topics(self):
        self.assert_routes(
            "topic",
            ["eu.paid", "us.paid", "eu", "eu.shop.lost", "us.lost"],
            [
                (["*.paid"], ["eu.paid", "us.paid"]),
                (["eu.#"], ["eu.paid", "eu", "eu.shop.lost"]),
                (["us.*", "#.lost"], ["us.paid", "eu.shop.lost", "us.lost"]),
            ],
        )

    def assert_calls_are_answered(self, client, reply_queue):
        self.declare_queue()
        server, answers = self.connect(), {}

        def on_answer(_channel, _method, properties, body):
            answers[properties.correlation_id] = int(body)
            if len(answers) == 3:
                client.stop_consuming()

        client.basic_consume(reply_queue, on_answer, auto_ack=True)
        for number in "3", "4", "5":
            call = pika.BasicProperties(reply_to=reply_queue, correlation_id=f"call {number}")
            client.basic_publish("", self.name, number, call)
        for method, call, number in islice(deliveries(server, self.name), 3):
            answer = pika.BasicProperties(correlation_id=call.correlation_id)
            server.basic_publish("", call.reply_to, str(int(number) ** 2), answer)
            server.basic_ack(method.delivery_tag)
        client.connection.call_later(PATIENCE_S, client.stop_consuming)
        client.start_consuming()
        self.assertEqual(answers, {"call 3": 9, "call 4": 16, "call 5": 25})

    def test_rpc_with_a_reply_queue(self):
        self.assert_calls_are_answered(*self.subscribe([]))

    def test_rpc_with_direct_reply_to(self):
        self.assert_calls_are_answered(self.connect(), "amq.rabbitmq.reply-to")

    def test_confirms(self):
        self.declare_queue(arguments={"x-max-length": 2, "x-overflow": "reject-publish"})
        for body in "first", "second":
            self.publisher.basic_publish("", self.name, body, mandatory=True)
        with self.assertRaises(NackError):
            self.publisher.basic_publish("", self.name, "one too many")
        with self.assertRaises(UnroutableError):
            self.publisher.basic_publish("", f"{self.name}-missing", "lost", mandatory=True)
        self.assertEqual(self.publisher.queue_declare(self.name, passive=True).method.message_count, 2)


if __name__ == "__main__":
    # pika deprecates BlockingConnection, but it is what most programs use.
    unittest.main(verbosity=2, warnings="ignore")
