// Exporting and importing definitions. The files pass through unparsed, so that no value changes on the way.

import { request } from "../core/api.js";
import { h, patch } from "../core/dom.js";
import { count } from "../core/format.js";
import { scoped, session } from "../core/session.js";
import { ask, form, saveAs } from "../widgets/dialog.js";
import { field } from "../widgets/fields.js";
import { icon } from "../widgets/icons.js";
import { card, facts, heading, notice } from "../widgets/parts.js";

async function download() {
  const response = await request("GET", scoped("definitions"));
  saveAs(`shardmq-definitions-${new Date().toISOString().slice(0, 10)}.json`, await response.blob());
}

/** @param {File} file @param {HTMLElement} outcome */
async function offerImport(file, outcome) {
  const sections = Object.entries(
    await new Response(file).json().catch(() => Promise.reject(new Error("That file is not JSON."))),
  );
  ask({
    title: "Import these definitions?",
    action: "Import",
    dangerous: true,
    content: [
      h("code", "subject name", file.name),
      facts(
        sections.map(([section, entries]) => [
          section,
          Array.isArray(entries) && entries.length > 0 && count(entries.length),
        ]),
      ),
      h("p", "", "Users, permissions, policies and virtual hosts of the same names are replaced. Nothing is deleted."),
    ],
    async submit() {
      const response = await request("POST", scoped("definitions"), file);
      /** @type {string[]} */
      const ignored = response.status === 200 ? (await response.json()).without_effect : [];
      const list = h(
        "ul",
        "ignored",
        ignored.map((entry) => h("li", "name", entry)),
      );
      patch(
        outcome,
        ignored.length
          ? [notice("warning", "Imported.", "These have no effect here:"), list]
          : notice("good", "Imported."),
      );
      return `Imported ${file.name}`;
    },
  });
}

/** @param {import("../core/page.js").Page} page */
export function definitionsPage(page) {
  const [picker, outcome] = [h("input", { type: "file", accept: ".json,application/json", required: true }), h("div")];
  const exporting = form(
    h(
      "p",
      "",
      "Everything but messages, as one JSON file that RabbitMQ reads too. It holds password hashes: keep it private.",
    ),
    h("button", "solid", icon("consumer"), "Download"),
    download,
  );
  const importing = form(
    [
      h("p", "", "An export of shardmq or of RabbitMQ. It is taken wholly, or not at all."),
      field("File", picker),
      outcome,
    ],
    h("button", "", "Review and import…"),
    async () => {
      for (const file of picker.files ?? []) await offerImport(file, outcome);
    },
  );
  return [
    heading(page, "Definitions", session.vhost ? `Of the virtual host ${session.vhost}.` : "Of the whole broker."),
    h("div", "halves", card("Export", "", exporting), card("Import", "", importing)),
  ];
}
