// The form that publishes a message.

import { path, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { ask } from "../widgets/dialog.js";
import { check, field, tableEditor, text } from "../widgets/fields.js";
import { PROPERTY_OFFERS } from "../widgets/offers.js";
import { exchangeInPath, row } from "../widgets/parts.js";

/** @param {Named} exchange @param {string} key @param {() => unknown} after */
export function publish({ vhost, name }, key, after) {
  const [headers, properties] = [
    tableEditor("Headers", "header", []),
    tableEditor("Properties", "property", PROPERTY_OFFERS),
  ];
  const body = h("textarea", { rows: 6, spellcheck: "false", autofocus: true });
  ask({
    title: `Publish to ${name || key || "the default exchange"}`,
    action: "Publish",
    content: [
      text("Routing key", "key", { value: key }),
      field("Body", body),
      row(check("Persistent", "persistent", true), check("The body is in Base64", "base64")),
      headers.node,
      properties.node,
    ],
    async submit(value) {
      /** @type {{ routed: boolean }} */
      const { routed } = await send("POST", path`exchanges/${vhost}/${exchangeInPath(name)}/publish`, {
        routing_key: value("key"),
        payload: body.value,
        payload_encoding: value("base64") ? "base64" : "string",
        properties: { delivery_mode: value("persistent") ? 2 : 1, headers: headers.read(), ...properties.read() },
      });
      if (!routed) throw new Error("The message reached no queue, and was dropped.");
      return "Published";
    },
    after,
  });
}
