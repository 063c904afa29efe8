// The list of conversations, with what each cost and saved.

import { get } from "./api.js";
import { button, el, fill, held } from "./dom.js";
import { ago, amount, counted, number, reasons, saving, savingTiles, short, tile } from "./figures.js";
import { place } from "./place.js";

const PAGE = 50;
const MOST_REFUSALS = 5;
// Each has the name that the API sorts it by. Text rises from A; figures fall from the largest.
const COLUMNS = [
  { name: "title", label: "Conversation", text: true, cell: subject },
  { name: "cost", label: "Cost", cell: (one) => amount(one.cost_dollars, one.cost_units) },
  {
    name: "saved",
    label: "Saved",
    hint: "Against an estimate of the same requests with no proxy",
    cell: (one) => amount(one.saved_dollars, one.saved_units),
  },
  { name: "share", label: "Share", cell: (one) => saving(one.saved_share) },
  {
    name: "recalls",
    label: "Recalls",
    hint: "Times that the model took text back from the log",
    cell: (one) => number(one.recalls),
  },
  {
    name: "repeats",
    label: "Repeats",
    hint: "Calls made again after their result had left the view",
    cell: (one) => number(one.repeats),
  },
  { name: "requests", label: "Requests", cell: (one) => number(one.requests) },
  { name: "history", label: "History", cell: (one) => short(one.history_tokens) },
  { name: "view", label: "View", cell: (one) => short(one.view_tokens) },
  { name: "edits", label: "Edits", cell: (one) => number(one.edits) },
  { name: "active", label: "Active", cell: (one) => ago(one.updated) },
  { name: "model", label: "Model", text: true, cell: (one) => el("bdi.clipped", { title: one.model }, one.model) },
  { name: "scope", label: "Scope", text: true, cell: (one) => el("bdi.clipped", { title: one.scope }, one.scope) },
];

export function listPage(app) {
  const narrow = (change) => app.go({ ...place().query, ...change, offset: null }, { replace: true });
  const filter = el("input", {
    type: "search",
    placeholder: "Filter by title, model or id",
    "aria-label": "Filter conversations",
    oninput: () => narrow({ filter: filter.value }),
  });
  const scope = el("select", { "aria-label": "Scope", onchange: () => narrow({ scope: scope.value }) });
  const body = el("div", { onpointerleave: () => isHeldInOrder && app.refresh() });
  const head = el("div.row.spread", {}, el("h1", {}, "Conversations"), el("div.row", {}, scope, filter));
  const card = held(el("section.card", {}, head, body));
  const node = el("div.page", {});
  let [drawn, isHeldInOrder] = [{ ids: [] }, false];

  function load({ filter, sort, reverse, offset, scope }) {
    const listed = get("conversations", { limit: PAGE, filter, sort, reverse, offset, scope });
    return Promise.all([listed, get("stats", { scope }), get("status")]);
  }

  function draw([found, stats, status], query) {
    const none = !stats.conversations && !query.scope;
    fill(
      node,
      !none && el("dl.tiles", {}, tiles(stats)),
      status.refusals.length > 0 && refusals(status.refusals.slice(0, MOST_REFUSALS)),
      none ? welcome(status.prefixes) : card,
      stats.why.length > 0 &&
        el(
          "section.card.narrow",
          { "data-key": "why" },
          el("h2", {}, "Why the latest unedited conversations were left alone"),
          reasons(stats.why),
        ),
    );
    if (document.activeElement !== filter) filter.value = query.filter ?? "";
    const scopes = [...new Set([...stats.scopes, query.scope])].filter(Boolean);
    const option = (name, label) => el("option", { value: name, "data-key": name }, label);
    fill(
      scope,
      option("", "All scopes"),
      scopes.map((name) => option(name, name)),
    );
    Object.assign(scope, { hidden: !scopes.length, value: query.scope ?? "" });
    const columns = COLUMNS.filter((column) => column.name !== "scope" || scopes.length);
    const rows = steadied(found.conversations, query);
    fill(body, rows.length ? table(columns, rows, query) : el("p.empty", {}, "No conversation matches."));
    fill(
      card,
      held(head),
      held(body),
      pager(app, query, PAGE, found.more, () => card.scrollIntoView()),
    );
  }

  /** Rows keep their order while the pointer is among them, or a click would open another conversation. */
  function steadied(conversations, query) {
    const turn = (one) => (drawn.ids.includes(one.id) ? drawn.ids.indexOf(one.id) : PAGE);
    isHeldInOrder = drawn.query === JSON.stringify(query) && body.matches(":hover") && matchMedia("(hover)").matches;
    const rows = isHeldInOrder ? conversations.toSorted((one, other) => turn(one) - turn(other)) : conversations;
    drawn = { query: JSON.stringify(query), ids: rows.map((one) => one.id) };
    return rows;
  }

  function table(columns, conversations, query) {
    const kind = (column) => `${column.name}.${column.text ? "words" : "figure"}`;
    const header = (column) => {
      const chosen = column.name === (query.sort ?? "active");
      const rises = Boolean(column.text) !== Boolean(query.reverse);
      const reverse = chosen && !query.reverse ? 1 : null;
      const sort = () => app.go({ ...query, sort: column.name, reverse, offset: null });
      const attributes = { "aria-sort": chosen && (rises ? "ascending" : "descending") };
      return el(`th.${kind(column)}`, attributes, button(column.label, sort, { class: "sort", title: column.hint }));
    };
    const cells = (one) => columns.map((column) => el(`td.${kind(column)}`, {}, column.cell(one)));
    const rows = conversations.map((one) => el("tr", { "data-key": one.id }, cells(one)));
    const headers = el("tr", {}, columns.map(header));
    return el("div.scrolls", {}, el("table", {}, el("thead", {}, headers), el("tbody", {}, rows)));
  }

  return { node, load, draw, reveal: () => scrollTo(0, 0), concerns: () => true };
}

