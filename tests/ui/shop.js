// A small shop's topology and traffic, so that screenshots have something to show.

import { setTimeout as sleep } from "node:timers/promises";

const DEAD = { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "payments.dead" };
const QUEUES = {
  "orders.fulfilment": { "x-queue-type": "quorum" },
  "orders.eu": {},
  "orders.analytics": { "x-max-length": 500_000 },
  payments: DEAD,
  "payments.dead": {},
  emails: { "x-max-priority": 5 },
  "audit.log": {},
  "search.index": {},
  thumbnails: {},
  unrouted: {},
};
const BINDINGS = [
  ["gateway", "shop", "order.#"],
  ["shop", "orders.fulfilment", "order.*.paid"],
  ["shop", "orders.eu", "order.eu.*"],
  ["shop", "orders.analytics", "order.#"],
  ["shop", "payments", "payment.*"],
  ["shop", "emails", "order.*.shipped"],
  ["shop", "emails", "user.created"],
  ["shop", "audit", "*.*.refunded"],
  ["audit", "audit.log", ""],
  ["strays", "unrouted", ""],
];
const EXCHANGES = { gateway: "topic", shop: "topic", audit: "fanout", strays: "fanout" };

const order = (number) =>
  Buffer.from(
    JSON.stringify({
      id: 48_000 + number,
      total: { amount: 1999 + number, currency: "EUR" },
      items: [{ sku: "MUG-01", quantity: 2 }],
      gift: false,
    }),
  );

async function declare(broker) {
  const own = { vhost: "/", durable: true };
  await broker.api("POST", "definitions", {
    queues: Object.entries(QUEUES).map(([name, table]) => ({ ...own, name, arguments: table })),
    exchanges: Object.entries(EXCHANGES).map(([name, type]) => ({
      ...own,
      name,
      type,
      arguments: name === "shop" ? { "alternate-exchange": "strays" } : {},
    })),
    bindings: BINDINGS.map(([source, destination, routing_key]) => ({
      ...own,
      source,
      destination,
      routing_key,
      destination_type: destination in QUEUES ? "queue" : "exchange",
    })),
    policies: [{ ...own, name: "short-lived", pattern: "^emails", definition: { "message-ttl": 86_400_000 } }],
    users: [
      { name: "checkout", tags: "" },
      { name: "grafana", tags: "monitoring" },
    ],
    permissions: [{ vhost: "/", user: "checkout", configure: "", write: "^shop$", read: "^orders\\." }],
  });
  await broker.api("PUT", "vhosts/staging", { description: "Before a release", limits: { "max-queues": 500 } });
  await broker.api("PUT", "queues/%2F/thumbnails/pause");
}

/** Returns what stops the traffic. */
export async function openShop(broker) {
  await declare(broker);
  const { channel } = await broker.connect("checkout");
  for (let number = 0; number < 64; number++) {
    const properties = { contentType: "application/json", messageId: `pay-${number}`, headers: { region: "eu" } };
    channel.publish("shop", "payment.capture", order(number), { ...properties, persistent: true });
  }
  for (const queue of ["orders.fulfilment", "orders.eu", "emails", "search.index", "payments"]) {
    const { channel: worker } = await broker.connect(`${queue}-worker`);
    await worker.prefetch(200);
    await worker.consume(queue, (one) => (queue === "payments" ? worker.reject(one, false) : worker.ack(one)));
  }
  const keys = ["order.eu.paid", "order.us.paid", "order.eu.shipped", "order.eu.created", "order.us.shipped"];
  let isOpen = true;
  const traffic = (async () => {
    for (let sent = 0; isOpen; await sleep(100)) {
      const seconds = performance.now() / 1000;
      const burst = 70 + 30 * Math.sin(seconds / 5) + 14 * Math.sin(seconds / 1.7);
      for (let left = burst; left > 0; left--) channel.publish("shop", keys[sent % keys.length], order(sent++));
      for (let left = burst / 3; left > 0; left--) channel.sendToQueue("search.index", order(sent));
      await channel.waitForConfirms();
    }
  })();
  return () => {
    isOpen = false;
    return traffic;
  };
}
