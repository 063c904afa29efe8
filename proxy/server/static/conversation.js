// One conversation: its figures, the chart, and the view at the request that is picked.

import { actions } from "./actions.js";
import { watch } from "./api.js";
import { aside, change } from "./aside.js";
import { chart, symbol } from "./chart.js";
import { button, el, fill } from "./dom.js";
import { ago, counted, number, savingTiles, short, tile, words } from "./figures.js";
import { place } from "./place.js";
import { sides, sidesQuery } from "./sides.js";

const POINTS = 1200; // about one for each pixel of the chart

export function conversationPage(app, id) {
  const [getReport, getChart, getSides] = ["", "/chart", "/sides"].map((route) => watch(`conversations/${id}${route}`));
  const [title, tiles, moment] = [el("div.subject", {}), el("dl.tiles", {}), el("div.moment", {})];
  const [asks, lists, beside, plot] = [actions(app, id), aside(app, id), sides(app, id), chart(pick)];
  const log = el("section.card", {}, moment, beside.node);

  /** Go to a request. The rows that are open stay open, and show what they held there. */
  function pick(request) {
    app.go({ request, open: place().query.open }, { replace: true });
  }

  function load(query) {
    return Promise.all([
      getReport({ requests: 1, ...lists.limits }),
      getChart({ points: POINTS }),
      getSides(sidesQuery(query)),
    ]);
  }

  function draw([report, sizes, view], query) {
    document.title = `${report.conversation.title || id} · tailfold`;
    fill(title, heading(report.conversation), report.unmanaged && obstacle(report.unmanaged));
    fill(tiles, figures(report));
    asks.draw(report.directives);
    plot.show(sizes);
    // While a key is held, the chart is ahead of the answers.
    if (place().query.request === query.request) plot.point(view.details?.number ?? 0);
    drawMoment(view.details, report.counts.requests, query);
    beside.draw(view, query);
    lists.draw(report, view);
  }

  function drawMoment(request, count, query) {
    const step = (label, by) => {
      const from = () => Number(place().query.request?.match(/^\d{1,9}$/) ?? request.number);
      return button(label, () => pick(Math.min(count, Math.max(1, from() + by))));
    };
    const follows = !query.request && !query.message;
    const follow = button("Follow the latest", () => app.go({}), { "aria-pressed": String(follows) });
    const name = request ? `Request ${number(request.number)} of ${number(count)}` : "No request ended here";
    const buttons = el("div.row", {}, request && [step("Previous", -1), step("Next", 1)], follow);
    fill(moment, el("div.row.spread", {}, el("h2", {}, name), buttons), request && account(request));
  }

  function reveal(query) {
    if (query.message) beside.reveal();
    else if (!query.request) scrollTo(0, 0);
    else if (!isInUpperHalf(log)) log.scrollIntoView();
  }

  const columns = el("div.columns", {}, lists.node, log);
  return {
    node: el("div.page", {}, title, tiles, asks.node, el("section.card", {}, plot.node), columns),
    load,
    draw,
    reveal,
    concerns: (event) => event.conversation?.startsWith(id),
  };
}

function isInUpperHalf(node) {
  const { top } = node.getBoundingClientRect();
  return top >= 0 && top < innerHeight / 2;
}

function heading(own) {
  const facts = [own.model, own.protocol, own.scope && `scope ${own.scope}`, counted(own.requests, "request")];
  const line = facts.filter(Boolean).map((fact) => [" · ", el("bdi", {}, fact)]);
  return [
    el("h1.clipped", { title: own.title }, own.title || "Untitled"),
    el("p.dim", {}, el("code", {}, own.id), line, " · ", ago(own.updated)),
  ];
}

function obstacle(advice) {
  return el("p.failure", {}, el("b", {}, "Not managed, so it can outgrow its window: "), `${advice}.`);
}

function figures({ conversation: own, requests: [last], beyond_window, savings }) {
  const unfit = beyond_window ? `; ${counted(beyond_window, "request")} would not have fitted` : "";
  const room = last?.window ? `tokens, in a window of ${short(last.window)}` : "tokens; the window is not known";
  return [
    tile("History (estimate)", short(own.history_tokens), `tokens in ${counted(own.messages, "message")}${unfit}`),
    tile("View", short(own.view_tokens), room),
    savingTiles(savings),
  ];
}

/** How a request went, and what it did to the view. */
function account(request) {
  const cached = request.cache_read ? `, ${number(request.cache_read)} from the cache` : "";
  const facts = [
    `View ${number(request.view_tokens)} tokens (${request.reported ? "reported" : "estimated"})${cached}`,
    `history about ${number(request.history_tokens)}`,
    request.seconds < 1 ? `${number(request.seconds * 1000)} ms` : `${request.seconds.toFixed(1)} s`,
    request.attempts > 1 && `${request.attempts} attempts`,
    request.repeats > 0 && counted(request.repeats, "repeated call"),
    request.stop === "aborted" && "the client hung up",
  ];
  const made = (edit) => {
    const text = [`${words(edit.kind)} (${edit.reason}): ${edit.what}`, change(edit, number)]
      .filter(Boolean)
      .join("; ");
    return el(
      edit.failure ? "p.why.loss" : "p.why",
      {},
      symbol(edit.kind),
      text,
      edit.undone_by && " (taken back later)",
    );
  };
  return [
    el("p.dim", {}, facts.filter(Boolean).join(" · ")),
    request.stop === "error" &&
      el("p.failure", {}, el("b", {}, `Failed, with HTTP ${request.status}. `), request.error),
    request.edits.map(made),
    !request.edits.length && request.why && el("p.why", {}, `No edit: ${request.why.replace(/\.$/, "")}.`),
  ];
}
