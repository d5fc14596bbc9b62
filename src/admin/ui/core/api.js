// Calls to the HTTP API. The login travels in a header that this code sets, and the browser is told to add and
// remember none of its own, so no other site's page can borrow it.

const LOGIN = "shardmq.login";

export class Refusal extends Error {
  /** @param {number} status @param {{ error?: string, reason?: string }} body */
  constructor(status, { error = "", reason = `The broker answered with status ${status}.` }) {
    super(reason);
    this.status = status;
    this.code = error;
  }

  /** RabbitMQ's API spells a lack of permission with an s. */
  get isWrongLogin() {
    return this.code === "not_authorized";
  }
}

/** @param {unknown} thrown */
export const reasonOf = (thrown) => (thrown instanceof Error ? thrown.message : String(thrown));

export const hasLogin = () => sessionStorage.getItem(LOGIN) !== null;
export const forgetLogin = () => sessionStorage.removeItem(LOGIN);

/** For this tab, until it is closed. @param {string} name @param {string} password */
export function keepLogin(name, password) {
  sessionStorage.setItem(LOGIN, btoa(String.fromCharCode(...new TextEncoder().encode(`${name}:${password}`))));
}

/**
 * A template tag that escapes each name into one segment of a path.
 * @param {TemplateStringsArray} fixed @param {string[]} names
 */
export function path(fixed, ...names) {
  // Browsers resolve these however they are escaped, and the request would reach something else.
  const dots = names.find((name) => name === "." || name === "..");
  if (dots) throw new Error(`A browser can't put the name “${dots}” into a URL. Use the API for this one.`);
  return String.raw(fixed, ...names.map(encodeURIComponent));
}

/** Keeps the digits of integers that a double would round, such as ids in headers. @param {string} text */
export function parse(text) {
  /** @type {(key: string, value: unknown, context?: { source?: string }) => unknown} */
  const exact = (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && context?.source ? JSON.rawJSON(context.source) : value;
  return JSON.parse(text, exact);
}

/** @param {string} method @param {string} route @param {BodyInit} [body] */
export async function request(method, route, body) {
  const headers = { authorization: `Basic ${sessionStorage.getItem(LOGIN)}`, "content-type": "application/json" };
  const response = await fetch(`api/${route}`, { method, headers, body, credentials: "omit" }).catch(() => {
    throw new Error("The broker doesn't answer.");
  });
  if (!response.ok) throw new Refusal(response.status, await response.json().catch(() => ({})));
  return response;
}

/** @template T @param {string} method @param {string} route @param {object} [body] @returns {Promise<T>} */
export async function send(method, route, body) {
  const response = await request(method, route, body && JSON.stringify(body));
  return parse((await response.text()) || "null");
}

/**
 * @template T
 * @param {string} route
 * @param {Record<string, string | number | boolean>} [query]
 * @returns {Promise<T>}
 */
export function get(route, query) {
  const pairs = Object.entries(query ?? {}).map(([name, value]) => [name, String(value)]);
  return send("GET", query ? `${route}?${new URLSearchParams(pairs)}` : route);
}

/** A `PUT` that replaces nothing. @param {string} route @param {object} body */
export async function create(route, body) {
  const exists = await get(route, { columns: "name" }).then(
    () => true,
    (error) => (error.status === 404 ? false : Promise.reject(error)),
  );
  if (exists) throw new Error("One of that name exists already.");
  await send("PUT", route, body);
}
