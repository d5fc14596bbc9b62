// Browsing a queue. Nothing is consumed, and the list holds still while it is being read.

import { get, reasonOf } from "../core/api.js";
import { h, patch } from "../core/dom.js";
import { bytes, count, duration, moment, plain } from "../core/format.js";
import { saveAs, toast } from "../widgets/dialog.js";
import { input } from "../widgets/fields.js";
import { icon } from "../widgets/icons.js";
import {
  badge,
  blank,
  button,
  exchangeLink,
  facts,
  iconButton,
  muted,
  notice,
  queueLink,
  row,
} from "../widgets/parts.js";
import { indentedJson, payload } from "../widgets/payload.js";
import { move, sendBack } from "./moving.js";

/** @typedef {{ position: number, from?: string }} Cursor with `from`, the position is only where that was last seen */

const PAGE_SIZE = 20;
const SHOWN_BYTES = 128 * 1024;
const PREVIEW_CHARACTERS = 200;

/** The last death comes first. @param {Message} message @returns {Fields | undefined} */
function deathOf({ properties }) {
  const deaths = properties.headers?.["x-death"];
  return Array.isArray(deaths) && typeof deaths[0]?.queue === "string" ? deaths[0] : undefined;
}

/** @param {Fields} fields @returns {[string, Child][]} */
const entries = (fields) =>
  Object.entries(fields).map(([key, value]) => {
    const text = plain(value);
    return [key, h("code", "payload inline", typeof value === "object" ? indentedJson(text) : text)];
  });

/** @param {string} route @param {Message} message */
async function download(route, { id }) {
  /** @type {Browsed} */
  const { items } = await get(`${route}/messages`, { from: id, count: 1, encoding: "base64" });
  if (items[0]?.id !== id) throw new Error("That message has left the queue.");
  saveAs(`message-${id}.bin`, new Blob([Uint8Array.from(atob(items[0].payload), (octet) => octet.charCodeAt(0))]));
}

/**
 * @param {Named} queue
 * @param {string} route
 * @param {Message} message
 * @param {boolean} isMovable
 * @param {() => unknown} after
 */
function contents(queue, route, message, isMovable, after) {
  const { headers = {}, ...properties } = message.properties;
  const [{ vhost }, death, body] = [queue, deathOf(message), payload(message)];
  const part = body.shownBytes < message.payload_bytes ? `the first ${bytes(body.shownBytes)} of ` : "";
  const envelope = facts([
    ["Exchange", exchangeLink({ vhost, name: message.exchange })],
    ["Routing key", h("code", "", message.routing_key)],
    ["Queued", moment(message.queued_at)],
    ["Died in", death && queueLink({ vhost, name: String(death.queue) })],
    ...entries(properties),
  ]);
  const actions = row(
    isMovable && death && button("Send back", () => sendBack(queue, route, after, message.id), "back"),
    isMovable && button("Move", () => move(queue, route, after, message.id), "move"),
    button("Download", () => download(route, message).catch((error) => toast(error.message)), "consumer"),
  );
  return h(
    "div",
    "contents",
    h("div", "", h("h3", "", `${body.kind}, ${part}${bytes(message.payload_bytes)}`), body.node, actions),
    h(
      "div",
      "",
      h("h3", "", "Properties"),
      envelope,
      Object.keys(headers).length > 0 && [h("h3", "", "Headers"), facts(entries(headers))],
    ),
  );
}

/** @param {Message} message @param {number} position @param {() => Node} open */
function line(message, position, open) {
  const death = deathOf(message);
  const preview = message.payload_encoding === "string" ? message.payload.slice(0, PREVIEW_CHARACTERS) : "binary";
  const summary = h(
    "summary",
    "",
    icon("next"),
    h("span", "number muted", count(position + 1)),
    h("strong", "name", message.routing_key),
    death && badge(plain(death.reason ?? "dead"), "warning"),
    message.redelivered && badge("redelivered"),
    h("code", "preview name muted", preview),
    h("span", "number muted minor", bytes(message.payload_bytes)),
    h("span", "number muted minor", `${duration(Date.now() - message.queued_at)} ago`),
  );
  const details = h("details", "message", summary);
  details.addEventListener("toggle", () => details.append(open()), { once: true });
  return details;
}

/** @param {import("../core/page.js").Page} page @param {Named} queue @param {string} route */
export function messagesTab(page, queue, route) {
  const [list, tools, footer] = [h("div"), row(), h("footer", "pager")];
  const target = input({
    type: "number",
    min: 1,
    required: true,
    placeholder: "Go to position",
    "aria-label": "Go to position",
  });
  /** The pages that led here, and this one. @type {Cursor[]} */
  let trail = [];

  /** @param {Cursor[]} wanted @param {Browsed} answer @param {boolean} isMovable */
  function show(wanted, { items, next, messages_ready }, isMovable) {
    const [{ position }, earlier] = [wanted[wanted.length - 1], wanted.slice(0, -1)];
    page.remember({ at: position ? String(position + 1) : "" });
    const none = position
      ? blank("message", "No message is that far back", `The queue has ${count(messages_ready)} ready.`)
      : blank("message", "No messages are ready", "Unacknowledged and delayed ones aren't shown.");
    const lines = items.map((message, at) =>
      line(message, position + at, () => contents(queue, route, message, isMovable, reload)),
    );
    list.replaceChildren(...(lines.length ? lines : [none]));
    patch(
      tools,
      isMovable &&
        items.some(deathOf) &&
        button("Send dead letters back", () => sendBack(queue, route, reload), "back"),
      isMovable && messages_ready > 0 && button("Move messages", () => move(queue, route, reload), "move"),
    );
    const before = earlier.length
      ? earlier
      : [{ position: Math.max(0, Math.min(position, messages_ready) - PAGE_SIZE) }];
    const behind = [...wanted, { position: position + items.length, from: next ?? undefined }];
    const range =
      items.length > 0 && `${count(position + 1)}–${count(position + items.length)} of ${count(messages_ready)}. `;
    patch(
      footer,
      muted([range, "Looking changes nothing."]),
      row(
        iconButton("previous", "Previous page", () => turn(before), position === 0),
        iconButton("next", "Next page", () => turn(behind), next === null),
      ),
    );
  }

  /** @param {Cursor[]} wanted */
  async function turn(wanted) {
    trail = wanted;
    const { position, from } = wanted[wanted.length - 1];
    const query = { ...(from ? { from } : { position }), count: PAGE_SIZE, truncate: SHOWN_BYTES };
    try {
      /** @type {[Browsed, Pick<Queue, "type">]} */
      const [answer, { type }] = await Promise.all([get(`${route}/messages`, query), get(route, { columns: "type" })]);
      if (trail === wanted) show(wanted, answer, type !== "stream");
    } catch (error) {
      if (trail === wanted) list.replaceChildren(h("div", "contents", notice("warning", "", reasonOf(error))));
    }
  }

  /** @param {number} ordinal */
  const jump = (ordinal) => turn([{ position: Number.isSafeInteger(ordinal) ? Math.max(0, ordinal - 1) : 0 }]);
  const reload = () => Promise.all([turn([...trail]), page.refresh()]);
  const goTo = h("form", "jump", target);
  goTo.onsubmit = (event) => {
    event.preventDefault();
    jump(target.valueAsNumber);
  };
  jump(Number(page.query.get("at")));
  return {
    node: h("section", "card", h("header", "", row(goTo, button("Refresh", reload)), tools), list, footer),
    reload,
  };
}
