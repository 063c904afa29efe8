// The form that asks for the admin token.

import { SignedOut, signIn } from "./api.js";
import { el, fill, held } from "./dom.js";

export function signInForm(why, onSignedIn) {
  const input = el("input", { type: "password", id: "token", autocomplete: "off", required: true });
  const complaint = el("p.loss", { role: "alert" }, why);

  function onsubmit(event) {
    event.preventDefault();
    signIn(input.value.trim()).then(onSignedIn, (fault) =>
      fill(complaint, fault instanceof SignedOut ? "That is not the admin token." : fault.message),
    );
  }

  return held(
    el(
      "form.card.sign-in",
      { onsubmit },
      el("h1", {}, "Sign in"),
      complaint,
      el("p", {}, "Run ", el("code", {}, "tailfold dashboard"), " for a link, or paste the admin token."),
      el("label", { for: "token" }, "Admin token"),
      el("div.row", {}, input, el("button.primary", {}, "Sign in")),
      el("p.dim", {}, "It is TAILFOLD_ADMIN_TOKEN, or else in the file admin-token in the data directory."),
    ),
  );
}
