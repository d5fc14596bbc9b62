// Starts the interface: the login, and from then on the page that the address names.

import { forgetLogin, hasLogin, Refusal, reasonOf } from "./core/api.js";
import { h, patch } from "./core/dom.js";
import { Page } from "./core/page.js";
import { closeSession, loadVhosts, openSession } from "./core/session.js";
import { logIn } from "./pages/login.js";
import { applyTheme, sidebar, viewOf } from "./shell.js";
import { toasts } from "./widgets/dialog.js";
import { blank, heading, notice } from "./widgets/parts.js";

/** The last page stays this long at most while the next one loads, so that none flashes up empty. */
const PATIENCE_MS = 400;

const [trouble, content] = [h("div", { role: "alert" }), h("div", "page")];
/** @type {Page | undefined} */
let current;

/** @param {Error} [error] */
function report(error) {
  if (error instanceof Refusal && error.isWrongLogin) return closeSession();
  const isMissing = error instanceof Refusal && error.status === 404;
  const text = isMissing ? "This doesn't exist, or no longer does." : error?.message;
  patch(trouble, error && notice("warning", text, "The page keeps trying."));
  content.classList.toggle("stale", error !== undefined);
}

/** @param {Page} page */
const nowhere = (page) => [heading(page, "Not found", ""), blank("search", "There is no such page")];

/** @param {Page} page @param {string} section @param {string[]} names as they are in the address */
function build(page, section, names) {
  try {
    page.names = names.map(decodeURIComponent);
    return (viewOf(section, names.length) ?? nowhere)(page);
  } catch (error) {
    return [heading(page, "Not shown", ""), notice("warning", "", reasonOf(error))];
  }
}

/** @param {(section: string) => void} mark */
async function visit(mark) {
  const [place, query] = location.hash.replace(/^#\/?/, "").split("?");
  const [section, ...names] = place.split("/");
  const page = new Page(new URLSearchParams(query), report);
  current?.leave();
  current = page;
  const patience = new Promise((resolve) => setTimeout(resolve, PATIENCE_MS));
  await Promise.race([loadVhosts().then(() => report(), report), patience]);
  const nodes = build(page, section, names);
  await Promise.race([page.refresh(), patience]);
  if (current !== page) return;
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  mark(section);
  content.replaceChildren(...h("div", "", nodes).childNodes);
  document.title = `${page.title} · shardmq`;
  scrollTo(0, 0);
  content.querySelector("h1")?.focus({ preventScroll: true });
}

async function resumeSession() {
  try {
    await openSession();
  } catch (error) {
    if (error instanceof Refusal) forgetLogin();
    await logIn();
  }
}

applyTheme();
await (hasLogin() ? resumeSession() : logIn());
const { node, mark } = sidebar(() => visit(mark));
document.body.replaceChildren(h("div", "frame", node, h("main", "", trouble, content)), toasts);
addEventListener("hashchange", () => visit(mark));
document.addEventListener("visibilitychange", () => document.hidden || current?.refresh());
visit(mark);
