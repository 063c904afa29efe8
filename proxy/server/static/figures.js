// Numbers, times and amounts, and the tiles that show them.

import { el } from "./dom.js";

const CENTS_SUFFICE = 0.1; // dollars
const UNITS = [
  [86400, "d"],
  [3600, "h"],
  [60, "min"],
];

export const number = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 }).format;
export const short = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 }).format;
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const span = (first, last) => (first === last ? `m${first}` : `m${first}–m${last}`);
export const words = (name) => name.replaceAll("_", " ");

/** Money where the price is known, and tokens at the plain input price where it is not. */
export function amount(dollars, units) {
  if (dollars == null) return `${short(units)} tok`;
  const digits = dollars && Math.abs(dollars) < CENTS_SUFFICE ? 4 : 2;
  return dollars.toLocaleString("en-US", { style: "currency", currency: "USD", minimumFractionDigits: digits });
}

export function ago(time) {
  const seconds = Date.now() / 1000 - time;
  const [size, unit] = UNITS.find(([least]) => seconds >= least) ?? [];
  const text = size ? `${Math.floor(seconds / size)} ${unit} ago` : "just now";
  return el("time", { title: new Date(time * 1000).toLocaleString() }, text);
}

export function saving(share) {
  const size = Math.abs(share ?? 0);
  if (size < 0.0005) return el("span.dim", {}, share == null ? "–" : "0%");
  const figure = `${(size * 100).toFixed(size < 0.01 || size > 0.99 ? 1 : 0)}%`;
  return share > 0 ? el("span.gain", {}, figure) : el("span.loss", {}, `${figure} loss`);
}

export function tile(label, value, note) {
  return el("div.tile", {}, el("dt", {}, label), el("dd.value", {}, value), el("dd.dim", {}, note));
}

/** The tiles that say what was billed, what was saved, and what the saving cost the agent. */
export function savingTiles({ saved_share, basis, cost, dollars, tokens, usage, recalls, repeats }) {
  const priced = basis === "dollars";
  const figure = (name) => amount(priced ? dollars[name] : null, cost[name]);
  const source = usage.estimated ? `${short(usage.estimated)} estimated` : "all reported";
  const billed = `${short(tokens.actual)} tokens billed, ${source}; ${short(usage.summaries)} for summaries`;
  return [
    tile(priced ? "Cost" : "Cost, in cache-priced tokens", figure("actual"), billed),
    tile("Saved (estimate)", saving(saved_share), `${figure("saved")} of ${figure("without_proxy")} with no proxy`),
    tile(
      "Price of pruning",
      counted(recalls, "recall"),
      `and ${counted(repeats, "call")} repeated after the result had left the view`,
    ),
  ];
}

export function reasons(why) {
  const line = (one) => el("li.pair", {}, el("span", {}, one.why), el("b", {}, number(one.requests)));
  return el("ul.plain", {}, why.map(line));
}
