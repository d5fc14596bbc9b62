// Jumping to a page, a queue or an exchange by typing part of its name.

import { get, reasonOf } from "../core/api.js";
import { h, patch } from "../core/dom.js";
import { href } from "../core/page.js";
import { scoped, spansVhosts } from "../core/session.js";
import { modal } from "./dialog.js";
import { input } from "./fields.js";
import { icon } from "./icons.js";
import { blank, exchangeInPath, muted } from "./parts.js";

/** @typedef {{ title: string, picture: import("./icons.js").Icon, to: string, note?: string }} Target */

const TYPING_PAUSE_MS = 120;

/** @param {"queue" | "exchange"} kind @param {string} typed @returns {Promise<Target[]>} */
async function named(kind, typed) {
  /** @type {Paged<Named>} */
  const { items } = await get(scoped(`${kind}s`), { page: 1, page_size: 6, name: typed, columns: "vhost,name" });
  return items.map(({ vhost, name }) => ({
    title: name,
    picture: kind,
    to: href(`${kind}s`, vhost, exchangeInPath(name)),
    note: spansVhosts() ? `${kind} in ${vhost}` : kind,
  }));
}

/** @param {Target[]} pages */
export function openFinder(pages) {
  const label = "Go to a page, queue or exchange";
  const typed = input({ placeholder: label, "aria-label": label });
  const list = h("div", "found");
  let timer = 0;

  /** @param {Target[]} targets */
  function show(targets) {
    const links = targets.map(({ title, picture, to, note }) =>
      h("a", { href: to, onclick: () => dialog.close() }, icon(picture), h("span", "name", title), muted(note)),
    );
    patch(list, links.length ? links : blank("search", "Nothing has that name"));
  }

  async function search() {
    const text = typed.value;
    try {
      const things = text ? await Promise.all([named("queue", text), named("exchange", text)]) : [];
      const places = pages.filter(({ title }) => title.toLowerCase().includes(text.toLowerCase()));
      if (text === typed.value) show([...places, ...things.flat()]);
    } catch (error) {
      patch(list, blank("warning", "The search failed", reasonOf(error)));
    }
  }

  typed.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(search, TYPING_PAUSE_MS);
  };
  const dialog = modal(label, "finder", h("div", "search", icon("search"), typed), list);
  dialog.onkeydown = (event) => {
    const stops = [typed, ...list.querySelectorAll("a")];
    const at = stops.findIndex((stop) => stop.matches(":focus"));
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) stops.at((at + step) % stops.length)?.focus();
    else if (event.key === "Enter" && at === 0) search().then(() => list.querySelector("a")?.click());
    else return;
    event.preventDefault();
  };
  show(pages);
}
