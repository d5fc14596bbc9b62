// The list of users, and one user's permissions.

import { create, get, keepLogin, path, send } from "../core/api.js";
import { h, patch } from "../core/dom.js";
import { go } from "../core/page.js";
import { session } from "../core/session.js";
import { ask, confirm } from "../widgets/dialog.js";
import { check, field, nameField, select, text, vhostField } from "../widgets/fields.js";
import { badge, blank, button, card, heading, iconButton, link, muted, row } from "../widgets/parts.js";
import { actionsColumn, listing, table } from "../widgets/table.js";

/** @import { Page } from "../core/page.js" */

const TAGS = ["management", "policymaker", "monitoring", "administrator"];
/** @type {["configure" | "write" | "read", string, string][]} */
const RIGHTS = [
  [
    "configure",
    "Configure",
    "What the user may declare and delete. Each is a regular expression; an empty one allows nothing.",
  ],
  ["write", "Write", "Which exchanges the user may publish to, and which queues may be bound."],
  ["read", "Read", "Which queues the user may consume from, and which exchanges may be bound from."],
];

/** @param {User} user */
const tagsOf = ({ tags }) =>
  tags.length ? tags.map((tag) => badge(tag, tag === "administrator" ? "accent" : "")) : badge("AMQP only");

/** @param {Page} page @param {User} [user] */
function edit(page, user) {
  const boxes = [...new Set([...TAGS, ...(user?.tags ?? [])])].map((tag) =>
    check(tag, "tags", user?.tags.includes(tag), tag),
  );
  const secret = { type: "password", autocomplete: "new-password", required: !user };
  ask({
    title: user ? "Change user" : "New user",
    action: user ? "Save" : "Create user",
    content: [
      nameField(user?.name),
      text("Password", "password", secret, user && "Leave it empty to keep the present one."),
      h(
        "fieldset",
        "",
        h("legend", "", "Tags"),
        row(boxes),
        h("small", "", "Any of them allows these pages. AMQP needs none."),
      ),
    ],
    async submit(value) {
      const [name, password] = [user?.name ?? value("name"), value("password")];
      const [route, body] = [path`users/${name}`, { tags: value("tags"), ...(password && { password }) }];
      await (user ? send("PUT", route, body) : create(route, body));
      if (password && name === session.user.name) keepLogin(name, password);
      go("users", name);
      return `Saved user ${name}`;
    },
    after: page.refresh,
  });
}

/** @param {Page} page @param {string} user @param {Permission} [permission] */
function grant(page, user, permission) {
  ask({
    title: `Access for ${user}`,
    action: "Save",
    content: [
      permission ? field("Virtual host", select("vhost", [permission.vhost])) : vhostField(),
      RIGHTS.map(([right, label, hint]) => text(label, right, { value: permission?.[right] ?? ".*" }, hint)),
    ],
    async submit(value) {
      const [route, rights] = [
        path`permissions/${value("vhost")}/${user}`,
        Object.fromEntries(RIGHTS.map(([right]) => [right, value(right)])),
      ];
      await (permission ? send("PUT", route, rights) : create(route, rights));
      return `Saved access to ${value("vhost")}`;
    },
    after: page.refresh,
  });
}

/** @param {Page} page */
export const usersPage = (page) => [
  heading(
    page,
    "Users",
    "Who may log in. Each user's page has their permissions.",
    button("New user", () => edit(page), "add", "solid"),
  ),
  listing(page, {
    route: "users",
    noun: "user",
    columns: [
      {
        title: "Name",
        sort: "name",
        cell: (/** @type {User} */ { name }) =>
          row(link(name, "users", name), name === session.user.name && muted("you")),
      },
      { title: "Tags", style: "main", cell: (user) => row(tagsOf(user)) },
    ],
    empty: () => blank("user", "No users"),
  }),
];

/** @param {Page} page */
export function userPage(page) {
  const [name] = page.names;
  const route = path`users/${name}`;
  const [about, change, list] = [row(), h("div"), h("div")];
  /** @param {Permission} permission */
  const revoke = ({ vhost }) =>
    confirm(
      "Revoke access to",
      vhost,
      `${name} can no longer use this virtual host.`,
      async () => send("DELETE", path`permissions/${vhost}/${name}`),
      page.refresh,
    );
  /** @type {Column<Permission>[]} */
  const columns = [
    { title: "Virtual host", cell: ({ vhost }) => h("strong", "name", vhost) },
    ...RIGHTS.map(([right, title]) => ({
      title,
      cell: (/** @type {Permission} */ one) => (one[right] ? h("code", "name", one[right]) : muted("nothing")),
    })),
    actionsColumn((one) => [
      iconButton("edit", `Change access to ${one.vhost}`, () => grant(page, name, one)),
      iconButton("delete", `Revoke access to ${one.vhost}`, () => revoke(one)),
    ]),
  ];
  page.live(async () => {
    /** @type {[User, Permission[]]} */
    const [user, permissions] = await Promise.all([get(route), get(`${route}/permissions`)]);
    patch(about, "User", tagsOf(user));
    patch(
      change,
      button("Change", () => edit(page, user), "edit"),
    );
    const none = blank(
      "vhost",
      "No access yet",
      "A user can connect only to virtual hosts where they have a permission.",
    );
    patch(list, permissions.length ? table(columns, permissions, permissions.length) : none);
  });
  const consequence =
    name === session.user.name ? "This is you: you will be logged out." : "The user's connections are closed.";
  const remove = () =>
    confirm(
      "Delete user",
      name,
      consequence,
      () => send("DELETE", route),
      () => go("users"),
    );
  return [
    heading(page, name, about, change, button("Delete", remove, undefined, "danger")),
    card(
      "Permissions",
      button("Grant access", () => grant(page, name), "add"),
      list,
    ),
  ];
}
