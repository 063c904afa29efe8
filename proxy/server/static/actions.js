// What an operator can ask of a conversation, and what came of it.

import { post } from "./api.js";
import { button, el, fill } from "./dom.js";
import { ago } from "./figures.js";
import { address } from "./place.js";

const MOST_SETTLED = 4; // outcomes, besides all that still wait

export function actions(app, id) {
  const focus = el("input", {
    placeholder: "Focus of the summary (optional)",
    "aria-label": "Focus of the summary",
    maxlength: 4000,
  });
  const [outcomes, complaint] = [el("ul.plain.outcomes", { role: "status" }), el("p.loss", { role: "alert" })];

  async function ask(action, body) {
    try {
      await post(`conversations/${id}/${action}`, body);
      fill(complaint);
      if (body) focus.value = "";
    } catch (fault) {
      fill(complaint, fault.message && `Not queued: ${fault.message}`);
    }
    await app.refresh();
  }

  function onsubmit(event) {
    event.preventDefault();
    ask("compact", { focus: focus.value });
  }

  function outcome(one) {
    const href = address(`#/c/${id}`, { request: one.request });
    return el(
      "li",
      { "data-key": one.id },
      el("span.chip", { "data-state": one.state }, `${one.what}: ${one.state}`),
      ` ${one.outcome}`,
      one.request && [", in ", el("a", { href }, `request ${one.request}`)],
      el("span.dim", {}, " · ", one.focus && [el("bdi", {}, one.focus), " · "], "asked ", ago(one.time)),
    );
  }

  const compact = el(
    "form.action",
    { onsubmit },
    el("div.row", {}, el("button", { "aria-describedby": "compacts" }, "Compact"), focus),
    el(
      "p.dim",
      { id: "compacts" },
      "Has a model summarize the older messages, at the agent's next request. That call is billed.",
    ),
  );
  const prune = el(
    "div.action",
    {},
    el(
      "div.row",
      {},
      button("Prune", () => ask("prune"), { "aria-describedby": "prunes" }),
    ),
    el(
      "p.dim",
      { id: "prunes" },
      "Shortens used tool results to a line each, at the agent's next request. The log keeps them.",
    ),
  );
  return {
    node: el("section.card.actions", {}, compact, prune, complaint, outcomes),
    draw(directives) {
      const shown = directives.filter((one, at) => one.state === "queued" || at >= directives.length - MOST_SETTLED);
      fill(outcomes, shown.map(outcome));
    },
  };
}
