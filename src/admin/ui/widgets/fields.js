// The fields of forms, and the editor for tables of arguments or headers.

import { get, parse } from "../core/api.js";
import { h, patch } from "../core/dom.js";
import { session } from "../core/session.js";
import { button, iconButton, row } from "./parts.js";

/** @import { Attributes } from "../core/dom.js" */

const SUGGESTIONS = 10;
const VERBATIM = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };

/** @param {string} label @param {HTMLElement} control @param {string} [hint] */
export const field = (label, control, hint) =>
  h("div", "field", h("label", "", h("span", "", label), control), hint && h("small", "", hint));

/** @param {Attributes} attributes */
export const input = (attributes) => h("input", { ...VERBATIM, ...attributes });

/** @param {string} label @param {string} name @param {Attributes} [attributes] @param {string} [hint] */
export const text = (label, name, attributes, hint) => field(label, input({ name, ...attributes }), hint);

/** @param {string} name @param {string[]} choices @param {string} [chosen] */
export const select = (name, choices, chosen) =>
  h("select", { name }, ...choices.map((value) => h("option", { value, selected: value === chosen }, value)));

/** @param {string} label @param {string} name @param {boolean} [checked] */
export const check = (label, name, checked = false, value = "on") =>
  h("label", "check", h("input", { type: "checkbox", name, value, checked }), label);

/** @param {Child[]} fields */
export const beside = (...fields) => h("div", "beside", fields);

export const vhostField = (chosen = session.vhost) => field("Virtual host", select("vhost", session.vhosts, chosen));

/** The name of something new, or fixed if it exists. @param {string} [value] */
export const nameField = (value) => text("Name", "name", { required: true, value, readonly: value !== undefined });

/** A name, with suggestions from a list. @param {string} label @param {string} name @param {() => string} route */
export function suggesting(label, name, route) {
  const list = h("datalist", { id: `suggested-${name}` });
  const control = input({ name, list: list.id, required: true });
  async function suggest() {
    const typed = control.value;
    /** @type {Paged<Named>} */
    const { items } = await get(route(), { page: 1, page_size: SUGGESTIONS, name: typed, columns: "name" });
    if (typed === control.value) patch(list, ...items.map((item) => item.name && h("option", { value: item.name })));
  }
  // Without suggestions the form still works, and says what is wrong when it is sent.
  control.oninput = control.onfocus = () => suggest().catch(() => patch(list));
  return h("div", "", field(label, control), list);
}

/** @param {string} typed */
function decode(typed) {
  try {
    return parse(typed);
  } catch {
    return typed;
  }
}

/** @param {unknown} value */
const encode = (value) => (typeof value === "string" && decode(value) === value ? value : JSON.stringify(value));

/** @param {Offer} offer @param {unknown} value */
function offeredControl({ unit, choices }, value) {
  if (choices) return select("", choices.map(String), String(value));
  const given = value === undefined ? undefined : unit ? encode(value) : String(value);
  return input({ value: given, ...(unit && { type: "number", required: true, placeholder: unit }) });
}

/**
 * Offered keys are a click away and have their type. The values of others are JSON if they can be read so.
 * @param {string} title @param {string} noun @param {Offer[]} offers @param {Fields} [initial]
 */
export function tableEditor(title, noun, offers, initial = {}) {
  const lines = h("div", "lines");
  /** @type {Map<Element, () => [string, unknown]>} */
  const readers = new Map();

  /** @param {string} key @param {unknown} [value] */
  function add(key, value) {
    const offer = offers.find((offered) => offered.key === key);
    const name = input({ value: key, readonly: !!offer, placeholder: "name", "aria-label": `Name of the ${noun}` });
    const free = { value: value === undefined ? "" : encode(value), placeholder: 'text, 5, true or "5"' };
    const control = offer ? offeredControl(offer, value) : input(free);
    control.ariaLabel = offer ? key : `Value of the ${noun}`;
    const chip = chips.get(key);
    const remove = () => {
      line.remove();
      readers.delete(line);
      chip?.toggleAttribute("hidden", false);
      other.focus();
      lines.dispatchEvent(new Event("input", { bubbles: true }));
    };
    const line = h("div", "line", name, control, iconButton("close", `Remove ${noun}`, remove));
    if (offer) line.append(h("small", "", offer.about));
    const isText = offer && !offer.unit && !offer.choices;
    readers.set(line, () => [name.value, isText ? control.value : decode(control.value)]);
    chip?.toggleAttribute("hidden", true);
    lines.append(line);
    return offer ? control : name;
  }

  const chips = new Map(offers.map(({ key }) => [key, button(key, () => add(key).focus(), undefined, "chip")]));
  for (const { key, about } of offers) chips.get(key)?.setAttribute("title", about);
  const other = button(offers.length ? `Other ${noun}` : `Add ${noun}`, () => add("").focus(), "add", "chip");
  for (const [key, value] of Object.entries(initial)) add(key, value);
  return {
    node: h("fieldset", "", h("legend", "", title), lines, row(...chips.values(), other)),
    /** @param {(key: string) => boolean} suits */
    offerOnly(suits) {
      for (const [key, chip] of chips) chip.classList.toggle("unsuited", !suits(key));
    },
    /** @returns {Fields} */
    read: () => Object.fromEntries([...readers.values()].map((read) => read()).filter(([key]) => key)),
  };
}
