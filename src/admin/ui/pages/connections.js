// The list of connections, and one connection with its channels.

import { get, path, send } from "../core/api.js";
import { h, patch } from "../core/dom.js";
import { address, bytes, count, duration, moment, plain } from "../core/format.js";
import { go } from "../core/page.js";
import { session } from "../core/session.js";
import { confirm } from "../widgets/dialog.js";
import { badge, blank, button, card, facts, figure, heading, link, muted, row, tile } from "../widgets/parts.js";
import { listing, table, VHOST_COLUMN } from "../widgets/table.js";

/** @import { Page } from "../core/page.js" */

/** @param {Connection} connection */
const badges = ({ state, ssl }) => [state !== "running" && badge(state, "warning"), ssl && badge("TLS", "good")];

/** @param {Connection} one */
const title = (one) =>
  row(
    link(address(one.peer_host, one.peer_port), "connections", one.name),
    h("span", "name muted", one.user_provided_name),
    badges(one),
  );

/** @type {Column<Connection>[]} */
const COLUMNS = [
  { title: "Client", sort: "name", style: "main", cell: title },
  VHOST_COLUMN,
  { title: "User", sort: "user", cell: ({ user }) => h("span", "name", user) },
  { title: "Channels", sort: "channels", style: "number minor", cell: ({ channels }) => figure(channels, count) },
  { title: "Received", sort: "recv_oct", style: "number minor", cell: ({ recv_oct }) => bytes(recv_oct) },
  { title: "Sent", sort: "send_oct", style: "number minor", cell: ({ send_oct }) => bytes(send_oct) },
  { title: "Age", sort: "connected_at", style: "number", cell: (one) => duration(Date.now() - one.connected_at) },
];

/** @param {string} title @param {(channel: Channel) => number} of @returns {Column<Channel>} */
const counter = (title, of, style = "number minor") => ({
  title,
  style,
  cell: (channel) => figure(of(channel), count),
});

/** @type {Column<Channel>[]} */
const CHANNEL_COLUMNS = [
  {
    title: "Channel",
    style: "main",
    cell: (one) => row(one.number, one.confirm && badge("confirms"), one.transactional && badge("transactions")),
  },
  counter("Consumers", (channel) => channel.consumer_count),
  counter("Prefetch", (channel) => channel.prefetch_count),
  counter("Unacked", (channel) => channel.messages_unacknowledged),
  counter("Unconfirmed", (channel) => channel.messages_unconfirmed),
  counter("Published", (channel) => channel.message_stats.publish, "number"),
  counter("Delivered", (channel) => channel.message_stats.deliver_get, "number"),
];

/** @param {Page} page */
export const connectionsPage = (page) => [
  heading(page, "Connections", "Clients that are connected now."),
  listing(page, {
    route: session.vhost ? path`vhosts/${session.vhost}/connections` : "connections",
    noun: "connection",
    searches: "address",
    columns: COLUMNS,
    empty: () => blank("connection", "No connections", "Any AMQP 0-9-1 client can connect, as it would to RabbitMQ."),
  }),
];

/** @param {Connection} connection */
function particulars({ client_properties: { capabilities: _, ...told }, ...connection }) {
  const own = facts([
    ["User", connection.user],
    ["Login by", connection.auth_mechanism],
    ["Since", moment(connection.connected_at)],
    ["Heartbeat", connection.timeout ? `${connection.timeout} s` : muted("off")],
    ["Largest frame", bytes(connection.frame_max)],
  ]);
  const client = facts(Object.entries(told).map(([key, value]) => [key, plain(value)]));
  return [card("Connection", "", own), card("What the client says of itself", "", client)];
}

/** @param {Page} page */
export function connectionPage(page) {
  const [name] = page.names;
  const route = path`connections/${name}`;
  const [about, figures, details, list] = [row(), h("div", "tiles"), h("div", "halves"), h("div")];
  page.live(async () => {
    /** @type {[Connection, Channel[]]} */
    const [connection, channels] = await Promise.all([get(route), get(`${route}/channels`)]);
    patch(about, h("span", "name", `Connection to virtual host ${connection.vhost}`), badges(connection));
    patch(
      figures,
      tile("Received", bytes(connection.recv_oct), "from the client"),
      tile("Sent", bytes(connection.send_oct), "to the client"),
      tile("Channels", count(connection.channels), "open"),
      tile("Age", duration(Date.now() - connection.connected_at), "since the login"),
    );
    patch(details, particulars(connection));
    channels.sort((a, b) => a.number - b.number);
    patch(list, channels.length ? table(CHANNEL_COLUMNS, channels) : blank("connection", "No channel is open"));
  });
  const consequence = "What it has not acknowledged goes back to the queues. Most clients connect again.";
  const close = () =>
    confirm(
      "Close connection",
      name,
      consequence,
      () => send("DELETE", route),
      () => go("connections"),
    );
  return [
    heading(page, name, about, button("Close", close, undefined, "danger")),
    figures,
    card("Channels", "", list),
    details,
  ];
}
