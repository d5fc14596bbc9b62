// The list of exchanges, and the form for a new one.

import { create, path } from "../core/api.js";
import { go } from "../core/page.js";
import { scoped } from "../core/session.js";
import { ask } from "../widgets/dialog.js";
import { beside, check, field, nameField, select, tableEditor, vhostField } from "../widgets/fields.js";
import { EXCHANGE_OFFERS } from "../widgets/offers.js";
import { badge, blank, button, exchangeLink, heading, pairs, row, traits } from "../widgets/parts.js";
import { listing, VHOST_COLUMN } from "../widgets/table.js";

const ROUTING_TYPES = ["direct", "topic", "fanout", "headers", "x-consistent-hash"];
const DELAYED = "x-delayed-message";

/** @type {Column<Exchange>[]} */
const COLUMNS = [
  { title: "Name", sort: "name", style: "main", cell: (exchange) => row(exchangeLink(exchange), traits(exchange)) },
  VHOST_COLUMN,
  { title: "Type", sort: "type", cell: ({ type }) => badge(type, "accent") },
  { title: "Arguments", style: "minor", cell: (one) => pairs(one.arguments), when: (one) => pairs(one.arguments) },
  { title: "Policy", style: "minor", cell: ({ policy }) => policy, when: ({ policy }) => policy },
];

function newExchange() {
  const table = tableEditor("Arguments", "argument", EXCHANGE_OFFERS);
  const type = select("type", [...ROUTING_TYPES, DELAYED]);
  const delayed = field(
    "Then routes as",
    select("routing", ROUTING_TYPES),
    "Messages wait for their x-delay header, in ms.",
  );
  delayed.hidden = true;
  type.onchange = () => delayed.toggleAttribute("hidden", type.value !== DELAYED);
  ask({
    title: "New exchange",
    action: "Create exchange",
    content: [
      nameField(),
      beside(vhostField(), field("Type", type)),
      delayed,
      row(
        check("Durable", "durable", true),
        check("Delete when unbound", "auto_delete"),
        check("Internal", "internal"),
      ),
      table.node,
    ],
    async submit(value) {
      const [vhost, name] = ["vhost", "name"].map(value);
      await create(path`exchanges/${vhost}/${name}`, {
        type: type.value,
        durable: !!value("durable"),
        auto_delete: !!value("auto_delete"),
        internal: !!value("internal"),
        arguments: { ...(type.value === DELAYED && { "x-delayed-type": value("routing") }), ...table.read() },
      });
      go("exchanges", vhost, name);
      return `Created exchange ${name}`;
    },
  });
}

/** @param {import("../core/page.js").Page} page */
export const exchangesPage = (page) => [
  heading(
    page,
    "Exchanges",
    "They route what is published to queues.",
    button("New exchange", newExchange, "add", "solid"),
  ),
  listing(page, {
    route: scoped("exchanges"),
    noun: "exchange",
    columns: COLUMNS,
    empty: () => blank("exchange", "No exchanges", "You have access to no virtual host."),
  }),
];
