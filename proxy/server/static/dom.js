// Building the page. Strings only ever become text nodes, so nothing from a conversation is read as markup.

const ACTIVE = /[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
const handlers = new WeakMap(); // an element's listeners, by the event's name
const lasting = new WeakSet();

/** `el("a.quiet", {href, onclick}, ...children)`. False and null attributes and children are left out. */
export function el(name, attributes, ...children) {
  const [tag, ...classes] = name.split(".");
  return dress(document.createElement(tag), classes, attributes, children);
}

export function svg(name, attributes, ...children) {
  const [tag, ...classes] = name.split(".");
  return dress(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, attributes, children);
}

/** Mark a node that code holds on to, so that `fill` inserts the node itself and never makes another look like it. */
export function held(node) {
  lasting.add(node);
  return node;
}

/**
 * Make a node's children look like these. What is there already is changed in place, matched by `data-key` or else by
 * its turn, so that an update costs no click, focus, selection or scroll position.
 */
export function fill(node, ...children) {
  const spare = Map.groupBy(node.childNodes, likeness);
  const wanted = nodes(children).map((child) => update(spare.get(likeness(child))?.shift(), child));
  for (const unused of [...spare.values()].flat()) unused.remove();
  let next = node.firstChild;
  for (const child of wanted) {
    if (child === next) next = next.nextSibling;
    else node.insertBefore(child, next);
  }
}

export function button(label, onclick, attributes = {}) {
  return el("button", { type: "button", "data-key": label, onclick, ...attributes }, label);
}

/** Return text with each of the terms in it marked, in any case. */
export function marked(text, terms) {
  if (!terms.length) return text;
  const literal = (term) => term.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  const longestFirst = terms.toSorted((one, other) => other.length - one.length);
  const pieces = text.split(new RegExp(`(${longestFirst.map(literal).join("|")})`, "iu"));
  return pieces.map((piece, at) => (at % 2 ? el("mark", {}, piece) : piece));
}

function likeness(node) {
  return lasting.has(node) ? node : `${node.nodeName} ${node.dataset?.key ?? ""}`;
}

function update(old, fresh) {
  if (!old || old === fresh) return fresh;
  if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  listen(old, handlers.get(fresh));
  fill(old, [...fresh.childNodes]);
  return old;
}

function listen(node, listeners) {
  handlers.set(node, listeners);
  for (const name of Object.keys(listeners)) node.addEventListener(name, dispatch);
}

function dispatch(event) {
  handlers.get(event.currentTarget)[event.type]?.(event);
}

function dress(node, classes, attributes, children) {
  const listeners = {};
  node.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") listeners[name.slice(2)] = value;
    else if (value != null && value !== false) node.setAttribute(name, value);
  }
  listen(node, listeners);
  for (const child of nodes(children)) node.append(child);
  return node;
}

function nodes(children) {
  return children
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) => (child instanceof Node ? child : new Text(String(child).replace(ACTIVE, spelled))));
}

/** Controls and marks that reorder text would be invisible, and a reader has to see all that the model saw. */
function spelled(character) {
  return `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
}
