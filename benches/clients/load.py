"""The load of clients.sh, with pika."""

import sys
import time
from itertools import islice

import pika

BATCH = 1000
BODY_BYTES = 256


def main(url: str, seconds: int) -> None:
    parameters = pika.URLParameters(url)
    with pika.BlockingConnection(parameters) as publishing, pika.BlockingConnection(parameters) as consuming:
        producer, consumer = publishing.channel(), consuming.channel()
        queue = consumer.queue_declare("", exclusive=True).method.queue
        consumer.basic_qos(prefetch_count=500)
        deliveries = consumer.consume(queue, inactivity_timeout=20)
        count, end = 0, time.monotonic() + seconds
        while time.monotonic() < end:
            for number in range(count, count + BATCH):
                producer.basic_publish("", queue, number.to_bytes(4, "big").ljust(BODY_BYTES))
            for method, _, body in islice(deliveries, BATCH):
                if body is None or int.from_bytes(body[:4], "big") != count:
                    sys.exit(f"message {count} did not come next")
                consumer.basic_ack(method.delivery_tag)
                count += 1
    print(count)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
