// One queue: its figures, consumers, bindings and settings, and what can be done to it.

import { get, path, send } from "../core/api.js";
import { h, patch } from "../core/dom.js";
import { bytes, count, counted, rate } from "../core/format.js";
import { HOUR_MS, observe } from "../core/history.js";
import { go, href } from "../core/page.js";
import { trafficCharts } from "../widgets/chart.js";
import { bindingLabel } from "../widgets/diagram.js";
import { confirm, toast } from "../widgets/dialog.js";
import {
  blank,
  button,
  card,
  exchangeLink,
  facts,
  heading,
  iconButton,
  muted,
  notice,
  pairs,
  row,
  tile,
} from "../widgets/parts.js";
import { actionsColumn, table } from "../widgets/table.js";
import { bind, unbind } from "./bindings.js";
import { CONSUMER_COLUMNS } from "./consumers.js";
import { messagesTab } from "./messages.js";
import { publish } from "./publish.js";
import { queueBadges } from "./queues.js";

/** @import { Page } from "../core/page.js" */

/** @param {Queue} queue */
const tiles = ({ message_stats: stats, ...queue }) => [
  tile(queue.type === "stream" ? "Kept" : "Ready", count(queue.messages_ready), bytes(queue.message_bytes_ready)),
  tile("Unacked", count(queue.messages_unacknowledged), counted(queue.consumers, "consumer")),
  queue.messages_delayed > 0 && tile("Delayed", count(queue.messages_delayed), "not yet due"),
  queue.messages_dlx > 0 && tile("Dead letters", count(queue.messages_dlx), "waiting for their targets"),
  tile("In", rate(stats?.publish_details.rate ?? 0), "published"),
  tile("Out", rate(stats?.deliver_get_details.rate ?? 0), `${rate(stats?.ack_details.rate ?? 0)} acked`),
];

/** @param {Queue} queue */
function settings(queue) {
  const { "x-queue-type": _, ...given } = queue.arguments;
  return facts([
    ["Type", `${queue.type}, ${queue.durable ? "durable" : "transient"}`],
    ["Shard", queue.shard],
    ["In memory", bytes(queue.memory)],
    ["Arguments", pairs(given) || muted("none")],
    ["Policy", queue.policy ?? muted("none")],
    ["Operator policy", queue.operator_policy],
    ["From policies", pairs(queue.effective_policy_definition)],
  ]);
}

/** @param {Page} page @param {Named} named @param {string} route */
function detailsTab(page, named, route) {
  const [consumers, bindings, about, charts] = [h("div"), h("div"), h("div"), trafficCharts(false)];
  /** @type {Traffic[]} */
  const seen = [];
  /** @type {Column<Binding>[]} */
  const columns = [
    { title: "From", cell: ({ vhost, source }) => exchangeLink({ vhost, name: source }) },
    { title: "Key and arguments", style: "main", cell: (binding) => h("code", "name", bindingLabel(binding)) },
    actionsColumn((binding) => binding.source && iconButton("close", "Unbind", () => unbind(page, binding))),
  ];
  page.live(async () => patch(bindings, table(columns, await get(`${route}/bindings`))));
  const add = button("Bind", () => bind(page, named.vhost, { destination: named.name }), "add");
  return {
    node: [
      h(
        "div",
        "halves",
        ...charts.map(({ node }) => node),
        card("Bindings", add, bindings),
        card("Settings", "", about),
      ),
      card("Consumers", "", consumers),
    ],
    /** @param {Queue} queue */
    show(queue) {
      observe(seen, queue, queue.message_stats);
      for (const { show } of charts) show(seen, HOUR_MS / 6);
      patch(about, settings(queue));
      const all = queue.consumer_details;
      patch(
        consumers,
        all.length ? table(CONSUMER_COLUMNS, all) : blank("consumer", "Nobody consumes from this queue"),
      );
    },
  };
}

/** @param {Page} page */
export function queuePage(page) {
  const [vhost, name, tab = ""] = page.names;
  const [named, route] = [{ vhost, name }, path`queues/${vhost}/${name}`];
  const [about, figures, paused] = [row(), h("div", "tiles"), h("div")];
  const [pausing, purging] = [h("div"), h("div")];
  /** @type {{ node: Child, show?: (queue: Queue) => void, reload?: () => unknown }} */
  const shown = (tab === "messages" ? messagesTab : detailsTab)(page, named, route);
  const after = shown.reload ?? page.refresh;
  page.live(async () => {
    /** @type {Queue} */
    const queue = await get(route);
    patch(about, h("span", "name", `Queue in virtual host ${vhost}`), queueBadges(queue));
    patch(figures, tiles(queue));
    const isPaused = queue.state === "paused";
    patch(
      pausing,
      !queue.exclusive && (isPaused ? button("Resume", resume, "resume") : button("Pause", pause, "pause")),
    );
    patch(purging, queue.type !== "stream" && button("Purge", purge, undefined, "danger"));
    patch(
      paused,
      isPaused && notice("warning", "Paused.", "It takes messages, and delivers none until it is resumed."),
    );
    shown.show?.(queue);
  });

  const pause = () =>
    confirm(
      "Pause queue",
      name,
      "Its consumers get nothing until it is resumed. Publishing goes on.",
      () => send("PUT", `${route}/pause`),
      page.refresh,
    );
  const resume = () => send("DELETE", `${route}/pause`).then(page.refresh, (error) => toast(error.message));
  const purge = () =>
    confirm(
      "Purge queue",
      name,
      "Its ready and delayed messages are lost for good.",
      () => send("DELETE", `${route}/contents`),
      after,
    );
  const remove = () =>
    confirm(
      "Delete queue",
      name,
      "Its messages are lost for good, and its consumers are cancelled.",
      () => send("DELETE", route),
      () => go("queues"),
    );
  const tabs = [
    ["", "Details"],
    ["messages", "Messages"],
  ].map(([part, title]) =>
    h(
      "a",
      { href: href("queues", vhost, name, ...(part ? [part] : [])), "aria-current": part === tab && "page" },
      title,
    ),
  );
  const actions = [
    button("Publish", () => publish({ vhost, name: "" }, name, after), "send"),
    pausing,
    purging,
    button("Delete", remove, undefined, "danger"),
  ];
  return [
    heading(page, name, about, actions),
    paused,
    figures,
    h("nav", { class: "tabs", "aria-label": "Queue" }, tabs),
    shown.node,
  ];
}
