// The list of queues, and the form for a new one.

import { create, path } from "../core/api.js";
import { count, rate } from "../core/format.js";
import { go } from "../core/page.js";
import { scoped } from "../core/session.js";
import { ask } from "../widgets/dialog.js";
import { beside, check, field, nameField, select, tableEditor, vhostField } from "../widgets/fields.js";
import { QUEUE_OFFERS, suitsQueue } from "../widgets/offers.js";
import { badge, blank, button, figure, heading, queueLink, row, traits } from "../widgets/parts.js";
import { listing, VHOST_COLUMN } from "../widgets/table.js";

const BY_VHOST = "default";

/** @param {Queue} queue */
export const queueBadges = (queue) => [
  queue.state !== "running" && badge(queue.state, "warning"),
  queue.type !== "classic" && badge(queue.type, "accent"),
  traits(queue),
];

/**
 * @param {string} title
 * @param {keyof Depth | "consumers"} sort
 * @returns {Column<Queue>}
 */
const countColumn = (title, sort, style = "number") => ({
  title,
  sort,
  style,
  cell: (queue) => figure(queue[sort], count),
});

/** @param {string} title @param {keyof MessageStats} name @returns {Column<Queue>} */
const rateColumn = (title, name) => ({
  title,
  sort: `message_stats.${name}.rate`,
  style: "number minor",
  cell: (queue) => figure(queue.message_stats?.[name].rate ?? 0, rate),
});

/** @type {Column<Queue>[]} */
const COLUMNS = [
  { title: "Name", sort: "name", style: "main", cell: (queue) => row(queueLink(queue), queueBadges(queue)) },
  VHOST_COLUMN,
  countColumn("Ready", "messages_ready"),
  countColumn("Unacked", "messages_unacknowledged"),
  {
    ...countColumn("Delayed", "messages_delayed", "number minor"),
    when: (queue) => queue.messages_delayed,
  },
  countColumn("Consumers", "consumers", "number minor"),
  rateColumn("In", "publish_details"),
  rateColumn("Out", "deliver_get_details"),
];

function newQueue() {
  const table = tableEditor("Arguments", "argument", QUEUE_OFFERS);
  const kind = select("type", [BY_VHOST, "classic", "quorum", "stream"]);
  const offer = () => table.offerOnly((key) => suitsQueue(key, kind.value));
  kind.onchange = offer;
  offer();
  ask({
    title: "New queue",
    action: "Create queue",
    content: [
      nameField(),
      beside(vhostField(), field("Type", kind)),
      row(check("Durable", "durable", true), check("Delete when the last consumer leaves", "auto_delete")),
      table.node,
    ],
    async submit(value) {
      const [vhost, name, type] = ["vhost", "name", "type"].map(value);
      await create(path`queues/${vhost}/${name}`, {
        durable: !!value("durable"),
        auto_delete: !!value("auto_delete"),
        arguments: { ...(type !== BY_VHOST && { "x-queue-type": type }), ...table.read() },
      });
      go("queues", vhost, name);
      return `Created queue ${name}`;
    },
  });
}

/** @param {import("../core/page.js").Page} page */
export const queuesPage = (page) => [
  heading(page, "Queues", "Where messages wait for consumers.", button("New queue", newQueue, "add", "solid")),
  listing(page, {
    route: scoped("queues"),
    noun: "queue",
    columns: COLUMNS,
    empty: () => blank("queue", "No queues yet", "Clients usually declare their own. You can also create one here."),
  }),
];
