// Policies and operator policies.

import { create, get, path, send } from "../core/api.js";
import { h, patch } from "../core/dom.js";
import { may, scoped } from "../core/session.js";
import { ask, confirm } from "../widgets/dialog.js";
import { beside, field, nameField, select, tableEditor, text, vhostField } from "../widgets/fields.js";
import { policyOffers } from "../widgets/offers.js";
import { blank, button, card, heading, iconButton, muted, pairs } from "../widgets/parts.js";
import { actionsColumn, table, VHOST_COLUMN } from "../widgets/table.js";

/** @import { Page } from "../core/page.js" */

const QUEUE_KINDS = ["queues", "classic_queues", "quorum_queues", "streams"];

const ORDINARY = {
  route: "policies",
  noun: "policy",
  title: "Policies",
  tag: "policymaker",
  about: "A policy gives arguments to the queues and exchanges whose names match, also to those that exist.",
  targets: [...QUEUE_KINDS, "exchanges", "all"],
  offers: policyOffers(false),
};

const OPERATOR = {
  route: "operator-policies",
  noun: "operator policy",
  title: "Operator policies",
  tag: "administrator",
  about: "An operator policy sets limits that neither clients nor other policies can raise.",
  targets: QUEUE_KINDS,
  offers: policyOffers(true),
};

/** @typedef {typeof ORDINARY} Kind */

/** @param {Kind} kind @param {Named} policy */
const routeOf = (kind, { vhost, name }) => kind.route + path`/${vhost}/${name}`;

/** @param {Page} page @param {Kind} kind @param {Policy} [policy] */
function edit(page, kind, policy) {
  const definition = tableEditor("Definition", "key", kind.offers, policy?.definition);
  const targets = [...new Set([...kind.targets, policy?.["apply-to"] ?? "queues"])];
  ask({
    title: `${policy ? "Change" : "New"} ${kind.noun}`,
    action: policy ? "Save" : `Create ${kind.noun}`,
    content: [
      beside(nameField(policy?.name), !policy && vhostField()),
      text(
        "Pattern",
        "pattern",
        { value: policy?.pattern, required: true, placeholder: "^orders\\." },
        "A regular expression for names.",
      ),
      beside(
        field("Applies to", select("targets", targets, policy?.["apply-to"])),
        text("Priority", "priority", { type: "number", value: policy?.priority ?? 0, required: true }),
      ),
      definition.node,
    ],
    async submit(value) {
      const route = routeOf(kind, policy ?? { vhost: value("vhost"), name: value("name") });
      const body = {
        pattern: value("pattern"),
        "apply-to": value("targets"),
        priority: value("priority"),
        definition: definition.read(),
      };
      await (policy ? send("PUT", route, body) : create(route, body));
      return `Saved ${kind.noun} ${value("name")}`;
    },
    after: page.refresh,
  });
}

/** @param {Page} page @param {Kind} kind */
function section(page, kind) {
  /** @param {Policy} policy */
  const remove = (policy) =>
    confirm(
      `Delete ${kind.noun}`,
      policy.name,
      "What it matches loses its settings at once.",
      async () => send("DELETE", routeOf(kind, policy)),
      page.refresh,
    );
  /** @type {Column<Policy>[]} */
  const columns = [
    { title: "Name", cell: ({ name }) => h("strong", "name", name) },
    VHOST_COLUMN,
    { title: "Pattern", cell: ({ pattern }) => h("code", "name", pattern) },
    { title: "Applies to", style: "minor", cell: (policy) => muted(policy["apply-to"]) },
    { title: "Definition", style: "main minor", cell: ({ definition }) => pairs(definition) },
    { title: "Priority", style: "number minor", cell: ({ priority }) => priority },
    {
      ...actionsColumn((/** @type {Policy} */ policy) => [
        iconButton("edit", `Change ${policy.name}`, () => edit(page, kind, policy)),
        iconButton("delete", `Delete ${policy.name}`, () => remove(policy)),
      ]),
      when: () => may(kind.tag),
    },
  ];
  const list = h("div");
  page.live(async () => {
    /** @type {Policy[]} */
    const policies = await get(scoped(kind.route));
    patch(
      list,
      policies.length
        ? table(columns, policies, policies.length)
        : blank("policy", `No ${kind.title.toLowerCase()}`, kind.about),
    );
  });
  return card(kind.title, may(kind.tag) && button(`New ${kind.noun}`, () => edit(page, kind), "add"), list);
}

/** @param {Page} page */
export const policiesPage = (page) => [
  heading(page, "Policies", "Of those that match a name, the one with the highest priority applies."),
  section(page, ORDINARY),
  section(page, OPERATOR),
];
