"""A Celery task with a countdown waits in the broker, in Celery's chain of 28 delay queues, and then runs.

Celery builds the chain when a worker starts on a quorum queue, and leaves it in the broker.
`AMQP_URL` names the broker.
"""

import multiprocessing
import os
import time
import unittest
import uuid

from celery import Celery, signals
from kombu import Exchange, Queue

# Binary 101: the task waits at two levels and passes the other 26.
COUNTDOWN_S = 5
PATIENCE_S = 60

name = f"celery-{uuid.uuid4()}"
exchange = Exchange(name, type="topic")
queue = Queue(name, exchange, routing_key=name, queue_arguments={"x-queue-type": "quorum"})
app = Celery(broker=os.environ["AMQP_URL"], backend="rpc://")
app.conf.update(
    task_queues=[queue],
    task_default_queue=name,
    task_default_exchange=name,
    task_default_exchange_type="topic",
    broker_transport_options={"confirm_publish": True},
)


@app.task(bind=True)
def report(task):
    """When the task ran, and the queues in which it had expired, latest first."""
    return time.time(), [(death["queue"], death["reason"]) for death in task.request.headers["x-death"]]


class NativeDelay(unittest.TestCase):
    def setUp(self):
        forking = multiprocessing.get_context("fork")
        ready = forking.Event()
        signals.worker_ready.connect(lambda **_: ready.set(), weak=False)
        self.worker = forking.Process(target=app.worker_main, args=[["--quiet", "worker", "--concurrency=1"]])
        self.worker.start()
        self.addCleanup(self.stop_worker)
        self.assertTrue(ready.wait(PATIENCE_S), "the worker did not start")

    def stop_worker(self):
        self.worker.terminate()
        self.worker.join(PATIENCE_S)
        self.worker.kill()
        with app.connection() as connection:
            queue(connection).delete()
            exchange(connection).delete()

    def test_countdown(self):
        sent = time.time()
        ran, deaths = report.apply_async(countdown=COUNTDOWN_S).get(timeout=PATIENCE_S)
        self.assertEqual(deaths, [["celery_delayed_0", "expired"], ["celery_delayed_2", "expired"]])
        self.assertGreaterEqual(ran - sent, COUNTDOWN_S)


if __name__ == "__main__":
    unittest.main(verbosity=2)
