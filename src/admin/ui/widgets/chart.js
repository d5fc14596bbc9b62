// Charts over time. The drawing stretches to its box and the labels are ordinary text, so nothing is measured.

import { h, patch, svg } from "../core/dom.js";
import { clock, compact, count, rate } from "../core/format.js";
import { card } from "./parts.js";

/**
 * @template P
 * @typedef {{ label: string, of: (point: P) => number, rare?: boolean }} Series a rare one is left out while it is zero
 */
/**
 * @typedef {(number: number) => string} Format
 * @typedef {{ value: Format, tick: Format, top: (peak: number) => number }} Scale
 */

const [WIDTH, HEIGHT] = [1000, 100];
const BOX = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": "true" };
const SHORTEST_SPAN_MS = 30_000;

/** The least round figure above `peak` whose half is round too. @param {number} peak */
function roundUp(peak) {
  const power = 10 ** Math.floor(Math.log10(Math.max(peak, 1)));
  return [2, 3, 4, 6, 8, 10].map((step) => step * power).find((top) => top >= peak && top % 2 === 0) ?? 10 * power;
}

/** @param {number} peak */
export function roundUpBytes(peak) {
  const unit = 1024 ** Math.floor(Math.log2(Math.max(peak, 1)) / 10);
  return Math.min(roundUp(peak / unit), 1024) * unit;
}

/**
 * @template {{ at: number }} P
 * @param {P[]} points @param {(point: P) => number} of @param {number} top @param {number} span @param {number} colour
 */
function curve(points, of, top, span, colour) {
  const end = points[points.length - 1].at;
  /** @param {P} point */
  const x = (point) => (WIDTH * (1 - (end - point.at) / span)).toFixed(1);
  const line = points.map((point) => `${x(point)} ${(HEIGHT * (1 - of(point) / top)).toFixed(1)}`).join("L");
  const area = `M${line}V${HEIGHT}H${x(points[0])}z`;
  const paths = [svg("path", { class: "area", d: area }), svg("path", { class: "line", d: `M${line}` })];
  const tip = svg("path", { class: "line tip", d: `M${line.split("L").at(-1)}h0` });
  return svg("g", { class: `colour-${colour}` }, paths, tip);
}

/** Young histories fill the width. @template {{ at: number }} P @param {P[]} all @param {number} longest */
function recent(all, longest) {
  const end = all[all.length - 1].at;
  const points = all.filter((point) => point.at >= end - longest);
  return { points, end, span: Math.max(SHORTEST_SPAN_MS, end - points[0].at) };
}

/**
 * Of a share, from 0 to 1.
 * @template {{ at: number }} P
 * @param {P[]} all
 * @param {(point: P) => number} of
 * @param {number} longest
 */
export function sparkline(all, of, longest) {
  const shown = all.length > 0 && recent(all, longest);
  return svg("svg", { ...BOX, class: "sparkline" }, shown && curve(shown.points, of, 1, shown.span, 0));
}

/**
 * The legend gives the latest values, or those under the pointer.
 * @template {{ at: number }} P @param {string} title @param {Scale} scale @param {Series<P>[]} offered
 * @param {string} [note]
 */
export function chart(title, scale, offered, note) {
  const [legend, when, ticks, times] = [h("div", "legend"), h("small"), h("div", "ticks"), h("div", "times")];
  const plot = svg("svg", { ...BOX, class: "plot" });
  /** @type {ReturnType<typeof recent<P>> | undefined} */
  let shown;
  /** How far across the pointer is. @type {number | undefined} */
  let across;

  function draw() {
    if (!shown) return;
    const { points, end, span } = shown;
    const series = offered.filter(({ rare, of }) => !rare || points.some(of));
    const top = scale.top(Math.max(...series.flatMap(({ of }) => points.map(of))));
    const wanted = end - (1 - (across ?? 1)) * span;
    const chosen = points.reduce((a, b) => (Math.abs(a.at - wanted) <= Math.abs(b.at - wanted) ? a : b));
    patch(
      plot,
      svg("path", { class: "grid", d: [0, HEIGHT / 2, HEIGHT].map((y) => `M0 ${y}H${WIDTH}`).join("") }),
      series.map(({ of }, at) => curve(points, of, top, span, at)).reverse(),
      across !== undefined &&
        svg("path", { class: "cursor", d: `M${WIDTH * (1 - (end - chosen.at) / span)} 0V${HEIGHT}` }),
    );
    const entries = series.map(({ label, of }, at) =>
      h("span", `colour-${at}`, label, h("b", "", scale.value(of(chosen)))),
    );
    patch(legend, entries);
    patch(when, across === undefined ? note : clock(chosen.at));
    patch(ticks, ...[top, top / 2, 0].map((value) => h("span", "", scale.tick(value))));
    patch(times, ...[span, span / 2, 0].map((before) => h("span", "", clock(end - before))));
  }

  plot.onpointermove = (event) => {
    const { left, width } = plot.getBoundingClientRect();
    across = (event.clientX - left) / width;
    draw();
  };
  plot.onpointerleave = () => {
    across = undefined;
    draw();
  };
  return {
    node: card(title, when, legend, h("div", "chart", ticks, plot, times)),
    /** @param {P[]} points @param {number} longest */
    show(points, longest) {
      shown = points.length > 0 ? recent(points, longest) : undefined;
      draw();
    },
  };
}

/** @type {Series<Traffic>[]} */
const RATES = [
  { label: "Published", of: (point) => point.publish },
  { label: "Delivered", of: (point) => point.deliver_get },
  { label: "Acked", of: (point) => point.ack },
  { label: "Redelivered", of: (point) => point.redeliver, rare: true },
];

/** @type {Series<Traffic>[]} */
const BACKLOG = [
  { label: "Ready", of: (point) => point.messages_ready },
  { label: "Unacked", of: (point) => point.messages_unacknowledged },
];

/** @param {boolean} hasPast whether the broker keeps a history of these figures */
export function trafficCharts(hasPast) {
  const note = hasPast ? undefined : "since this page was opened";
  return [
    chart("Message rates", { value: rate, tick: compact, top: roundUp }, RATES, note),
    chart("Backlog", { value: count, tick: compact, top: roundUp }, BACKLOG, note),
  ];
}
