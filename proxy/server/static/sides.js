// The log beside what the model saw: one row a message.
//
// The address says which rows are shown (`start`, `rows`), which are `open` in full, and what to `find` in them.

import { button, el, fill } from "./dom.js";
import { counted, number, span } from "./figures.js";
import { isLong, message } from "./message.js";
import { address, place } from "./place.js";

const [PAGE, MOST_ROWS] = [40, 200];
const ROWS_BEFORE = 5; // a message that a link leads to
const ABSENT = {
  folded: "Out of view. No line of the record is its own.",
  "not sent": "The client no longer sent this.",
  command: "A command and its answer are left out.",
  merged: "Merged into the message before.",
  "hidden round": "Shown with the round above.",
};

export function sidesQuery({ request, message, start, rows = PAGE, open }) {
  return { request, message, start, limit: rows, whole: open, before: ROWS_BEFORE };
}

export function sides(app, id) {
  const node = el("div.sides", {});
  let [view, drawn, opened, terms] = [null, "", new Set(), []];

  function draw(next, query) {
    if (next === view && drawn === JSON.stringify(query)) return;
    [view, drawn] = [next, JSON.stringify(query)];
    [opened, terms] = [new Set(query.open?.split(",")), query.find?.split("\n").filter(Boolean) ?? []];
    const { start, cut, rows, messages } = view;
    const end = start + rows.length;
    fill(
      node,
      el(
        "div.side.heads",
        { "data-key": "heads" },
        el("span", {}),
        el("h3", {}, "The log"),
        el("h3", {}, "What the model saw"),
      ),
      view.setup.length > 0 && setup(),
      cut > 0 && record(),
      start > 0 &&
        start !== cut &&
        pager(counted(start > cut ? start - cut : start, "earlier message"), "Earlier", earlier),
      el("div.rows", { "data-key": "rows" }, rows.map(row)),
      end < messages && pager(counted(messages - end, "later message"), "Later", later),
      view.rounds.length > 0 && rounds(),
      view.answer.length > 0 && across("answer", view.answer, view.depth === messages),
    );
  }

  /** Change the query, and stay with this request: a later one might not hold what is being read. */
  function stay(change, options = { replace: true }) {
    const { query } = place();
    const here = view.details ? { request: view.details.number } : { message: query.message ?? view.tip };
    app.go({ ...query, ...here, ...change }, options);
  }

  function earlier() {
    const start = Math.max(view.start > view.cut ? view.cut : 0, view.start - PAGE);
    const rows = Math.min(MOST_ROWS, view.start + view.rows.length - start);
    stay({ start, rows }, { replace: true, then: holdStill(view.start) });
  }

  function later() {
    const end = view.start + view.rows.length + PAGE;
    const start = Math.max(view.start, end - MOST_ROWS);
    stay({ start, rows: end - start }, { replace: true, then: holdStill(end - PAGE - 1) });
  }

  /** Return a function that scrolls a row back to where it is on the screen now. */
  function holdStill(depth) {
    const top = () => node.querySelector(`[data-depth="${depth}"]`)?.getBoundingClientRect().top ?? 0;
    const before = top();
    return () => scrollBy(0, top() - before);
  }

  function pager(text, label, turn) {
    return el("div.row.pager", { "data-key": label }, el("span.dim", {}, text), button(label, turn));
  }

  function record() {
    const { cut, start, blocks } = view;
    const opening = view.summary.slice(0, 1).map((one) => ({ ...one, parts: one.parts.slice(0, 1) }));
    const turnTo = (depth) => () => stay({ start: depth, rows: null }, {});
    const [label, to] = start < cut ? ["Back to the view", cut] : ["Open the originals", 0];
    const block = ({ kind, first, last }) =>
      button(`${kind} ${span(first, last)}`, turnTo(first), { class: "chip", "data-state": kind });
    return el(
      "div.side.changed",
      { "data-state": "record", "data-key": "record" },
      el("div.gutter", {}, el("code", {}, span(0, cut - 1)), el("span.chip", {}, "record")),
      el(
        "div.cell.absent",
        {},
        el("p", {}, `A record stands for ${counted(cut, "message")}. The log has them all.`),
        el(
          "div.blocks",
          {},
          blocks.map(block),
          view.kept.map((depth) => block({ kind: "kept", first: depth, last: depth })),
        ),
        button(label, turnTo(to), { "data-key": "originals" }),
      ),
      cell("summary", opened.has("summary") ? view.summary : opening, { label: "Show the whole record", always: true }),
    );
  }

  function setup() {
    if (opened.has("setup")) return across("setup", view.setup, false);
    const size = view.setup.flatMap((one) => one.parts).reduce((sum, part) => sum + part.characters, 0);
    const text = `The system prompt and the client's tools, ${number(size)} characters.`;
    const line = el("div.cell", {}, el("span.dim", {}, text), toggle("setup", "Show", false));
    return el("div.side.setup", { "data-key": "setup" }, el("div.gutter", {}, "setup"), line);
  }

  function rounds() {
    const note = "The proxy answered this itself, and asked the model again. The client did not see it.";
    return el(
      "div.side.changed",
      { "data-state": "rounds", "data-key": "rounds" },
      el("div.gutter", {}, el("span.chip", {}, "hidden round")),
      el("div.cell.absent", {}, note),
      cell("rounds", view.rounds),
    );
  }

  function across(name, messages, sought) {
    const content = cell(name, messages, { sought, always: name === "setup" });
    return el(
      `div.side.${name}`,
      { "data-key": name, "aria-current": sought && "true" },
      el("div.gutter", {}, name),
      content,
    );
  }

  function row(one) {
    const [name, sought, edited] = [String(one.depth), one.depth === view.depth, one.state !== "whole"];
    const stubbed = one.view?.some(({ parts }) => parts.some((part) => part.stub));
    const seen = stubbed ? { label: "Open the original", always: true, sought } : { sought };
    const labels = [edited && el("span.chip", {}, one.state), one.label && el("bdi.chip.label", {}, one.label)];
    return [
      one.fork && fork(one),
      el(
        edited ? "div.side.changed" : "div.side.same",
        { "data-key": one.id, "data-state": one.state, "data-depth": one.depth, "aria-current": sought && "true" },
        el("div.gutter", {}, el("code", {}, `m${one.depth}`), labels),
        cell(name, one.log, edited && !stubbed ? { sought } : { label: null, sought }),
        one.view?.length === 0
          ? el("div.cell.absent", {}, ABSENT[one.state] ?? "Left out.")
          : cell(name, one.view ?? one.log, seen),
      ),
    ];
  }

  function fork({ id: own, depth, fork: { count, latest } }) {
    const way = (one) =>
      el("a.clipped", { href: address(`#/c/${id}`, { message: one.id }) }, one.opening || "(no text)");
    const others = count === 1 ? "another branch has" : `${number(count)} other branches have`;
    const title = el("b", {}, `Fork: ${others} a different m${depth}`);
    return el("div.fork", { "data-key": `fork ${own}` }, title, latest.map(way));
  }

  function cell(name, messages, { label = "Show all", always = false, sought = false } = {}) {
    const whole = isOpen(name, sought);
    const closes = label && (always || messages.some(isLong));
    const content = messages.map((one) => message(one, whole, terms));
    return el("div.cell", {}, content, closes && toggle(name, label, sought));
  }

  function isOpen(name, sought) {
    return opened.has(name) || (sought && opened.has("message"));
  }

  function toggle(name, label, sought) {
    const open = isOpen(name, sought);
    const turn = (event) => {
      const names = new Set(place().query.open?.split(","));
      if (open) for (const one of sought ? [name, "message"] : [name]) names.delete(one);
      else names.add(name);
      // To close a long text from its end would leave the reader far below its row.
      const side = event.currentTarget.closest(".side");
      stay(
        { open: [...names].join(",") },
        { replace: true, then: () => open && side.scrollIntoView({ block: "nearest" }) },
      );
    };
    return button(open ? "Close" : label, turn, { "data-key": "toggle", class: "link", "aria-expanded": String(open) });
  }

  function reveal() {
    const sought = node.querySelector(".side[aria-current]");
    const mark = [...(sought?.querySelectorAll("mark") ?? [])].find((one) => one.checkVisibility());
    (mark ?? sought)?.scrollIntoView({ block: "center" });
  }

  node.addEventListener("pointerup", () => {
    const { request, message } = place().query;
    if (!getSelection().isCollapsed && !request && !message) stay({});
  });
  return { node, draw, reveal };
}
