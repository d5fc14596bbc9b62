// The login form.

import { forgetLogin, keepLogin, Refusal } from "../core/api.js";
import { h } from "../core/dom.js";
import { openSession } from "../core/session.js";
import { form } from "../widgets/dialog.js";
import { text } from "../widgets/fields.js";

export const brand = () => h("span", "brand", h("img", { src: "ui/logo.svg", alt: "" }), "shardmq");

/** @param {Error} error @param {string} name */
function explain(error, name) {
  if (!(error instanceof Refusal) || error.status !== 401) return error.message;
  if (!error.isWrongLogin) return "This user has no tag that allows management.";
  return `Wrong name or password.${name === "guest" ? " guest can log in only at localhost." : ""}`;
}

/** Ends when somebody has logged in. @returns {Promise<void>} */
export function logIn() {
  return new Promise((resolve) => {
    const fields = [
      text("User", "name", { required: true, autocomplete: "username" }),
      text("Password", "password", { required: true, type: "password", autocomplete: "current-password" }),
    ];
    const body = form(fields, h("button", "solid", "Log in"), (value) => {
      keepLogin(value("name"), value("password"));
      return openSession().then(resolve, (error) => {
        forgetLogin();
        throw new Error(explain(error, value("name")));
      });
    });
    document.body.replaceChildren(h("main", "login", h("h1", "", brand()), h("div", "card", body)));
    body.querySelector("input")?.focus();
  });
}
