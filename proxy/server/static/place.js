// Where the reader is. All that chooses what a page shows is in the address, and how far it is scrolled is in the
// history's entry, so Back, Forward and a reload come to the same place.

const SETTLED_MS = 150; // browsers limit how often an entry may be replaced

let noting = 0;
let arrived = false; // until then, the scroll position is that of the page before

export function address(path, query = {}) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null && value !== ""));
  return search.size ? `${path}?${search}` : path;
}

export function place() {
  const [path, query] = location.hash.slice(1).split(/\?(.*)/s);
  return { path: path || "/", query: Object.fromEntries(new URLSearchParams(query)) };
}

export function moveTo(hash, replace) {
  noteScroll();
  history[replace || hash === location.hash ? "replaceState" : "pushState"](null, "", hash);
  arrived = false;
}

/** Call when the place is drawn. It is scrolled as it was left, or, on a first visit, by `reveal`. */
export function arrive(reveal) {
  if (arrived) return;
  if (history.state) scrollTo(0, history.state.scrolled);
  else reveal();
  arrived = true;
  noteScroll();
}

function noteScroll() {
  clearTimeout(noting);
  if (arrived) history.replaceState({ scrolled: scrollY }, "");
}

history.scrollRestoration = "manual";
addEventListener("popstate", () => (arrived = false));
addEventListener("beforeunload", noteScroll);
addEventListener("scroll", () => {
  clearTimeout(noting);
  noting = setTimeout(noteScroll, SETTLED_MS);
});
