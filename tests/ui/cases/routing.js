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
