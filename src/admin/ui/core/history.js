// The points that charts show: the broker's own history, or what a page has seen since it was opened.

import { get } from "./api.js";

export const HOUR_MS = 3_600_000;

/** @type {Sample[]} */
let known = [];

/** Asks only for what is new. */
export async function brokerHistory() {
  /** @type {{ samples: Sample[] }} */
  const { samples } = await get("history", { after: known.at(-1)?.at ?? 0 });
  known = samples.reduce(extend, known);
  return known;
}

/** @template {Traffic} T @param {T[]} points @param {T} point */
function extend(points, point) {
  if (point.at > (points.at(-1)?.at ?? 0)) points.push(point);
  while (points[0].at < point.at - HOUR_MS) points.shift();
  return points;
}

/** @param {Traffic[]} points @param {Depth} depth @param {MessageStats} [stats] */
export function observe(points, { messages_ready, messages_unacknowledged }, stats) {
  return extend(points, {
    at: Date.now(),
    publish: stats?.publish_details.rate ?? 0,
    deliver_get: stats?.deliver_get_details.rate ?? 0,
    ack: stats?.ack_details.rate ?? 0,
    redeliver: stats?.redeliver_details.rate ?? 0,
    messages_ready,
    messages_unacknowledged,
  });
}
