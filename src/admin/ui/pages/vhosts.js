// Virtual hosts and their limits.

import { create, path, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { count } from "../core/format.js";
import { ask, confirm } from "../widgets/dialog.js";
import { beside, field, nameField, select, text } from "../widgets/fields.js";
import { badge, blank, button, figure, heading, iconButton, muted, pairs, row } from "../widgets/parts.js";
import { actionsColumn, listing } from "../widgets/table.js";

const LIMITS = ["connections", "channels", "queues"];
const NO_LIMIT = -1;

/** The choice of virtual hosts is outside this page, so all is drawn again. */
const redraw = () => dispatchEvent(new HashChangeEvent("hashchange"));

/** @param {Vhost} [vhost] */
function edit(vhost) {
  /** @param {string} what */
  const limit = (what) =>
    text(`Most ${what}`, what, {
      type: "number",
      min: 0,
      placeholder: "no limit",
      value: vhost?.limits[`max-${what}`],
    });
  ask({
    title: vhost ? "Change virtual host" : "New virtual host",
    action: vhost ? "Save" : "Create virtual host",
    content: [
      nameField(vhost?.name),
      text("Description", "description", { value: vhost?.description }),
      beside(
        text("Tags", "tags", { value: vhost?.tags.join(", "), placeholder: "with commas" }),
        field("Default queue type", select("type", ["classic", "quorum"], vhost?.default_queue_type)),
      ),
      beside(LIMITS.map(limit)),
    ],
    async submit(value) {
      const name = vhost?.name ?? value("name");
      const limits = Object.fromEntries(LIMITS.map((what) => [`max-${what}`, value(what) || NO_LIMIT]));
      const body = {
        description: value("description"),
        tags: value("tags"),
        default_queue_type: value("type"),
        limits,
      };
      await (vhost ? send("PUT", path`vhosts/${name}`, body) : create(path`vhosts/${name}`, body));
      return `Saved virtual host ${name}`;
    },
    after: redraw,
  });
}

/** @param {Vhost} vhost */
function remove({ name }) {
  const consequence =
    "All its queues, messages, exchanges and policies are lost for good, and its connections are closed.";
  confirm("Delete virtual host", name, consequence, async () => send("DELETE", path`vhosts/${name}`), redraw);
}

/** @type {Column<Vhost>[]} */
const COLUMNS = [
  {
    title: "Name",
    sort: "name",
    style: "main",
    cell: ({ name, tags, description }) =>
      row(h("strong", "name", name), ...tags.map((tag) => badge(tag)), h("span", "name muted", description)),
  },
  { title: "Queue type", style: "minor", cell: (vhost) => vhost.default_queue_type },
  { title: "Limits", style: "minor", cell: ({ limits }) => pairs(limits) || muted("none") },
  { title: "Messages", sort: "messages", style: "number", cell: ({ messages }) => figure(messages, count) },
  actionsColumn((vhost) => [
    iconButton("edit", `Change ${vhost.name}`, () => edit(vhost)),
    iconButton("delete", `Delete ${vhost.name}`, () => remove(vhost)),
  ]),
];

/** @param {import("../core/page.js").Page} page */
export const vhostsPage = (page) => [
  heading(
    page,
    "Virtual hosts",
    "Each has its own queues, exchanges and permissions.",
    button("New virtual host", () => edit(), "add", "solid"),
  ),
  listing(page, {
    route: "vhosts",
    noun: "virtual host",
    columns: COLUMNS,
    empty: () => blank("vhost", "No virtual hosts"),
  }),
];
