// Forms in modal dialogs, and the short notes that say how they ended.

import { h, patch } from "../core/dom.js";
import { button, notice } from "./parts.js";

const TOAST_MS = 6000;

export const toasts = h("div", { class: "toasts", role: "status" });

/** @param {string} text */
export function toast(text) {
  const note = toasts.appendChild(h("div", "toast name", text));
  setTimeout(() => note.remove(), TOAST_MS);
}

/** @param {string} name @param {Blob} content */
export function saveAs(name, content) {
  const url = URL.createObjectURL(content);
  h("a", { href: url, download: name }).click();
  URL.revokeObjectURL(url);
}

/** @param {string} label @param {string} style @param {Child[]} content @returns {HTMLDialogElement} */
export function modal(label, style, ...content) {
  const dialog = h("dialog", { class: style, "aria-label": label }, content);
  dialog.onclose = () => dialog.remove();
  document.body.appendChild(dialog).showModal();
  return dialog;
}

/**
 * A form that runs one submission at a time, and shows why it failed.
 * @param {Child} content @param {Child} buttons @param {(value: (name: string) => string) => Promise<void>} submit
 */
export function form(content, buttons, submit) {
  const complaint = h("div", { role: "alert" });
  const node = h("form", "", h("div", "fields", content, complaint), h("footer", "row", buttons));
  node.onsubmit = async (event) => {
    event.preventDefault();
    if (node.ariaBusy) return;
    const data = new FormData(node);
    node.ariaBusy = "true";
    patch(complaint);
    await submit((name) => data.getAll(name).join(",")).catch((error) => {
      if (!node.isConnected) toast(error.message);
      patch(complaint, notice("warning", "", error.message));
      complaint.scrollIntoView({ block: "nearest" });
    });
    node.ariaBusy = null;
  };
  return node;
}

/**
 * `submit` returns what to tell the user. In a dangerous dialog, Enter alone cancels.
 * @param {{ title: string, action: string, content: Child, dangerous?: boolean, after?: () => unknown,
 *   submit: (value: (name: string) => string) => Promise<string> }} task
 */
export function ask({ title, action, content, dangerous = false, submit, after }) {
  const cancel = button("Cancel", () => dialog.close());
  cancel.autofocus = dangerous;
  const buttons = [cancel, h("button", dangerous ? "danger solid" : "solid", action)];
  const body = form(content, buttons, async (value) => {
    toast(await submit(value));
    dialog.close();
    after?.();
  });
  const dialog = modal(title, "", h("h2", "name", title), body);
}

/**
 * Asks before a step that can't be undone.
 * @param {string} action such as "Delete queue" @param {string} name @param {string} consequence
 * @param {() => Promise<unknown>} act @param {() => unknown} after
 */
export function confirm(action, name, consequence, act, after) {
  const [verb, ...object] = action.split(" ");
  const done = [verb.replace(/e?$/, "ed"), ...object, name].join(" ");
  const content = [h("code", "subject name", name), h("p", "", consequence)];
  ask({ title: `${action}?`, action, content, dangerous: true, submit: () => act().then(() => done), after });
}
