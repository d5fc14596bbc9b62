// The picture of an exchange: what feeds it, and where its bindings lead. Rows are equally high, so the curves
// between them need no measuring.

import { h, svg } from "../core/dom.js";
import { plain } from "../core/format.js";
import { icon } from "./icons.js";
import { exchangeLink, iconButton, muted, queueLink } from "./parts.js";

/** @typedef {Link & { bindings: Binding[] }} Edge one without bindings leads to the alternate exchange */

/** @param {Link} link */
const ends = ({ source, destination_type, destination }) => JSON.stringify([source, destination_type, destination]);

/** @param {Binding[]} bindings @returns {Edge[]} */
const edges = (bindings) =>
  [...Map.groupBy(bindings, ends)]
    .sort(([a], [b]) => a.localeCompare(b))
    .map(([, same]) => ({ ...same[0], bindings: same }));

/** @param {Binding} binding */
export function bindingLabel({ routing_key, arguments: table }) {
  const conditions = Object.entries(table).map(([key, value]) => `${key}=${plain(value)}`);
  return [routing_key, ...conditions].filter(Boolean).join(" ");
}

/** @param {string} vhost @param {"queue" | "exchange"} kind @param {string} name */
export const place = (vhost, kind, name) =>
  h("span", `place ${kind}`, icon(kind), (kind === "queue" ? queueLink : exchangeLink)({ vhost, name }));

/**
 * @param {{ exchange: Exchange, incoming: Binding[], outgoing: Binding[], alternate?: string, way?: Way,
 *   unbind: (binding: Binding) => void }} scene
 */
export function diagram({ exchange: { vhost, name, type }, incoming, outgoing, alternate, way, unbind }) {
  const taken = new Set(way?.hops.map(ends));
  /** @param {Edge} edge */
  const state = (edge) =>
    `${edge.bindings.length ? "" : "alternate"} ${way ? (taken.has(ends(edge)) ? "taken" : "passed") : ""}`;

  /** @param {Binding} binding */
  function key(binding) {
    const label = bindingLabel(binding);
    const remove = name !== "" && iconButton("close", `Unbind ${label}`, () => unbind(binding));
    return h("code", "key", h("span", "name", label || muted("no key")), remove);
  }

  /** @param {Edge[]} all */
  function curves(all) {
    const middle = all.length / 2;
    const paths = all.map((edge, at) =>
      svg("path", { class: state(edge), d: `M0 ${middle}C.5 ${middle} .5 ${at + 0.5} 1 ${at + 0.5}` }),
    );
    const box = { viewBox: `0 0 1 ${all.length}`, preserveAspectRatio: "none", "aria-hidden": "true" };
    return h("div", "curves", svg("svg", box, paths));
  }

  /** @param {Edge[]} all @param {"from" | "to"} side */
  function fan(all, side) {
    const lines = all.map((edge) => {
      const keys = edge.bindings.length ? edge.bindings.map(key) : h("code", "key", muted("if nothing matches"));
      const end =
        side === "to" ? place(vhost, edge.destination_type, edge.destination) : place(vhost, "exchange", edge.source);
      return h("li", state(edge), h("span", "keys", keys), end);
    });
    return all.length > 0 && h("div", `fan ${side}`, curves(all), h("ul", { "aria-label": `Bindings ${side}` }, lines));
  }

  const targets = edges(outgoing);
  if (alternate) targets.push({ source: name, destination: alternate, destination_type: "exchange", bindings: [] });
  const hub = h("div", "hub", icon("exchange"), h("strong", "name", name || "(default)"), h("small", "", type));
  return h("div", "diagram", fan(edges(incoming), "from"), hub, fan(targets, "to"));
}
