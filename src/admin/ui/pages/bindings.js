// Adding and removing bindings, from either end.

import { path, send } from "../core/api.js";
import { bindingLabel } from "../widgets/diagram.js";
import { ask, confirm } from "../widgets/dialog.js";
import { beside, field, select, suggesting, tableEditor, text } from "../widgets/fields.js";
import { BINDING_OFFERS } from "../widgets/offers.js";

/** @import { Page } from "../core/page.js" */

/** @param {string} vhost @param {string} source @param {string} kind @param {string} destination */
const between = (vhost, source, kind, destination) => path`bindings/${vhost}/e/${source}/${kind[0]}/${destination}`;

/** @param {Page} page @param {string} vhost @param {{ source?: string, destination?: string }} known */
export function bind(page, vhost, { source, destination }) {
  const table = tableEditor("Arguments", "argument", BINDING_OFFERS);
  const kind = select("kind", ["queue", "exchange"]);
  const otherEnd = source
    ? beside(
        field("To", kind),
        suggesting("Name", "destination", () => path`${kind.value}s/${vhost}`),
      )
    : suggesting("From exchange", "source", () => path`exchanges/${vhost}`);
  const hint = "For a topic exchange, * is one word and # any number. For a consistent hash, the key is a weight.";
  ask({
    title: `Bind ${source ?? destination}`,
    action: "Bind",
    content: [otherEnd, text("Binding key", "key", {}, hint), table.node],
    async submit(value) {
      const [from, to] = [source ?? value("source"), destination ?? value("destination")];
      await send("POST", between(vhost, from, kind.value, to), { routing_key: value("key"), arguments: table.read() });
      return `Bound ${to} to ${from}`;
    },
    after: page.refresh,
  });
}

/** @param {Page} page @param {Binding} binding */
export function unbind(page, binding) {
  const { vhost, source, destination, destination_type, properties_key } = binding;
  confirm(
    "Remove binding",
    [source, bindingLabel(binding), destination].filter(Boolean).join(" → "),
    "Messages that only this binding matches will no longer arrive there.",
    async () => send("DELETE", between(vhost, source, destination_type, destination) + path`/${properties_key}`),
    page.refresh,
  );
}
