// How busy each core is, what keeps it so, and what would help.

import { get } from "../core/api.js";
import { h, patch } from "../core/dom.js";
import { bytes, compact, percent, rate } from "../core/format.js";
import { brokerHistory } from "../core/history.js";
import { sparkline } from "../widgets/chart.js";
import { card, heading, meter, muted, notice, queueLink } from "../widgets/parts.js";
import { spanChoice } from "./overview.js";

/** From this share of its time on, a shard has little left for a burst. */
const HOT = 0.75;
/** A queue with this share of a shard's traffic is what makes the shard busy. */
const DOMINANT = 0.6;
/** Ten seconds, so that one spike changes no advice. */
const SAMPLES_JUDGED = 5;

/** @param {Shard[]} shards */
export function advice(shards) {
  const busiest = shards.reduce((a, b) => (b.busy > a.busy ? b : a));
  if (busiest.busy < HOT) {
    return notice("good", "There is room.", `The busiest shard works ${percent(busiest.busy)} of the time.`);
  }
  const [hottest] = busiest.hottest_queues;
  const split = "One queue runs on one core: bind several to an x-consistent-hash exchange to spread it.";
  const share = hottest ? hottest.rate / busiest.rate : 0;
  if (shards.every(({ busy }) => busy >= HOT)) {
    const more = "Give the broker more cores, and raise --shards.";
    return notice("warning", "Every shard is busy.", more, share >= DOMINANT && [" ", split]);
  }
  const title = `Shard ${busiest.shard} is busy, and others have room.`;
  if (share >= DOMINANT) {
    return notice("warning", title, queueLink(hottest), ` has ${percent(share)} of its traffic. `, split);
  }
  const cause = hottest
    ? "Several busy queues share it. Another name, or another number of shards, deals a queue anew."
    : "Its connections do the work. Spread the traffic over more connections, which are dealt to the shards in turn.";
  return notice("warning", title, cause);
}

/** @param {Shard} shard @param {Sample[]} samples @param {number} span */
function shardCard({ shard, cpu, busy, hottest_queues, rate: total, ...held }, samples, span) {
  const figures = [
    ["queues", compact(held.queues)],
    ["connections", compact(held.connections)],
    ["messages", compact(held.messages)],
    ["in memory", bytes(held.memory)],
  ].map(([label, value]) => h("div", "", h("b", "", value), muted(label)));
  const hottest = hottest_queues.map((queue) =>
    h("li", "", queueLink(queue), muted(rate(queue.rate)), meter(queue.rate / total)),
  );
  return card(
    `Shard ${shard}`,
    muted(`CPU ${cpu}`),
    h(
      "div",
      busy >= HOT ? "shard hot" : "shard",
      h("div", "busy", h("b", "", percent(busy)), muted("busy")),
      sparkline(samples, (sample) => sample.busy[shard] ?? 0, span),
      h("div", "figures", figures),
      h("h3", "", "Hottest queues, in and out"),
      hottest.length ? h("ol", "", hottest) : muted("None has traffic."),
    ),
  );
}

/** @param {import("../core/page.js").Page} page */
export function shardsPage(page) {
  const [verdict, cards, span] = [h("div"), h("div", "shards"), spanChoice(page)];
  page.live(async () => {
    /** @type {[Shard[], Sample[]]} */
    const [reported, samples] = await Promise.all([get("shards"), brokerHistory()]);
    const judged = samples.slice(-SAMPLES_JUDGED);
    const shards = reported.map((shard) => ({
      ...shard,
      busy: judged.reduce((sum, { busy }) => sum + (busy[shard.shard] ?? 0) / judged.length, 0),
    }));
    patch(verdict, advice(shards));
    patch(cards, ...shards.map((shard) => shardCard(shard, samples, span.ms())));
  });
  return [
    heading(page, "Shards", "Each has a core, and its own share of the queues and connections.", span.node),
    verdict,
    cards,
  ];
}
