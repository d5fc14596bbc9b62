// Tables: plain ones, and lists that the broker searches, sorts and cuts into pages.

import { get, Refusal } from "../core/api.js";
import { h, patch } from "../core/dom.js";
import { count, counted, plural } from "../core/format.js";
import { spansVhosts } from "../core/session.js";
import { icon } from "./icons.js";
import { blank, iconButton, muted, row } from "./parts.js";

/** @import { Page } from "../core/page.js" */

const PAGE_SIZE = 50;
const PLAIN_ROWS_MAX = 200;

/** @type {Column<{ vhost: string }>} */
export const VHOST_COLUMN = {
  title: "Virtual host",
  cell: ({ vhost }) => h("span", "name muted", vhost),
  when: spansVhosts,
};

/** @template T @param {(row: T) => Child} cell @returns {Column<T>} */
export const actionsColumn = (cell) => ({ title: "Actions", cell, style: "tools" });

/**
 * @template T
 * @param {Column<T>[]} columns @param {T[]} rows @param {number} [most]
 * @param {(column: Column<T>) => HTMLElement} [head]
 */
export function table(
  columns,
  rows,
  most = PLAIN_ROWS_MAX,
  head = ({ title, style }) => h("th", style, h("span", "", title)),
) {
  const shown = columns.filter(({ when }) => !when || rows.some(when));
  /** @param {T} item */
  const cells = (item) => shown.map(({ cell, style }) => h("td", style, cell(item)));
  const lines = rows.slice(0, most).map((item) => h("tr", "", cells(item)));
  return [
    h("div", "scroller", h("table", "", h("thead", "", h("tr", "", shown.map(head))), h("tbody", "", lines))),
    rows.length > lines.length && h("footer", "pager", muted(`and ${count(rows.length - lines.length)} more`)),
  ];
}

/** @param {number} number @param {number} size @param {number} total @param {(number: number) => void} turn */
export function pager(number, size, total, turn) {
  const last = Math.ceil(total / size);
  const range = `${count((number - 1) * size + 1)}–${count(Math.min(total, number * size))} of ${count(total)}`;
  const previous = iconButton("previous", "Previous page", () => turn(number - 1), number <= 1);
  const next = iconButton("next", "Next page", () => turn(number + 1), number >= last);
  return last > 1 && h("footer", "pager", muted(range), row(previous, `${count(number)} / ${count(last)}`, next));
}

/**
 * The first page if the one asked for is gone.
 * @template T
 * @param {string} route @param {number} page @param {Record<string, string | number | boolean>} query
 * @returns {Promise<Paged<T> & { page: number }>}
 */
export async function getPage(route, page, query) {
  try {
    return await get(route, { ...query, page });
  } catch (error) {
    if (error instanceof Refusal && error.code === "page_out_of_range") return get(route, { ...query, page: 1 });
    throw error;
  }
}

/**
 * @template T
 * @param {Page} page
 * @param {{ route: string, noun: string, columns: Column<T>[], empty: () => Child, searches?: string }} list
 */
export function listing(page, { route, noun, columns, empty, searches = "name" }) {
  const [results, total] = [h("div"), h("span", "muted")];
  /** @param {string} name */
  const setting = (name) => page.query.get(name) ?? "";
  /** @param {Record<string, string>} settings */
  const change = (settings) => {
    page.remember({ page: "", ...settings });
    reload();
  };

  /** @param {Column<T>} column */
  function head({ title, style, sort }) {
    if (!sort) return h("th", style, h("span", "", title));
    const isChosen = sort === (setting("sort") || "name");
    const isReversed = setting("reverse") !== "";
    // Of figures, the largest are the ones of interest.
    const reverse = (isChosen ? !isReversed : style?.includes("number")) ? "1" : "";
    const control = h("button", { type: "button", onclick: () => change({ sort, reverse }) }, title);
    return h("th", { class: style, "aria-sort": isChosen && (isReversed ? "descending" : "ascending") }, control);
  }

  async function load() {
    const query = {
      page_size: PAGE_SIZE,
      name: setting("q"),
      use_regex: setting("regex") !== "",
      sort: setting("sort") || "name",
      sort_reverse: setting("reverse") !== "",
    };
    /** @type {Paged<T> & { page: number }} */
    const answer = await getPage(route, Math.max(1, Number.parseInt(setting("page"), 10) || 1), query);
    const { items, filtered_count, total_count } = answer;
    patch(total, query.name && `${count(filtered_count)} of `, counted(total_count, noun));
    if (items.length === 0) return patch(results, total_count ? blank("search", `No ${noun} matches`) : empty());
    /** @param {number} number */
    const turn = (number) => change({ page: String(number) });
    patch(results, table(columns, items, PAGE_SIZE, head), pager(answer.page, PAGE_SIZE, filtered_count, turn));
  }

  /** A pattern is often invalid while it is being typed. @param {Error} error */
  function explain(error) {
    if (!(error instanceof Refusal && error.status === 400)) throw error;
    patch(results, blank("search", "That pattern is not valid", error.message));
  }

  const reload = page.live(() => load().catch(explain));
  const label = `Search ${plural(noun)} by ${searches}`;
  const search = h("input", {
    type: "search",
    placeholder: `Search by ${searches}`,
    "aria-label": label,
    value: setting("q"),
  });
  search.oninput = () => change({ q: search.value });
  const regex = h("input", { type: "checkbox", checked: setting("regex") !== "" });
  regex.onchange = () => change({ regex: regex.checked ? "1" : "" });
  const tools = row(h("div", "search", icon("search"), search), h("label", "check muted", regex, "Regex"));
  return h("section", "card", h("header", "", tools, total), results);
}
