// Users' text stays text, and other sites' pages get nowhere.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import { broker, browser, depth, dialog, press, queueOf, sees, tab } from "../fixture.js";
import { escaped, visit } from "../harness.js";

const MARKUP = `"'><img src=x onerror=alert(1)></script>&amp;%2F#?`;

test("markup in names, keys, headers and bodies is shown as it was written", async () => {
  const name = MARKUP;
  await broker.api("PUT", escaped`vhosts/${name}`, { description: name, tags: [name] });
  await broker.api("PUT", escaped`users/${name}`, { tags: [name] });
  const definition = { "dead-letter-exchange": name };
  await broker.api("PUT", escaped`policies/${name}/${name}`, { pattern: "<img", definition });
  const { channel, connection } = await broker.connect(name, name);
  await channel.assertExchange(name, "topic", { arguments: { [name]: name } });
  await channel.assertQueue(name, { arguments: { [name]: name } });
  await channel.bindQueue(name, name, name, { [name]: name });
  await channel.prefetch(1);
  await channel.consume(name, () => {}, { consumerTag: name });
  for (const body of ["held", name, JSON.stringify({ [name]: name })]) {
    channel.publish(name, name, Buffer.from(body), { messageId: name, headers: { [name]: name, nested: [name] } });
  }
  await channel.waitForConfirms();
  const [{ name: address }] = await broker.api("GET", escaped`vhosts/${name}/connections`);
  await tab.reload();

  const isText = async () => assert.equal(await tab.locator("main img, dialog img, body script").count(), 0);
  for (const place of [
    ...["shards", "queues", "exchanges", "connections", "consumers", "policies", "users", "vhosts"],
    escaped`users/${name}`,
    escaped`connections/${address}`,
    escaped`exchanges/${name}/${name}?key=${name}`,
    escaped`queues/${name}/${name}`,
    escaped`queues/${name}/${name}/messages`,
  ]) {
    await visit(tab, place);
    await sees(name);
    await isText();
  }
  for (const summary of await tab.locator("summary").all()) await summary.click();
  await tab.locator("pre").nth(1).waitFor();
  assert.equal(await tab.locator("pre").first().textContent(), name);
  await sees(name, tab.locator("dt"));
  await press("Delete");
  await sees(name, dialog);
  await isText();
  await tab.keyboard.press("Escape");
  await connection.close();
  await broker.api("DELETE", escaped`vhosts/${name}`);
});

test("the policy stops markup and inline scripts, should a page ever try", async () => {
  await assert.rejects(
    tab.evaluate(() => document.body.insertAdjacentHTML("beforeend", "<b>")),
    /TrustedHTML/,
  );
  await assert.rejects(tab.addScriptTag({ content: "alert(1)" }), /TrustedScript|Content Security Policy/);
  tab.faults.length = 0;
  for (const route of ["", "api/overview"]) {
    const { headers } = await fetch(broker.url + route);
    assert.match(headers.get("content-security-policy"), /default-src 'none'.*frame-ancestors 'none'/);
    assert.equal(headers.get("x-content-type-options"), "nosniff");
  }
});

test("an address that is broken, or whose names a browser would resolve, is explained", async () => {
  for (const [place, text] of [
    ["queues/%2F/..", "can't put the name"],
    ["queues/%2F/%zz", "Not shown"],
    ["queues/%2F/gone", "doesn't exist"],
    ["nothing", "no such page"],
  ]) {
    await visit(tab, place);
    await sees(text);
  }
});

test("a login leaves the browser nothing to add to requests", async () => {
  assert.deepEqual(await tab.context().cookies(), []);
  const other = await tab.context().newPage();
  await other.goto(broker.url);
  await other.getByLabel("Password").waitFor();
  await other.close();
});

test("another site's page can't use a password that the browser remembers", async (t) => {
  await queueOf("victim", []);
  const action = `${broker.url}api/exchanges/%2F/amq.default/publish`;
  const field = `<input name='{"routing_key":"victim","properties":{},"payload":"' value='"}'>`;
  const form = `<form method=post enctype=text/plain action=${action}>${field}<button>Go</button></form>`;
  const site = createServer((_, response) => response.setHeader("content-type", "text/html").end(form));
  await once(site.listen(0, "127.0.0.1"), "listening");
  const other = await browser.newPage();
  t.after(() => Promise.all([other.close(), site.close()]));
  await other.goto(`${broker.url.replace("//", "//guest:guest@")}api/whoami`);
  assert.equal((await other.goto(`${broker.url}api/whoami`)).status(), 200);
  for (const host of ["127.0.0.1", "localhost"]) {
    await other.goto(`http://${host}:${site.address().port}/`);
    const [response] = await Promise.all([other.waitForResponse(action), other.getByText("Go").click()]);
    assert.equal(response.status(), 403);
    await other.waitForURL(action);
  }
  assert.equal(await depth("victim"), 0);
});
