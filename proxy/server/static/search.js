// The results of a search.

import { get } from "./api.js";
import { el, fill, marked } from "./dom.js";
import { ago, number } from "./figures.js";
import { pager } from "./list.js";
import { address } from "./place.js";

const PAGE = 50;

export function searchPage(app) {
  const node = el("section.card", {});
  const reveal = () => scrollTo(0, 0);

  function draw({ terms, hits, more }, query) {
    const before = parseInt(query.offset) || 0;
    const range = `${number(before + 1)} to ${number(before + hits.length)}, the newest first`;
    document.title = `${query.text} · tailfold`;
    fill(
      node,
      el(
        "h1",
        {},
        "Messages with ",
        terms.map((term, at) => [at > 0 && " and ", "“", el("bdi", {}, term), "”"]),
      ),
      hits.length > 0 && el("p.dim", {}, `${range}. ${more ? "There are more." : "That is all."}`),
      hits.length
        ? el(
            "ul.plain.ruled.hits",
            {},
            hits.map((one) => hit(one, terms)),
          )
        : el("p.empty", {}, before ? "There are no more." : "No message holds that text."),
      pager(app, query, PAGE, more, reveal),
    );
  }

  return {
    node,
    load: ({ text, offset }) => get("search", { text, offset, limit: PAGE }),
    draw,
    reveal,
    concerns: () => false, // results that moved with every request could not be read; the poll renews them
  };
}

function hit(one, terms) {
  const query = { request: one.request, message: one.id, open: "message", find: terms.join("\n") };
  const href = address(`#/c/${one.conversation}`, query);
  return el(
    "li",
    { "data-key": href },
    el(
      "div.row",
      {},
      el("a.clipped", { href }, one.title || "Untitled"),
      el("span.dim", {}, `${one.role}, `, ago(one.time)),
    ),
    el("code", {}, marked(one.before, terms), el("mark", {}, one.match), marked(one.after, terms)),
  );
}
