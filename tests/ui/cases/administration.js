// Virtual hosts, users, policies, definitions and connections.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { test } from "node:test";
import { broker, dialog, eventually, fill, press, sees, submit, tab } from "../fixture.js";
import { visit } from "../harness.js";

test("a virtual host, a user and a policy are made, changed, exported, deleted and imported", async () => {
  await visit(tab, "vhosts");
  await press("New virtual host");
  await fill({ Name: "test", "Most queues": "5" });
  await submit("Create virtual host");
  await sees("max-queues 5");

  await visit(tab, "users");
  await press("New user");
  await fill({ Name: "guest", Password: "secret" });
  await press("Create user", dialog);
  await sees("exists already", dialog);
  await fill({ Name: "ann" });
  await dialog.getByLabel("monitoring").check();
  await submit("Create user");
  await press("Grant access");
  await dialog.getByLabel("Virtual host").selectOption("test");
  await fill({ Write: "^ann" });
  await submit("Save");
  const rights = { user: "ann", vhost: "test", configure: ".*", write: "^ann", read: ".*" };
  assert.deepEqual(await broker.api("GET", "users/ann/permissions"), [rights]);

  await visit(tab, "policies");
  await press("New policy");
  await press("dead-letter-routing-key", dialog);
  await fill({ Name: "p", Pattern: "^x", "dead-letter-routing-key": "7" });
  await dialog.getByLabel("Virtual host").selectOption("test");
  await submit("Create policy");
  await press("Change p");
  await press("max-length", dialog);
  await fill({ "max-length": "7" });
  await submit("Save");
  const definition = async () => (await broker.api("GET", "policies/test/p"))?.definition;
  assert.deepEqual(await definition(), { "dead-letter-routing-key": "7", "max-length": 7 });

  await visit(tab, "definitions");
  const [download] = await Promise.all([tab.waitForEvent("download"), press("Download")]);
  await visit(tab, "vhosts");
  await press("Delete test");
  await submit("Delete virtual host");
  await eventually(1, () => tab.locator("tbody tr").count());
  await visit(tab, "definitions");
  const buffer = await readFile(await download.path());
  await tab.getByLabel("File").setInputFiles({ name: "saved.json", mimeType: "application/json", buffer });
  await press("Review and import…");
  await submit("Import");
  assert.equal((await definition())["max-length"], 7);
});

test("the chosen virtual host narrows the lists, and a connection is found by its consumer and closed", async () => {
  await broker.api("PUT", "vhosts/other", {});
  const { channel, connection } = await broker.connect("worker", "other");
  await channel.assertQueue("jobs");
  await channel.consume("jobs", () => {});
  await visit(tab, "queues");
  await tab.reload();
  await tab.getByLabel("Virtual host").selectOption("other");
  await eventually(["jobs"], () => tab.locator("tbody a").allTextContents());
  await visit(tab, "consumers");
  await tab.getByRole("link", { name: "127.0.0.1" }).click();
  await sees("worker");
  const closed = new Promise((resolve) => connection.once("close", resolve));
  await press("Close");
  await submit("Close connection");
  assert.equal((await closed).code, 320);
  await sees("No connections");
  await tab.getByLabel("Virtual host").selectOption("");
  await sees("tests");
});
