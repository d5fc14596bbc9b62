// The parts of the API that were made for these pages.

import assert from "node:assert/strict";
import { test } from "node:test";
import { broker, channel, queueOf } from "../fixture.js";

test("a page that is sorted by a figure agrees with the whole list", async () => {
  await broker.api("PUT", "vhosts/ranked", {});
  const { channel: own } = await broker.connect("ranker", "ranked");
  for (const [name, length] of Object.entries({ a: 2, b: 0, c: 3, d: 2, e: 1 })) {
    await own.assertQueue(name);
    for (let left = length; left > 0; left--) own.sendToQueue(name, Buffer.alloc(10 - length * 3));
  }
  await own.waitForConfirms();
  await own.get("c");
  for (const sort of [
    "messages",
    "messages_ready",
    "messages_unacknowledged",
    "messages_delayed",
    "messages_dlx",
    "message_bytes_ready",
    "consumers",
  ]) {
    for (const reverse of [false, true]) {
      const route = `queues/ranked?columns=name&sort=${sort}&sort_reverse=${reverse}`;
      const { items } = await broker.api("GET", `${route}&page=2&page_size=2`);
      assert.deepEqual(items, (await broker.api("GET", route)).slice(2, 4), route);
    }
  }
});

test("a trace follows copies, ends in a cycle, and refuses what is malformed", async () => {
  await Promise.all(["to", "cc"].map((name) => queueOf(name, [])));
  const trace = (exchange, routing_key, properties) =>
    broker.api("POST", `exchanges/%2F/${exchange}/route`, { routing_key, properties });
  assert.deepEqual((await trace("amq.default", "to", { headers: { BCC: ["cc", "no"] } })).queues, ["cc", "to"]);
  await Promise.all(["ping", "pong"].map((name) => channel.assertExchange(name, "fanout")));
  await channel.bindExchange("pong", "ping", "");
  await channel.bindExchange("ping", "pong", "");
  await channel.bindQueue("to", "pong", "");
  const { hops } = await trace("ping", "");
  const steps = hops.map(({ source, destination }) => `${source} ${destination}`);
  assert.deepEqual(steps.sort(), ["ping pong", "pong ping", "pong to"]);
  assert.equal(await trace("missing", ""), undefined);
  await assert.rejects(trace("ping", "x".repeat(256)), /longer than 255/);
});

test("the history is given from a moment on, and only to those who may monitor", async () => {
  const { samples } = await broker.api("GET", "history");
  assert.ok(samples.some(({ publish }) => publish > 0));
  assert.deepEqual((await broker.api("GET", `history?after=${samples[0].at}`)).samples[0], samples[1]);
  await broker.api("PUT", "users/plain", { password: "plain", tags: "management" });
  const headers = { authorization: `Basic ${btoa("plain:plain")}` };
  for (const [route, body] of [["history"], ["shards"], ["exchanges/%2F/amq.default/route", '{"routing_key": "to"}']]) {
    const { status } = await fetch(`${broker.url}api/${route}`, { method: body ? "POST" : "GET", headers, body });
    assert.equal(status, 401, route);
  }
});
