// One exchange: the picture of its bindings, and a tester that lights up a message's way through them.

import { get, path, reasonOf, send } from "../core/api.js";
import { h, patch } from "../core/dom.js";
import { count, counted } from "../core/format.js";
import { go } from "../core/page.js";
import { diagram, place } from "../widgets/diagram.js";
import { confirm } from "../widgets/dialog.js";
import { field, input, tableEditor } from "../widgets/fields.js";
import { PROPERTY_OFFERS } from "../widgets/offers.js";
import { badge, blank, button, card, heading, muted, notice, pairs, row, traits } from "../widgets/parts.js";
import { getPage, pager } from "../widgets/table.js";
import { bind, unbind } from "./bindings.js";
import { publish } from "./publish.js";

/** @import { Page } from "../core/page.js" */

const BINDINGS_SHOWN = 12;
const HOPS_SHOWN = 20;

/** @param {string} vhost @param {Way} way */
function verdict(vhost, { queues, hops }) {
  const lines = hops.slice(0, HOPS_SHOWN).map(({ source, destination, destination_type, alternate }) => {
    const arrow = muted(alternate ? "→ alternate →" : "→");
    return h("li", "row", place(vhost, "exchange", source), arrow, place(vhost, destination_type, destination));
  });
  return [
    queues.length
      ? notice("good", `It would reach ${counted(queues.length, "queue")}.`)
      : notice("warning", "It would reach no queue.", "It would be dropped, or returned if it is mandatory."),
    h("ul", "hops", lines),
    hops.length > lines.length && muted(`and ${count(hops.length - lines.length)} more steps`),
  ];
}

/** @param {Page} page @param {string} vhost @param {string} route @param {(way?: Way) => void} show */
function tester(page, vhost, route, show) {
  const key = input({ value: page.query.get("key") ?? "", placeholder: "orders.eu.created" });
  const hashed = PROPERTY_OFFERS.filter((offer) => offer.key.endsWith("_id"));
  const [headers, properties] = [tableEditor("Headers", "header", []), tableEditor("Properties", "property", hashed)];
  const answer = h("div", { class: "answer", role: "status" });
  let isAsked = key.value !== "";
  const test = page.live(async () => {
    if (!isAsked)
      return patch(
        answer,
        muted("Type a key or add a header. The broker's own router answers, and nothing is published."),
      );
    const message = { routing_key: key.value, properties: { ...properties.read(), headers: headers.read() } };
    try {
      /** @type {Way} */
      const way = await send("POST", `${route}/route`, message);
      patch(answer, verdict(vhost, way));
      show(way);
    } catch (error) {
      patch(answer, notice("warning", "", reasonOf(error)));
      show();
    }
  });
  /** @param {Event} event */
  const ask = (event) => {
    event.preventDefault();
    isAsked = true;
    page.remember({ key: key.value });
    test();
  };
  const question = h(
    "form",
    { class: "fields", oninput: ask, onsubmit: ask },
    field("Routing key", key),
    headers.node,
    properties.node,
  );
  return {
    key,
    properties: properties.node,
    node: card("Where would this message go?", "", h("div", "tester", question, answer)),
  };
}

/** @param {Exchange} exchange */
async function alternateOf({ vhost, policy, arguments: given }) {
  /** @type {Policy[]} */
  const policies = policy ? await get(path`policies/${vhost}`) : [];
  const alternate = { ...policies.find(({ name }) => name === policy)?.definition, ...given }["alternate-exchange"];
  return typeof alternate === "string" ? alternate : undefined;
}

/** @param {Page} page */
export function exchangePage(page) {
  const [vhost, inPath] = page.names;
  const [name, route] = [inPath === "amq.default" ? "" : inPath, path`exchanges/${vhost}/${inPath}`];
  const [about, picture, pages] = [row(), h("div"), h("div")];
  /** @type {Omit<Parameters<typeof diagram>[0], "way"> | undefined} */
  let scene;
  /** @type {Way | undefined} */
  let way;
  let number = 1;

  function draw() {
    if (!scene) return;
    const isBare = scene.incoming.length + scene.outgoing.length === 0 && !scene.alternate;
    patch(
      picture,
      isBare
        ? blank("exchange", "No bindings yet", "What is published here reaches no queue.")
        : diagram({ ...scene, way }),
    );
  }

  const test = tester(page, vhost, route, (found) => {
    way = found;
    draw();
  });
  const reload = page.live(async () => {
    const query = { page_size: BINDINGS_SHOWN };
    /** @type {[Exchange, Paged<Binding>, Paged<Binding> & { page: number }]} */
    const [exchange, incoming, outgoing] = await Promise.all([
      get(route),
      getPage(`${route}/bindings/destination`, 1, query),
      getPage(`${route}/bindings/source`, number, query),
    ]);
    const alternate = await alternateOf(exchange);
    scene = {
      exchange,
      incoming: incoming.items,
      outgoing: outgoing.items,
      alternate,
      unbind: (one) => unbind(page, one),
    };
    const { type, policy, arguments: given } = exchange;
    test.properties.hidden = !("hash-property" in given);
    patch(
      about,
      h("span", "name", `Exchange in virtual host ${vhost}`),
      badge(type, "accent"),
      traits(exchange),
      exchange.messages_delayed !== undefined && badge(`${count(exchange.messages_delayed)} delayed`),
      pairs({ ...given, ...(policy && { policy }) }),
    );
    /** @param {number} wanted */
    const turn = (wanted) => {
      number = wanted;
      reload();
    };
    const unseen = incoming.total_count - incoming.items.length;
    patch(
      pages,
      pager(outgoing.page, BINDINGS_SHOWN, outgoing.total_count, turn),
      unseen > 0 && h("footer", "pager", muted(`${counted(unseen, "more binding")} to this exchange`)),
    );
    draw();
  });

  const remove = () =>
    confirm(
      "Delete exchange",
      name,
      `Its bindings ${scene?.exchange.messages_delayed === undefined ? "" : "and its delayed messages "}go with it, and publishing to it will fail.`,
      () => send("DELETE", route),
      () => go("exchanges"),
    );
  const actions = [
    button("Publish", () => publish({ vhost, name }, test.key.value, page.refresh), "send"),
    !inPath.startsWith("amq.") && button("Delete", remove, undefined, "danger"),
  ];
  const add = name
    ? button("Bind", () => bind(page, vhost, { source: name }), "add")
    : muted("Every queue, by its name");
  return [heading(page, name || "(default)", about, actions), test.node, card("Bindings", add, picture, pages)];
}
