// Asks for a token.

import { h } from "../dom.js";
import { Action, problem } from "../parts.js";
import { session, signIn } from "../session.js";

export function signInPage() {
  const field = { name: "token", type: "password", autocomplete: "off", required: true, autofocus: true };
  const view = () =>
    h(
      "form.card.sign-in",
      new Action().form(({ token }) => signIn(token.trim())),
      h("h1", "Sign in"),
      h(
        "p.quiet",
        ["Open the link that ", h("code", "coterie up"), " printed, or paste a token. "],
        ["The admin's is in the ", h("code", "token"), " file of Coterie's home folder."],
      ),
      h("label.field", "Token", h("input", field)),
      problem(session.refusal),
      h("button.primary", { type: "submit" }, "Sign in"),
    );
  return { title: () => "Sign in", view };
}
