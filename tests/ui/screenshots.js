// Saves every page, empty and then busy, in the folder that the first argument names.

import { setTimeout as sleep } from "node:timers/promises";
import { escaped, logIn, openTab, startBroker, startBrowser, visit } from "./harness.js";
import { openShop } from "./shop.js";

/** For the charts to fill. */
const WARM_UP_MS = 60_000;
const SCREENS = { wide: { width: 1280, height: 800 }, narrow: { width: 390, height: 780 } };
const LISTS = [
  "shards",
  "queues",
  "exchanges",
  "connections",
  "consumers",
  "policies",
  "users",
  "vhosts",
  "definitions",
];

const [broker, browser] = [await startBroker(4), await startBrowser()];
const tab = await openTab(browser, broker);

async function save(name, fullPage = true) {
  for (const [screen, size] of Object.entries(SCREENS)) {
    await tab.setViewportSize(size);
    for (const colorScheme of ["light", "dark"]) {
      await tab.emulateMedia({ colorScheme });
      await tab.screenshot({ path: `${process.argv[2]}/${name}-${screen}-${colorScheme}.png`, fullPage });
    }
  }
}

async function tour(state, places) {
  for (const [name, place] of Object.entries({
    overview: "",
    ...Object.fromEntries(LISTS.map((list) => [list, list])),
    ...places,
  })) {
    await visit(tab, place);
    await save(`${state}-${name}`);
  }
}

await tab.getByLabel("User").waitFor();
await save("empty-login");
await logIn(tab);
await tour("empty", { exchange: "exchanges/%2F/amq.topic" });

const closeShop = await openShop(broker);
await sleep(WARM_UP_MS);
const [connection] = await broker.api("GET", "connections");
await tour("busy", {
  overview: "?span=1+min",
  queue: "queues/%2F/orders.fulfilment",
  paused: "queues/%2F/thumbnails/messages",
  exchange: "exchanges/%2F/shop?key=order.eu.paid",
  connection: escaped`connections/${connection.name}`,
  user: "users/checkout",
});
await visit(tab, "queues/%2F/payments.dead/messages");
await tab.locator("summary").nth(1).click();
await save("busy-messages");
await visit(tab, "queues");
await tab.getByRole("button", { name: "New queue" }).click();
await tab.getByRole("button", { name: "x-message-ttl" }).click();
await save("busy-form", false);
await tab.keyboard.press("Escape");
await tab.getByRole("dialog").waitFor({ state: "detached" });
await tab.keyboard.press("Control+k");
await tab.keyboard.type("s");
await tab.getByRole("dialog").getByText("strays").waitFor();
await save("busy-finder", false);

await closeShop();
await browser.close();
await broker.stop();
for (const fault of tab.faults) console.error(fault);
process.exitCode = tab.faults.length;
