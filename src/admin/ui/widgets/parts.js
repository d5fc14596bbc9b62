// The small pieces that pages are made of.

import { h, svg } from "../core/dom.js";
import { plain } from "../core/format.js";
import { href } from "../core/page.js";
import { icon } from "./icons.js";

/** @import { Icon } from "./icons.js" */
/** @import { Page } from "../core/page.js" */

/** @param {string} label @param {() => unknown} onclick @param {Icon} [picture] @param {string} [style] */
export const button = (label, onclick, picture, style) =>
  h("button", { type: "button", class: style, onclick }, picture && icon(picture), label);

/** @param {Icon} picture @param {string} label @param {() => unknown} onclick */
export const iconButton = (picture, label, onclick, disabled = false) =>
  h("button", { type: "button", class: "bare", title: label, "aria-label": label, onclick, disabled }, icon(picture));

/** @param {Child} text @param {"" | "good" | "warning" | "accent"} [tone] */
export const badge = (text, tone = "") => h("span", `badge ${tone}`, text);

/** @param {Child[]} children */
export const row = (...children) => h("div", "row", children);

/** @param {Child} text */
export const muted = (text) => h("span", "muted", text);

/** A figure that recedes when it is zero. @param {number} number @param {(number: number) => string} format */
export const figure = (number, format) => (number ? format(number) : muted(format(0)));

/** @param {Child} text @param {string[]} parts */
export const link = (text, ...parts) => h("a", { class: "name", href: href(...parts) }, text);

/** @param {Named} queue */
export const queueLink = ({ vhost, name }) => link(name, "queues", vhost, name);

/** @param {string} name */
export const exchangeInPath = (name) => name || "amq.default";

/** @param {Named} exchange */
export const exchangeLink = ({ vhost, name }) => link(name || "(default)", "exchanges", vhost, exchangeInPath(name));

/** @param {Page} page @param {string} title @param {Child} about @param {Child[]} actions */
export function heading(page, title, about, ...actions) {
  page.title = title;
  const text = h("div", "titles", h("h1", { class: "name", tabindex: -1 }, title), h("div", "about", about));
  return h("header", "heading", text, h("div", "row actions", actions));
}

/** @param {string} title @param {Child} tools @param {Child[]} content */
export const card = (title, tools, ...content) =>
  h("section", "card", h("header", "", h("h2", "", title), tools), content);

/** @param {string} label @param {string} value @param {Child} [note] */
export const tile = (label, value, note) =>
  h("div", "tile", h("div", "label", label), h("div", "value", value), h("div", "note", note));

/** @param {Icon} picture @param {string} title @param {Child} [advice] */
export const blank = (picture, title, advice) =>
  h("div", "blank", icon(picture), h("strong", "", title), advice && h("p", "", advice));

/** @param {"good" | "warning"} tone @param {Child} title @param {Child[]} text */
export const notice = (tone, title, ...text) =>
  h("div", `notice ${tone}`, icon(tone), h("p", "", h("strong", "", title), " ", text));

/** Those without a value are left out. @param {[string, Child][]} entries */
export const facts = (entries) =>
  h(
    "dl",
    "facts",
    entries.map(([term, value]) => (value || value === 0) && [h("dt", "name", term), h("dd", "name", value)]),
  );

/** @param {Fields} fields */
export const pairs = (fields) =>
  Object.keys(fields).length > 0 &&
  row(Object.entries(fields).map(([key, value]) => h("code", "pair", muted(key), " ", plain(value))));

/** @param {number} share */
export const meter = (share, tone = "") =>
  svg(
    "svg",
    { class: `meter ${tone}`, "aria-hidden": "true" },
    svg("rect", { width: `${Math.min(100, share * 100)}%`, height: "100%", rx: 3 }),
  );

/** @param {{ durable: boolean, auto_delete: boolean, exclusive?: boolean, internal?: boolean }} thing */
export const traits = ({ durable, auto_delete, exclusive, internal }) =>
  Object.entries({ transient: !durable, "auto-delete": auto_delete, exclusive, internal }).map(
    ([name, holds]) => holds && badge(name),
  );
