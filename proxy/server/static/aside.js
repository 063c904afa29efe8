// Beside the log, or above it in a narrow window: the ways to its branches, edits and labels.

import { symbol } from "./chart.js";
import { button, el, fill, held } from "./dom.js";
import { counted, number, reasons, short, span, words } from "./figures.js";
import { address } from "./place.js";

const [FIRST_LISTED, MORE_LISTED] = [30, 200];
const DEEPEST = 6; // levels of branches that are set in
const WIDE = matchMedia("(min-width: 981px)");

export function aside(app, id) {
  const limits = { branches: FIRST_LISTED, edits: FIRST_LISTED };
  const node = el("aside", {});
  const cards = {};

  /** A card keeps its element, and with it whether the reader has opened it. */
  function card(name, title, ...content) {
    cards[name] ??= held(el(`details.card.${name}`, { open: WIDE.matches }));
    fill(cards[name], el("summary", {}, el("h2", {}, title)), el("div.listed", {}, content));
    return cards[name];
  }

  function link(query, current, ...content) {
    const href = address(`#/c/${id}`, query);
    return el("a.item", { href, "aria-current": current && "true" }, content);
  }

  function older(name, count) {
    const more = () => {
      limits[name] += MORE_LISTED;
      app.refresh();
    };
    const attributes = { class: "link", "data-key": "older" };
    return count > limits[name] && button(`Show older ${name} (${number(count - limits[name])})`, more, attributes);
  }

  function editLink(edit, view) {
    const name = el(
      "span",
      {},
      symbol(edit.kind),
      words(edit.kind),
      el("span.dim", {}, edit.request && ` #${edit.request}`),
    );
    const line = el(
      edit.undone_by ? "span.pair.undone" : "span.pair",
      { title: edit.what },
      name,
      el("span.dim", {}, change(edit, short)),
    );
    return el(
      "li",
      { "data-key": edit.id },
      link({ request: edit.request }, edit.request === view.details?.number, line),
    );
  }

  function labelLink(one) {
    return el("li", {}, link({ message: one.message }, false, `m${one.depth} `, el("bdi", {}, one.label)));
  }

  /** Nest each branch under the one that it left. */
  function branchTree(branches, view) {
    const [root, lists] = [el("ul.plain.tree", {}), new Map()];
    for (const branch of branches) {
      const note = branch.current ? "current" : counted(branch.requests, "request");
      const name = el("span.pair", {}, el("code", {}, span(branch.first, branch.last)), el("span.dim", {}, note));
      const opening = el("span.dim.clipped", {}, branch.opening);
      const [children, parent] = [el("ul.plain", {}), lists.get(branch.parent) ?? { list: root, level: 0 }];
      const item = link({ message: branch.tip }, branch.number === view.branch, name, opening);
      parent.list.append(el("li", { "data-key": branch.number }, item, children));
      lists.set(branch.number, parent.level < DEEPEST ? { list: children, level: parent.level + 1 } : parent);
    }
    return root;
  }

  function draw({ counts, branches, edits, labels, why }, view) {
    const editLinks = edits.toReversed().map((edit) => editLink(edit, view));
    fill(
      node,
      card(
        "branches",
        `Branches: ${number(counts.branches)}`,
        older("branches", counts.branches),
        branchTree(branches, view),
      ),
      edits.length > 0 &&
        card("edits", `Edits: ${number(counts.edits)}`, el("ul.plain", {}, editLinks), older("edits", counts.edits)),
      labels.length > 0 && card("labels", "Labels", el("ul.plain", {}, labels.map(labelLink))),
      why.length > 0 && card("reasons", "Why requests made no edit", reasons(why)),
    );
  }

  WIDE.addEventListener("change", () => Object.values(cards).forEach((one) => (one.open = WIDE.matches)));
  return { node, limits, draw };
}

export function change({ tokens_before: before, tokens_after: after }, format) {
  return before === after ? "" : `${format(before)} → ${format(after)}`;
}
