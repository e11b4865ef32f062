/** @import { Account } from "../types.js" */
import { apiFor } from "../model/api.js";
import { h, icon } from "./dom.js";
import { field, form, loaded, VERBATIM } from "./parts.js";

/** @typedef {(account: Account) => unknown} Enter */

const api = apiFor();

/** @param {string} label @param {string} name */
export const newPassword = (label, name = "password") =>
  field(
    label,
    { name, type: "password", minlength: 10, autocomplete: "new-password" },
    "At least 10 characters.",
  );

/** @param {string} [value] @param {string} [hint] */
const username = (value, hint) =>
  field("Username", { name: "id", value, autocomplete: "username", ...VERBATIM }, hint);

/** @param {string} title @param {any} words @param {...any} parts */
const welcome = (title, words, ...parts) => [h("h1", title), h("p.hint", words), parts];

/** @param {...any} parts */
const door = (...parts) => ({
  element: h(
    "main.door",
    h("div.card", h("img", { src: "/icon.svg", alt: "DM" }), parts),
    h("a.button.danger", { href: "#/emergency" }, icon("alert"), "Emergency"),
  ),
});

/** @param {Enter} enter @param {string} path @param {object} [more] */
const entering = (enter, path, more) => async (/** @type {Record<string, string>} */ values) => {
  const { id, name, password } = values;
  const body = { id: id?.trim(), name: name?.trim() || undefined, password, ...more };
  await enter(await api("POST", path, body));
};

/** @param {Enter} enter @param {Account} [lapsed] Whose sign-in has ended. */
export function signInScreen(enter, lapsed) {
  const password = { name: "password", type: "password", autocomplete: "current-password" };
  const fields = [username(lapsed?.id), field("Password", password)];
  return door(
    welcome(
      "Sign in",
      lapsed
        ? `What you wrote as ${lapsed.id} is still here, and goes only under that account.`
        : "Write now, even with no signal. Each message arrives once, when it can.",
      form(fields, "Sign in", entering(enter, "/session")),
      h("p.hint", "New here? Ask a member for an invitation link."),
    ),
  );
}

/** A link to join or to set a password. @param {string} code @param {Enter} enter */
export function codeScreen(code, enter) {
  const { element } = loaded(async () => {
    const link = await api("POST", "/invitations/check", { code }).catch((error) => {
      if (error.isPassing) throw error;
    });
    if (!link) {
      const onward = h("a.button", { href: "#/" }, "Go to DM");
      return welcome(
        "This link no longer works",
        "A link works once, for seven days. Ask for a new one.",
        onward,
      );
    }
    const who = h("bdi", link.account);
    if (link.kind === "reset") {
      const reset = entering(enter, "/password/reset", { code });
      return welcome(
        "Choose a new password",
        ["For ", who, "."],
        form([newPassword("New password")], "Save and sign in", reset),
      );
    }
    const fields = [
      field("Your name", { name: "name", autocomplete: "name", required: false }),
      username("", "Letters and digits, with no spaces."),
      newPassword("Password"),
    ];
    return welcome(
      "Create your account",
      link.kind === "first"
        ? "You are the first one here. You can invite others next."
        : [who, " invited you."],
      form(fields, "Create account", entering(enter, "/accounts", { code })),
    );
  });
  return door(element);
}
