// One message: the start of each part, or all of it.

import { el, marked } from "./dom.js";
import { counted, number } from "./figures.js";

const [GLIMPSE_LINES, GLIMPSE_CHARACTERS] = [4, 220];

export function isLong({ parts }) {
  return parts.some((part) => glimpse(part.text) !== part.text);
}

/** Draw a message, with the terms of a search marked in it. */
export function message({ role, parts }, whole, terms) {
  if (!parts.length) return el("div.part", {}, el("div.about", {}, el("b", {}, role), " empty"));
  return parts.map((part) => {
    const text = whole ? part.text : glimpse(part.text);
    const clipped = text !== part.text;
    const facts = [
      part.failed && "failed",
      part.attachments && counted(part.attachments, "attachment"),
      part.stub && "stub",
      clipped && `${number(part.characters)} characters`,
    ];
    const name = part.name && el("bdi.name", {}, marked(part.name, terms));
    return el(
      part.stub ? "div.part.stub" : "div.part",
      { "data-role": role },
      el(
        "div.about",
        {},
        el("b", {}, part.kind === "text" ? role : part.kind),
        name,
        facts.filter(Boolean).join(" · "),
      ),
      text && el(part.kind === "text" ? "div.text" : "pre.text", {}, marked(text, terms), clipped && "…"),
      whole && unescaped(text, terms),
    );
  });
}

function glimpse(text) {
  return text.slice(0, GLIMPSE_CHARACTERS).split("\n", GLIMPSE_LINES).join("\n");
}

/** A search also finds what JSON's escapes hide, so show those strings as they read. */
function unescaped(text, terms) {
  const holds = (where, term) => where.toLowerCase().includes(term.toLowerCase());
  const hidden = terms.filter((term) => !holds(text, term));
  const strings = [];
  if (!hidden.length || !text.startsWith("{")) return null;
  try {
    JSON.parse(text, (name, value) => strings.push(name, typeof value === "string" ? value : ""));
  } catch {
    return null; // it only starts like JSON
  }
  return strings
    .filter((string) => hidden.some((term) => holds(string, term)))
    .map((string) => [el("div.about", {}, "without its escapes"), el("pre.text", {}, marked(string, terms))]);
}
