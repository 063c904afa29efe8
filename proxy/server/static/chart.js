// History size against view size for each request. It is also the control that picks a request.

import { button, el, fill, held, svg } from "./dom.js";
import { number, short } from "./figures.js";

const [HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [250, 46, 22, 10, 48];
const FLOOR = HEIGHT - BOTTOM;
const LANE = FLOOR + 10; // where the edits are marked
const SHAPES = {
  prune: (x, y) => `M${x - 3.5},${y}a3.5,3.5 0 1 0 7,0a3.5,3.5 0 1 0 -7,0`,
  fold: (x, y) => `M${x - 4.5},${y - 4}h9l-4.5,8z`,
  compaction: (x, y) => `M${x},${y - 5.5}l5.5,5.5l-5.5,5.5l-5.5,-5.5z`,
  fork: (x, y) => `M${x - 1},${y + 5}v-4l-4,-5h2.5l2.5,3l2.5,-3h2.5l-4,5v4z`,
  other: (x, y) => `M${x - 3.5},${y - 3.5}h7v7h-7z`,
  failed: (x, y) => `M${x},${y - 5}l5,9h-10z`,
};
const UPPER = { prune: true, fold: true, compaction: true }; // the rest may fall on the same request
const EDITS = ["prune", "fold", "compaction", "other"];
const NAMES = {
  prune: "Prune",
  fold: "Fold",
  compaction: "Compaction",
  other: "Other edit",
  fork: "Fork",
  failed: "Error",
};

export function chart(onPick) {
  let [shown, count, points, marks] = [null, 0, [], {}];
  let [picked, zoomed] = [0, false];
  let x = () => 0;
  const drawing = svg("svg", { height: HEIGHT, width: "100%", "aria-hidden": "true" });
  const [cursor, hover] = ["line.cursor", "line.hover"].map((name) => held(svg(name, { y1: TOP, y2: LANE + 16 })));
  const tip = el("div.tip", { hidden: true });
  const plot = el(
    "div.plot",
    {
      tabindex: 0,
      role: "slider",
      "aria-label": "Request. Arrow keys step; Page Up and Page Down go from edit to edit.",
      "aria-valuemin": 1,
      onclick: (event) => pick(under(event)),
      onpointermove: (event) => showTip(under(event)),
      onpointerleave: () => showTip(0),
      onkeydown,
    },
    drawing,
    tip,
  );
  const zoom = button(
    "Zoom to the view",
    () => {
      zoom.setAttribute("aria-pressed", (zoomed = !zoomed));
      draw();
    },
    { "aria-pressed": "false" },
  );
  new ResizeObserver(draw).observe(plot);

  function under(event) {
    const share = (event.clientX - plot.getBoundingClientRect().left - LEFT) / (plot.clientWidth - LEFT - RIGHT);
    const distance = (one) => Math.abs(one.number - 1 - share * (count - 1));
    return points.reduce((best, one) => (distance(one) < distance(best) ? one : best), points[0])?.number ?? 0;
  }

  function within(at) {
    return Math.min(count, Math.max(1, at));
  }

  function pick(at) {
    if (!count) return;
    point(within(at));
    onPick(picked);
  }

  function onkeydown(event) {
    const edited = EDITS.flatMap((kind) => marks[kind] ?? []).sort((one, other) => one - other);
    const to = {
      ArrowLeft: picked - 1,
      ArrowDown: picked - 1,
      ArrowRight: picked + 1,
      ArrowUp: picked + 1,
      Home: 1,
      End: count,
      PageUp: edited.findLast((at) => at < picked) ?? 1,
      PageDown: edited.find((at) => at > picked) ?? count,
    }[event.key];
    if (to === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    pick(to);
  }

  function point(at) {
    place(cursor, (picked = at) && x(at));
    if (at) plot.setAttribute("aria-valuenow", at);
  }

  function showTip(at) {
    const request = points.find((one) => one.number === at);
    place(hover, request && x(at));
    if ((tip.hidden = !request)) return;
    const pair = (name, value) => el("div.pair", {}, el("span", {}, name), el("b", {}, number(value)));
    fill(
      tip,
      el("b", {}, `Request ${number(at)}`),
      pair("History", request.history_tokens),
      pair("View", request.view_tokens),
      Object.keys(marks).map((kind) => marks[kind].includes(at) && el("div.dim", {}, symbol(kind), NAMES[kind])),
    );
    tip.style.left = `${x(at) + (x(at) > plot.clientWidth / 2 ? -12 - tip.offsetWidth : 12)}px`;
  }

  function draw() {
    const width = plot.clientWidth;
    if (!width) return;
    const most = (name) => points.reduce((top, request) => Math.max(top, request[name] ?? 0), 1);
    const highest = Math.max(most("view_tokens"), zoomed ? 0 : most("history_tokens"));
    // A window far above everything would flatten the lines.
    const ceiling = 1.06 * Math.max(highest, most("window") < 4 * highest ? most("window") : 0);
    const y = (tokens) => +(FLOOR - (tokens / ceiling) * (FLOOR - TOP)).toFixed(1);
    const share = (at) => (count > 1 ? (at - 1) / (count - 1) : 0.5);
    x = (at) => +(LEFT + share(at) * (width - LEFT - RIGHT)).toFixed(1);
    const line = (name) => {
      const corners = points.filter((one) => one[name] != null).map((one) => `${x(one.number)},${y(one[name])}`);
      return corners.length ? `M${corners.join("L")}h0` : "";
    };
    const area = (name) => count > 1 && `${line(name)}V${FLOOR}H${LEFT}z`;
    fill(
      drawing,
      ticks(ceiling, 4).map((tokens) => [
        svg("line.grid", { x1: LEFT, x2: width - RIGHT, y1: y(tokens), y2: y(tokens) }),
        svg("text", { x: LEFT - 8, y: y(tokens) + 4, "text-anchor": "end" }, short(tokens)),
      ]),
      ticks(count, width / 110)
        .filter(Boolean)
        .map((at) => svg("text", { x: x(at), y: HEIGHT - 6, "text-anchor": "middle" }, number(at))),
      svg("text", { x: 0, y: HEIGHT - 6 }, "request"),
      svg("path.area.history", { d: area("history_tokens") }),
      svg("path.area.view", { d: area("view_tokens") }),
      svg("path.line.window", { d: line("window") }),
      svg("path.line.history", { d: line("history_tokens") }),
      svg("path.line.view", { d: line("view_tokens") }),
      hover,
      cursor,
      Object.entries(marks).map(([kind, places]) =>
        svg(`path.mark.${kind}`, {
          d: places.map((at) => SHAPES[kind](x(at), LANE + (kind in UPPER ? 0 : 11))).join(""),
        }),
      ),
    );
    point(picked);
    place(hover, null);
  }

  return {
    node: [el("div.row.spread", {}, el("h2", {}, "Tokens in each request"), legend(), zoom), plot],
    point,
    show(sizes) {
      if (sizes === shown) return;
      [shown, count, points] = [sizes, sizes.requests, sizes.points];
      marks = Object.fromEntries(Object.keys(SHAPES).map((kind) => [kind, []]));
      for (const [kind, numbers] of Object.entries(sizes.marks)) {
        const shape = kind in SHAPES ? kind : "other";
        marks[shape] = marks[shape].concat(numbers);
      }
      plot.setAttribute("aria-valuemax", count);
      draw();
    },
  };
}

export function symbol(kind) {
  const shape = kind in SHAPES ? kind : "other";
  return svg(
    "svg.symbol",
    { width: 12, height: 12, "aria-hidden": "true" },
    svg(`path.mark.${shape}`, { d: SHAPES[shape](6, 6) }),
  );
}

function legend() {
  const lines = { history: "History", view: "View", window: "Window" };
  const sample = (name) =>
    svg("svg.symbol", { width: 18, height: 12, "aria-hidden": "true" }, svg(`path.line.${name}`, { d: "M1,6h16" }));
  return el(
    "ul.legend",
    {},
    Object.entries(lines).map(([name, label]) => el("li", {}, sample(name), label)),
    Object.entries(NAMES).map(([kind, label]) => el("li", {}, symbol(kind), label)),
  );
}

function place(line, at) {
  line.setAttribute("visibility", at ? "visible" : "hidden");
  for (const end of ["x1", "x2"]) line.setAttribute(end, at || 0);
}

/** Round numbers from 0 up to `top`, about `count` of them. */
function ticks(top, count) {
  const rough = Math.max(1, top / count);
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((factor) => unit * factor >= rough);
  return Array.from({ length: Math.floor(top / step) + 1 }, (_, index) => index * step);
}
