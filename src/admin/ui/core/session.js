// Who is logged in, and which virtual host the lists are narrowed to.

import { forgetLogin, get, path } from "./api.js";

const VHOST = "shardmq.vhost";

export const session = {
  /** @type {User} */
  user: { name: "", tags: [] },
  /** @type {string[]} */
  vhosts: [],
  /** Empty for all. */
  vhost: "",
};

export async function openSession() {
  session.user = await get("whoami");
  await loadVhosts();
}

export function closeSession() {
  forgetLogin();
  location.reload();
}

export async function loadVhosts() {
  /** @type {Vhost[]} */
  const vhosts = await get("vhosts", { columns: "name" });
  session.vhosts = vhosts.map((vhost) => vhost.name);
  chooseVhost(sessionStorage.getItem(VHOST) ?? "");
}

/** @param {string} name */
export function chooseVhost(name) {
  session.vhost = session.vhosts.includes(name) ? name : "";
  sessionStorage.setItem(VHOST, session.vhost);
}

/** Only hides what would be refused: the API decides. @param {string} tag */
export const may = (tag) => session.user.tags.some((own) => own === tag || own === "administrator");

/** The route of a list, for the chosen virtual host. @param {string} route */
export const scoped = (route) => (session.vhost ? route + path`/${session.vhost}` : route);

export const spansVhosts = () => !session.vhost && session.vhosts.length > 1;
