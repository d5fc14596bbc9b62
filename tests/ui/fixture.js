// What the tests share: one broker, one tab with guest logged in, and the words that they are written in.

import assert from "node:assert/strict";
import { after, afterEach } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { logIn, openTab, startBroker, startBrowser } from "./harness.js";

export const [broker, browser] = await Promise.all([startBroker(2), startBrowser()]);
export const tab = await openTab(browser, broker);
export const { channel, connection } = await broker.connect("tests");
export const dialog = tab.getByRole("dialog");
await logIn(tab);

afterEach(() => assert.deepEqual(tab.faults.splice(0), []));
after(() => Promise.all([browser.close(), broker.stop()]));

export const press = (name, within = tab.locator("main")) => within.getByRole("button", { name, exact: true }).click();

export const sees = (text, within = tab.locator("main")) => within.getByText(text).first().waitFor();

export async function fill(fields) {
  for (const [label, value] of Object.entries(fields))
    await dialog.getByLabel(label, { exact: true }).last().fill(value);
}

/** Sends the open dialog's form, and waits until that has worked. */
export async function submit(action) {
  await press(action, dialog);
  await tab.locator("dialog").waitFor({ state: "detached" });
}

export async function eventually(expected, look) {
  for (let tries = 0; tries < 400 && !isDeepStrictEqual(await look(), expected); tries++) await sleep(50);
  assert.deepEqual(await look(), expected);
}

export const depth = async (queue) => (await channel.checkQueue(queue)).messageCount;

export async function queueOf(name, bodies, options) {
  await channel.assertQueue(name, options);
  for (const body of bodies) channel.sendToQueue(name, Buffer.from(body));
  await channel.waitForConfirms();
}
