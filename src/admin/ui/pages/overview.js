// The broker at a glance. Without the monitoring tag it covers the user's own virtual hosts, from now on.

import { get } from "../core/api.js";
import { h, patch } from "../core/dom.js";
import { address, bytes, count, counted, duration, percent, rate } from "../core/format.js";
import { brokerHistory, HOUR_MS, observe } from "../core/history.js";
import { may } from "../core/session.js";
import { chart, roundUpBytes, trafficCharts } from "../widgets/chart.js";
import { heading, link, muted, notice, pairs, row, tile } from "../widgets/parts.js";

/** @import { Page } from "../core/page.js" */

/** @type {Record<string, number>} */
const SPANS_MS = { "1 min": HOUR_MS / 60, "10 min": HOUR_MS / 6, "1 h": HOUR_MS };
const BYTES = { value: bytes, tick: bytes, top: roundUpBytes };

/** The choice of how far back charts go. @param {Page} page */
export function spanChoice(page) {
  const chosen = () => Object.keys(SPANS_MS).find((label) => label === page.query.get("span")) ?? "10 min";
  const node = h("div", { class: "segments", role: "group", "aria-label": "Time shown" });
  /** @param {string} span */
  function choose(span) {
    page.remember({ span });
    draw();
    page.refresh();
  }
  /** @param {string} label */
  const segment = (label) =>
    h("button", { type: "button", "aria-pressed": String(label === chosen()), onclick: () => choose(label) }, label);
  const draw = () => patch(node, Object.keys(SPANS_MS).map(segment));
  draw();
  return { node, ms: () => SPANS_MS[chosen()] };
}

/** @param {Overview} overview @param {Traffic} [now] @param {Sample} [sample] */
function tiles({ object_totals: totals, queue_totals: depth }, now, sample) {
  const unroutable = sample?.unroutable ? `${rate(sample.unroutable)} reach no queue` : undefined;
  return [
    tile("Published", rate(now?.publish ?? 0), unroutable ?? link(counted(totals.exchanges, "exchange"), "exchanges")),
    tile("Delivered", rate(now?.deliver_get ?? 0), link(counted(totals.consumers, "consumer"), "consumers")),
    tile("Messages", count(depth.messages), link(counted(totals.queues, "queue"), "queues")),
    tile("Connections", count(totals.connections), link(counted(totals.channels, "channel"), "connections")),
    sample &&
      tile("Busiest shard", percent(Math.max(...sample.busy)), link(counted(sample.busy.length, "shard"), "shards")),
  ];
}

/** @param {Overview} overview @param {Machine} machine */
function footnotes({ listeners = [] }, machine) {
  const [memory, disk] = [machine.mem_limit, machine.disk_free_limit].map(bytes);
  const limits = `Messages spill to disk beyond ${memory} of memory, and publishers wait below ${disk} of free disk.`;
  const addresses = listeners.map(({ protocol, ip_address, port }) => pairs({ [protocol]: address(ip_address, port) }));
  return [row(addresses), muted(limits)];
}

/** @param {Page} page */
export function overviewPage(page) {
  const [about, alarm, figures, notes] = [h("span"), h("div"), h("div", "tiles"), h("div", "footnotes")];
  const [span, traffic] = [spanChoice(page), trafficCharts(may("monitoring"))];
  /** @type {ReturnType<typeof chart<Sample>>[]} */
  const resources = [
    chart("Memory", BYTES, [
      { label: "Process", of: (sample) => sample.mem_used ?? 0 },
      { label: "Messages", of: (sample) => sample.mem_messages },
    ]),
    chart("Disk", BYTES, [{ label: "Free", of: (sample) => sample.disk_free ?? 0 }]),
  ];
  /** @type {Traffic[]} */
  const seen = [];

  page.live(async () => {
    /** @type {[Overview, Sample[] | undefined, Machine[]]} */
    const [overview, samples, [machine]] = await Promise.all([
      get("overview"),
      may("monitoring") ? brokerHistory() : undefined,
      may("monitoring") ? get("nodes") : [],
    ]);
    const points = samples ?? observe(seen, overview.queue_totals, overview.message_stats);
    patch(
      about,
      `${overview.node} · version ${overview.product_version}`,
      machine && ` · up ${duration(machine.uptime)}`,
    );
    const advice = "The disk is nearly full, or can't be written. They go on by themselves once it can.";
    patch(alarm, machine?.disk_free_alarm && notice("warning", "Publishers are blocked.", advice));
    patch(figures, tiles(overview, points.at(-1), samples?.at(-1)));
    patch(notes, machine && footnotes(overview, machine));
    for (const { show } of traffic) show(points, span.ms());
    for (const { show } of resources) show(samples ?? [], span.ms());
  });
  const charts = [...traffic, ...(may("monitoring") ? resources : [])].map(({ node }) => node);
  return [heading(page, "Overview", about, span.node), alarm, figures, h("div", "halves", charts), notes];
}
