// Logging in, and using the pages by keyboard, by screen reader and on a phone.

import assert from "node:assert/strict";
import { test } from "node:test";
import axe from "axe-core";
import { broker, browser, dialog, eventually, queueOf, sees, tab } from "../fixture.js";
import { logIn, openTab, visit } from "../harness.js";

const focused = () => tab.evaluate(() => document.activeElement.textContent);

test("a user sees what their tags allow, and is logged out when their password changes", async (t) => {
  await broker.api("PUT", "users/zo%C3%AB", { password: "pä:ss", tags: "management" });
  const own = await openTab(browser, broker);
  t.after(() => own.context().close());
  await logIn(own, "zoë", "wrong");
  await sees("Wrong name or password", own);
  await logIn(own, "zoë", "pä:ss");
  await sees("Message rates", own);
  const sections = ["Overview", "Queues", "Exchanges", "Connections", "Consumers", "Policies"];
  assert.deepEqual(await own.locator("nav a").allTextContents(), sections);
  await broker.api("PUT", "users/zo%C3%AB", { password: "", tags: "management" });
  await own.getByLabel("Password").waitFor();
  assert.deepEqual(own.faults, []);
});

test("the keyboard alone finds a queue, opens a form and comes back, and updates keep the focus", async () => {
  await queueOf("needle", []);
  await visit(tab, "");
  await tab.keyboard.press("Control+k");
  await tab.keyboard.type("needl");
  await tab.keyboard.press("Enter");
  await eventually("needle", focused);
  await tab.keyboard.press("Tab");
  await tab.keyboard.press("Tab");
  assert.equal(await focused(), "Pause");
  await queueOf("needle", ["x".repeat(123)]);
  await sees("123 B");
  await tab.keyboard.press("Enter");
  await dialog.waitFor();
  await tab.keyboard.press("Escape");
  await eventually("Pause", focused);
});

test("pages pass axe's checks in light and dark, and fit a phone", async () => {
  const long = "long.".repeat(50);
  await queueOf(long, [long]);
  await broker.api("POST", `bindings/%2F/e/amq.topic/q/${long}`, { routing_key: long });
  await tab.evaluate(axe.source);
  const places = ["", "shards", "queues?q=long", `queues/%2F/${long}`, `queues/%2F/${long}/messages`];
  for (const [at, place] of [...places, `exchanges/%2F/amq.topic?key=${long}`, "vhosts"].entries()) {
    await tab.setViewportSize({ width: 1280, height: 720 });
    await tab.emulateMedia({ colorScheme: at % 2 ? "dark" : "light" });
    await visit(tab, place);
    const { violations } = await tab.evaluate(() => axe.run({ preload: false, resultTypes: ["violations"] }));
    assert.deepEqual(
      violations.flatMap(({ id, nodes }) => nodes.map(({ html }) => `${place}: ${id}: ${html}`)),
      [],
    );
    await tab.setViewportSize({ width: 360, height: 720 });
    assert.equal(await tab.evaluate(() => document.documentElement.scrollWidth), 360, place);
  }
  await tab.getByLabel("Menu").click();
  await tab.getByRole("link", { name: "Users" }).click();
  await sees("Who may log in");
});
