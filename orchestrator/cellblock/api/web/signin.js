// The page that asks for a token.

import { fill, h } from "./dom.js";

export function signInPage(view, problem, use) {
  const box = h("input", {
    id: "token",
    type: "password",
    autocomplete: "off",
    placeholder: "cbk_…",
    required: true,
  });
  const onsubmit = (event) => {
    event.preventDefault();
    use(box.value);
  };
  const form = h(
    "form.box.sign-in",
    { onsubmit },
    h("h1", "Sign in"),
    h(
      "p.muted",
      "The operator makes a token with ",
      h("code", "cellblock token create"),
      ". This tab keeps it until it is closed.",
    ),
    problem && h("p.banner", { role: "alert" }, problem),
    h("label", { for: "token" }, "Token"),
    box,
    h("button.primary", "Sign in"),
  );
  fill(view, form);
  box.focus();
}
