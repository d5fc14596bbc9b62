// A broker of its own and a browser, for the tests and the screenshots.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { createInterface } from "node:readline";
import amqp from "amqplib";
import { chromium } from "playwright-core";

const PATIENCE_MS = 20_000;

export const escaped = (fixed, ...names) => String.raw(fixed, ...names.map(encodeURIComponent));

export async function startBroker(shards) {
  const folder = await mkdtemp(`${tmpdir()}/shardmq-ui-`);
  const listen = ["--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0", "--metrics-listen", "off"];
  const options = [...listen, "--shards", String(shards), "--data-dir", folder, "--log-format", "json"];
  const child = spawn(process.env.SHARDMQ, options, { stdio: ["ignore", "ignore", "pipe"] });
  process.on("exit", () => child.kill("SIGKILL"));
  const [addresses, log] = [{}, []];
  await new Promise((resolve, reject) => {
    child.on("error", reject).on("exit", () => reject(new Error(`the broker ended:\n${log.join("\n")}`)));
    createInterface({ input: child.stderr }).on("line", (line) => {
      log.push(line);
      const { message, address } = line.startsWith("{") ? JSON.parse(line).fields : {};
      addresses[message] = address;
      if (addresses.listening && addresses["listening for HTTP"]) resolve();
    });
  });
  const url = `http://${addresses["listening for HTTP"]}/`;
  return {
    url,
    async api(method, route, body) {
      const headers = { authorization: `Basic ${btoa("guest:guest")}` };
      const response = await fetch(`${url}api/${route}`, { method, headers, body: JSON.stringify(body) });
      const text = await response.text();
      assert.ok(response.ok || response.status === 404, `${method} ${route}: ${text}`);
      return response.ok && text ? JSON.parse(text) : undefined;
    },
    async connect(name, vhost = "/") {
      const target = `amqp://guest:guest@${addresses.listening}/${encodeURIComponent(vhost)}`;
      const connection = await amqp.connect(target, { clientProperties: { connection_name: name } });
      // Tests close connections from the broker's side.
      connection.on("error", () => {});
      return { connection, channel: await connection.createConfirmChannel() };
    },
    async stop() {
      if (child.kill("SIGKILL")) await once(child, "exit");
      await rm(folder, { recursive: true, force: true });
    },
  };
}

export const startBrowser = () => chromium.launch({ executablePath: process.env.CHROMIUM, args: ["--disable-gpu"] });

/** A tab at the login form. Its `faults` are script errors, breaches of the policy, and requests to other places. */
export async function openTab(browser, broker, options) {
  const tab = await (await browser.newContext({ reducedMotion: "reduce", ...options })).newPage();
  tab.setDefaultTimeout(PATIENCE_MS);
  tab.faults = [];
  tab.on("pageerror", (error) => tab.faults.push(error.stack));
  tab.on("dialog", (dialog) => tab.faults.push(`a script has said ${dialog.message()}`));
  tab.on("request", (request) => request.url().includes(broker.url) || tab.faults.push(request.url()));
  tab.on("console", (message) => {
    const isRefusal = message.location().url.includes("/api/");
    if (message.type() === "error" && !isRefusal) tab.faults.push(message.text());
  });
  if (process.env.FROM_SOURCE) {
    await tab.route(`${broker.url}ui/**`, (route) =>
      route.fulfill({ path: `src/admin${new URL(route.request().url()).pathname}` }),
    );
  }
  await tab.goto(broker.url);
  return tab;
}

export async function logIn(tab, name = "guest", password = "guest") {
  await tab.getByLabel("User").fill(name);
  await tab.getByLabel("Password").fill(password);
  await tab.keyboard.press("Enter");
}

/** Returns once the page has taken the place of the last one. */
export async function visit(tab, place) {
  const last = await tab.locator(".page h1").elementHandle();
  await tab.evaluate((hash) => {
    if (location.hash === hash) dispatchEvent(new HashChangeEvent("hashchange"));
    location.hash = hash;
  }, `#/${place}`);
  await last.waitForElementState("hidden");
}
