// Finding, making, browsing and emptying queues, and the figures about them.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { test } from "node:test";
import { broker, channel, depth, dialog, eventually, fill, press, queueOf, sees, submit, tab } from "../fixture.js";
import { visit } from "../harness.js";

const names = () => tab.locator("tbody a").allTextContents();
const previews = () => tab.locator(".preview").allTextContents();
const numbers = (from, to) => Array.from({ length: to - from }, (_, at) => String(from + at));

test("a queue is made, published to, paused, purged and deleted, and each loss is asked about", async () => {
  await visit(tab, "queues");
  await sees("No queues yet");
  await press("New queue");
  await press("x-max-length", dialog);
  await fill({ Name: "a/b c", "x-max-length": "7" });
  await dialog.getByLabel("Type").selectOption("quorum");
  await submit("Create queue");
  const stored = () => broker.api("GET", "queues/%2F/a%2Fb%20c");
  assert.deepEqual((await stored()).arguments, { "x-max-length": 7, "x-queue-type": "quorum" });

  await press("Publish");
  await fill({ Body: "hello" });
  await submit("Publish");
  await press("Pause");
  await submit("Pause queue");
  assert.equal((await stored()).state, "paused");
  await press("Resume");
  await eventually("running", async () => (await stored()).state);

  await press("Purge");
  await tab.keyboard.press("Enter");
  await dialog.waitFor({ state: "detached" });
  assert.equal(await depth("a/b c"), 1);
  await press("Purge");
  await submit("Purge queue");
  assert.equal(await depth("a/b c"), 0);
  await press("Delete");
  await submit("Delete queue");
  await sees("No queues yet");
});

test("the list is searched, sorted and paged, and the address remembers how", async () => {
  const queues = numbers(100, 220).map((number) => ({ vhost: "/", name: `q${number}`, durable: true }));
  await broker.api("POST", "definitions", { queues });
  await queueOf("q177", ["a", "b"]);
  await queueOf("q215", ["a"]);
  await visit(tab, "queues");
  await press("Next page");
  await eventually("q150", async () => (await names())[0]);
  await press("Ready");
  await eventually(["q177", "q215", "q100"], async () => (await names()).slice(0, 3));
  await tab.keyboard.press("/");
  await tab.keyboard.type("^Q21[45]");
  await sees("No queue matches");
  await tab.getByLabel("Regex").check();
  await eventually(["q215", "q214"], names);
  await tab.reload();
  await eventually(["q215", "q214"], names);
  await tab.getByRole("searchbox").fill("(");
  await sees("That pattern is not valid");
  await visit(tab, "queues?page=99");
  await sees("1–50 of 120");
});

test("browsing reaches deep, and neither consumes nor flags anything", async () => {
  await queueOf("deep", numbers(1, 5001));
  await visit(tab, "queues/%2F/deep/messages");
  await press("Next page");
  await eventually(numbers(21, 41), previews);
  await tab.getByLabel("Go to position").fill("4991");
  await tab.keyboard.press("Enter");
  await eventually(numbers(4991, 5001), previews);
  await press("Previous page");
  await eventually(numbers(4971, 4991), previews);
  const { content, fields } = await channel.get("deep", { noAck: true });
  assert.deepEqual([String(content), fields.redelivered, fields.messageCount], ["1", false, 4999]);
});

test("JSON is indented with its digits intact, and binary is dumped and downloaded", async () => {
  await queueOf("bodies", [[0xff, 0, 0x41]]);
  const headers = { id: { "!": "long", value: 9007199254740993n } };
  channel.sendToQueue("bodies", Buffer.from('{"id":9007199254740993,"a":[ ],"b":["x,\\"y"]}'), { headers });
  await channel.waitForConfirms();
  await visit(tab, "queues/%2F/bodies/messages");
  await tab.locator("summary").first().click();
  await sees("ff 00 41");
  const [download] = await Promise.all([tab.waitForEvent("download"), press("Download")]);
  assert.deepEqual([...(await readFile(await download.path()))], [0xff, 0, 0x41]);
  await tab.locator("summary").last().click();
  await sees("9007199254740993", tab.locator("dd"));
  const indented = '{\n  "id": 9007199254740993,\n  "a": [],\n  "b": [\n    "x,\\"y"\n  ]\n}';
  assert.equal(await tab.locator("pre").last().textContent(), indented);
});

test("dead letters go back, one or all, and the rest is moved", async () => {
  await queueOf("dead", []);
  await queueOf("work", ["1", "2", "3"], { deadLetterExchange: "", deadLetterRoutingKey: "dead" });
  for (let left = 3; left > 0; left--) channel.reject(await channel.get("work"), false);
  await eventually(3, () => depth("dead"));
  await queueOf("dead", ["never died"]);
  await visit(tab, "queues/%2F/dead/messages");
  await tab.locator("summary").nth(1).click();
  await press("Send back");
  await submit("Send back");
  await eventually(["1", "3", "never died"], previews);
  await press("Send dead letters back");
  await submit("Send back");
  await sees("Moved 2 messages to work. 1 stayed", tab);
  await press("Move messages");
  await fill({ "To queue": "nowhere" });
  await press("Move", dialog);
  await dialog.locator(".notice").waitFor();
  await fill({ "To queue": "work" });
  await submit("Move");
  await visit(tab, "queues/%2F/work/messages");
  await eventually(["2", "1", "3", "never died"], previews);
});

test("a stream's pages offer nothing that would take messages out", async () => {
  await queueOf("log", ["kept"], { arguments: { "x-queue-type": "stream" } });
  await visit(tab, "queues/%2F/log/messages");
  await sees("Kept1");
  await tab.locator("summary").click();
  await sees("Download");
  assert.equal(await tab.getByRole("button", { name: /Purge|Move/ }).count(), 0);
});

test("the charts follow the broker, and the shards name their hottest queues", async () => {
  await queueOf("hot", numbers(0, 3000));
  const { shard } = await broker.api("GET", "queues/%2F/hot");
  await visit(tab, "shards");
  await sees(/^hot$/, tab.locator(".shard").nth(shard));
  await visit(tab, "");
  const { queue_totals } = await broker.api("GET", "overview");
  await sees(`Ready${queue_totals.messages_ready.toLocaleString("en")}`);
});

test("the advice tells a hot queue from too few cores", async () => {
  const advise = (...busy) =>
    tab.evaluate(async (shares) => {
      const { advice } = await import("./ui/pages/shards.js");
      const hottest_queues = [{ vhost: "/", name: "firehose", rate: 90 }];
      return advice(shares.map((busy, shard) => ({ shard, busy, rate: 100, hottest_queues }))).textContent;
    }, busy);
  assert.match(await advise(0.1, 0.4), /There is room/);
  assert.match(await advise(0.1, 0.95), /Shard 1 is busy.*firehose has 90%/);
  assert.match(await advise(0.9, 0.95), /Every shard is busy.*more cores/);
});
