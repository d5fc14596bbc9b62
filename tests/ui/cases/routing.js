// Exchanges, their bindings, and the tester.

import assert from "node:assert/strict";
import { test } from "node:test";
import { broker, channel, depth, dialog, eventually, fill, press, queueOf, sees, submit, tab } from "../fixture.js";
import { visit } from "../harness.js";

const lit = () => tab.locator(".diagram .taken a").allTextContents();

test("an exchange is made and bound, and the tester follows a message as the router does", async () => {
  await Promise.all(["eu", "big", "rest"].map((name) => queueOf(name, [])));
  await channel.bindQueue("big", "amq.headers", "", { size: 5 });
  await channel.bindQueue("rest", "amq.fanout", "");
  await visit(tab, "exchanges");
  await press("New exchange");
  await press("alternate-exchange", dialog);
  await fill({ Name: "shop", "alternate-exchange": "amq.fanout" });
  await dialog.getByLabel("Type").selectOption("topic");
  await submit("Create exchange");
  for (const [kind, name, key] of [
    ["queue", "eu", "*.eu.#"],
    ["exchange", "amq.headers", "order.#"],
  ]) {
    await press("Bind");
    await dialog.locator("select").selectOption(kind);
    await fill({ Name: name, "Binding key": key });
    await submit("Bind");
  }

  await tab.getByLabel("Routing key").fill("other");
  await eventually(["amq.fanout"], lit);
  await tab.getByLabel("Routing key").fill("order.us");
  await sees("It would reach no queue");
  await tab.getByLabel("Routing key").fill("order.eu.paid");
  await press("Add header");
  await tab.getByLabel("Name of the header").fill("size");
  await tab.getByLabel("Value of the header").fill("5");
  await sees("It would reach 2 queues");
  assert.deepEqual(await lit(), ["amq.headers", "eu"]);
  assert.deepEqual([await depth("eu"), await depth("big"), await depth("rest")], [0, 0, 0]);
  channel.publish("shop", "order.eu.paid", Buffer.from(""), { headers: { size: 5 } });
  await channel.waitForConfirms();
  assert.deepEqual([await depth("eu"), await depth("big"), await depth("rest")], [1, 1, 0]);

  await press("Unbind *.eu.#");
  await submit("Remove binding");
  await sees("It would reach 1 queue.");
  await press("Delete");
  await submit("Delete exchange");
  assert.equal(await broker.api("GET", "exchanges/%2F/shop"), undefined);
});

test("a stream and a delayed exchange are made, and what waits in either kind of delay is counted", async () => {
  await visit(tab, "queues");
  await press("New queue");
  await dialog.getByLabel("Type").selectOption("stream");
  await press("x-max-age", dialog);
  await fill({ Name: "events", "x-max-age": "7D" });
  await submit("Create queue");
  await sees("stream, durable");
  await visit(tab, "exchanges");
  await press("New exchange");
  await fill({ Name: "later" });
  await dialog.getByLabel("Type").selectOption("x-delayed-message");
  await dialog.getByLabel("Then routes as").selectOption("fanout");
  await submit("Create exchange");
  await channel.bindQueue("events", "later", "");
  channel.publish("later", "", Buffer.from("now"));
  channel.publish("later", "", Buffer.from("in an hour"), { headers: { "x-delay": 3_600_000 } });
  await sees("1 delayed");
  assert.ok(!(await broker.api("GET", "definitions")).queues.some(({ name }) => name === "later"));
  await tab.getByLabel("Routing key").press("Enter");
  await eventually(["events"], lit);

  const retries = { "x-delayed-retry-type": "all", "x-delayed-retry-min": 3_600_000 };
  await queueOf("retried", ["again"], { arguments: retries });
  channel.reject(await channel.get("retried"));
  await visit(tab, "queues?q=retried");
  await press("Delayed");
  await tab.getByRole("link", { name: "retried" }).click();
  await sees("Delayed1not yet due");
});