/** Buttons to the pages before and after, by `offset` in the query. */
export function pager(app, query, size, more, then) {
  const offset = parseInt(query.offset) || 0;
  const turn = (label, to) => button(label, () => app.go({ ...query, offset: to > 0 ? to : null }, { then }));
  return (
    (offset > 0 || more) &&
    el(
      "div.row.pager",
      {},
      offset > 0 && turn("Previous page", offset - size),
      el("span.dim", {}, `Page ${number(Math.ceil(offset / size) + 1)}`),
      more && turn("Next page", offset + size),
    )
  );
}

function tiles(stats) {
  return [
    tile("Conversations", number(stats.conversations), `${number(stats.losses)} cost more than with no proxy`),
    tile("Requests", number(stats.savings.requests), counted(stats.savings.edits, "edit")),
    savingTiles(stats.savings),
  ];
}

function subject(one) {
  const title = one.title || "Untitled";
  return [el("a.clipped", { href: `#/c/${one.id}`, title }, title), el("code.dim", {}, one.id)];
}

function welcome(prefixes) {
  const root = new URL("..", location.href).href.replace(/\/$/, "");
  const recipe = (prefix) =>
    el(
      "pre.command",
      {},
      `OPENAI_BASE_URL=${root}${prefix}/v1 your-agent\nANTHROPIC_BASE_URL=${root}${prefix} your-agent`,
    );
  return el(
    "section.card.welcome",
    { "data-key": "welcome" },
    el("h1", {}, "No conversations yet"),
    prefixes.length > 0 && [el("p", {}, "Give your agent this proxy as its base URL:"), prefixes.map(recipe)],
    el("p", {}, `${prefixes.length ? "Or start" : "Start"} an agent with a proxy of its own:`),
    el("pre.command", {}, "tailfold run -- claude    # or codex, pi, opencode, aider"),
    el("p.dim", {}, "A conversation shows up here once the provider has answered its first request."),
  );
}

function refusals(latest) {
  const line = (one) =>
    el(
      "li",
      {},
      el(
        "div.dim",
        {},
        ago(one.time),
        [`HTTP ${one.status}`, one.upstream, one.model].map((fact) => fact && ` · ${fact}`),
      ),
      el("p.loss", {}, one.error || "No reason was given."),
    );
  return el(
    "section.card.refusals",
    { "data-key": "refusals" },
    el("h2", {}, "Requests that were refused, and are not in the log"),
    el("ul.plain.ruled", {}, latest.map(line)),
    el(
      "p.dim",
      {},
      "Nothing is stored for a key that the provider has never accepted. This list lasts until a restart.",
    ),
  );
}
