// What is around every page: the sections, the choice of virtual host and theme, and the keyboard's shortcuts.

import { h, patch } from "./core/dom.js";
import { href } from "./core/page.js";
import { chooseVhost, closeSession, may, session } from "./core/session.js";
import { connectionPage, connectionsPage } from "./pages/connections.js";
import { consumersPage } from "./pages/consumers.js";
import { definitionsPage } from "./pages/definitions.js";
import { exchangePage } from "./pages/exchange.js";
import { exchangesPage } from "./pages/exchanges.js";
import { brand } from "./pages/login.js";
import { overviewPage } from "./pages/overview.js";
import { policiesPage } from "./pages/policies.js";
import { queuePage } from "./pages/queue.js";
import { queuesPage } from "./pages/queues.js";
import { shardsPage } from "./pages/shards.js";
import { userPage, usersPage } from "./pages/users.js";
import { vhostsPage } from "./pages/vhosts.js";
import { openFinder } from "./widgets/finder.js";
import { icon } from "./widgets/icons.js";
import { iconButton } from "./widgets/parts.js";

/** @import { Page } from "./core/page.js" */

/**
 * @typedef {object} Section
 * @property {string} path
 * @property {string} title
 * @property {import("./widgets/icons.js").Icon} picture
 * @property {Record<number, (page: Page) => Child>} views by the number of names in the address
 * @property {string} [tag] what a user needs for it
 */

/** @type {Section[][]} */
const GROUPS = [
  [
    { path: "", title: "Overview", picture: "overview", views: [overviewPage] },
    { path: "shards", title: "Shards", picture: "shards", views: [shardsPage], tag: "monitoring" },
  ],
  [
    { path: "queues", title: "Queues", picture: "queue", views: { 0: queuesPage, 2: queuePage, 3: queuePage } },
    { path: "exchanges", title: "Exchanges", picture: "exchange", views: { 0: exchangesPage, 2: exchangePage } },
    { path: "connections", title: "Connections", picture: "connection", views: [connectionsPage, connectionPage] },
    { path: "consumers", title: "Consumers", picture: "consumer", views: [consumersPage] },
  ],
  [
    { path: "policies", title: "Policies", picture: "policy", views: [policiesPage] },
    { path: "users", title: "Users", picture: "user", views: [usersPage, userPage], tag: "administrator" },
    { path: "vhosts", title: "Virtual hosts", picture: "vhost", views: [vhostsPage], tag: "administrator" },
    {
      path: "definitions",
      title: "Definitions",
      picture: "definitions",
      views: [definitionsPage],
      tag: "administrator",
    },
  ],
];

const THEME = "shardmq.theme";

const allowed = () => GROUPS.map((group) => group.filter(({ tag }) => !tag || may(tag)));

/** @param {string} section @param {number} names */
export const viewOf = (section, names) =>
  allowed()
    .flat()
    .find(({ path }) => path === section)?.views[names];

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
}

/** Away from the system's theme, or back to following it. */
function switchTheme() {
  const opposite = matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark";
  localStorage.setItem(THEME, localStorage.getItem(THEME) === opposite ? "" : opposite);
  applyTheme();
}

function find() {
  const sections = allowed().flat();
  openFinder(sections.map(({ path, title, picture }) => ({ title, picture, to: href(path) })));
}

/** @param {KeyboardEvent} event */
function onShortcut(event) {
  const isTyping = document.activeElement?.matches("input, textarea, select");
  const isSlash = event.key === "/" && !isTyping;
  if (document.querySelector("dialog") || !(isSlash || (event.key === "k" && (event.ctrlKey || event.metaKey)))) return;
  event.preventDefault();
  const search = document.querySelector("main input[type=search]");
  if (isSlash && search instanceof HTMLInputElement) search.focus();
  else find();
}

/** @param {() => void} revisit shows the page again, for another virtual host */
export function sidebar(revisit) {
  const [sections, vhosts] = [h("nav", { "aria-label": "Sections" }), h("select", { "aria-label": "Virtual host" })];
  vhosts.onchange = () => {
    chooseVhost(vhosts.value);
    revisit();
  };
  const menu = iconButton("menu", "Menu", () => fold(menu.ariaExpanded === "true"));
  /** Only a narrow screen hides anything. @param {boolean} isFolded */
  const fold = (isFolded) => menu.setAttribute("aria-expanded", String(!isFolded));
  const finder = h(
    "button",
    { type: "button", class: "find", onclick: find },
    icon("search"),
    "Go to…",
    h("kbd", "", "Ctrl K"),
  );
  const account = h(
    "footer",
    "row",
    h("span", "name", session.user.name),
    iconButton("theme", "Switch between light and dark", switchTheme),
    iconButton("leave", "Log out", closeSession),
  );
  addEventListener("keydown", onShortcut);

  /** @param {string} current */
  function mark(current) {
    /** @param {Section} section */
    const entry = ({ path, title, picture }) =>
      h(
        "a",
        { href: href(path), "aria-current": path === current && "page", onclick: () => fold(true) },
        icon(picture),
        title,
      );
    patch(sections, ...allowed().map((group) => h("div", "", group.map(entry))));
    patch(vhosts, ...["", ...session.vhosts].map((value) => h("option", { value }, value || "All virtual hosts")));
    vhosts.value = session.vhost;
    vhosts.hidden = session.vhosts.length < 2;
    fold(true);
  }

  const top = h("header", "", h("a", { href: href("") }, brand()), menu);
  return { node: h("aside", "sidebar", top, h("div", "drawer", finder, vhosts, sections, account)), mark };
}
