// The list of consumers.

import { h } from "../core/dom.js";
import { address, count } from "../core/format.js";
import { scoped } from "../core/session.js";
import { badge, blank, heading, link, muted, queueLink, row } from "../widgets/parts.js";
import { listing, VHOST_COLUMN } from "../widgets/table.js";

/** @param {Consumer} consumer */
const badges = ({ activity_status: status, exclusive, ack_required }) => [
  status === "single_active" && badge("active", "good"),
  status === "waiting" && badge("waiting"),
  exclusive && badge("exclusive"),
  !ack_required && badge("no acks"),
];

/** @type {Column<Consumer>[]} */
export const CONSUMER_COLUMNS = [
  { title: "Tag", style: "main", cell: (one) => row(h("code", "name", one.consumer_tag), badges(one)) },
  {
    title: "Connection",
    style: "minor whole",
    cell: ({ channel_details: { peer_host, peer_port, connection_name } }) =>
      link(address(peer_host, peer_port), "connections", connection_name),
  },
  { title: "User", style: "minor", cell: ({ channel_details }) => h("span", "name", channel_details.user) },
  {
    title: "Prefetch",
    style: "number",
    cell: (one) => (one.prefetch_count ? count(one.prefetch_count) : muted("no limit")),
  },
];

/** @param {import("../core/page.js").Page} page */
export const consumersPage = (page) => [
  heading(page, "Consumers", "Subscriptions that queues deliver to."),
  listing(page, {
    route: scoped("consumers"),
    noun: "consumer",
    searches: "queue",
    columns: [
      { title: "Queue", sort: "name", cell: ({ queue }) => queueLink(queue) },
      {
        ...VHOST_COLUMN,
        cell: ({ queue }) => VHOST_COLUMN.cell(queue),
        when: ({ queue }) => VHOST_COLUMN.when?.(queue),
      },
      ...CONSUMER_COLUMNS,
    ],
    empty: () => blank("consumer", "No consumers", "Clients appear here once they consume from a queue."),
  }),
];
