// Choosing a page by the address, and keeping it fresh.
//
// A page is built once for a path. It has a `node`, and four functions: `load(query)` asks the proxy, `draw(data, query)`
// shows the answer, `reveal(query)` scrolls to what a link led to, and `concerns(event)` says whether to load again.

import { Refused, SignedOut, hasSession, listen, onSessionChange, signIn, signOut } from "./api.js";
import { conversationPage } from "./conversation.js";
import { el, fill, held } from "./dom.js";
import { listPage } from "./list.js";
import { address, arrive, moveTo, place } from "./place.js";
import { searchPage } from "./search.js";
import { signInForm } from "./sign-in.js";
import "./theme.js";

const POLL_MS = 5000; // for what other replicas and the command line do, of which no event tells
const PAUSE_MS = 500; // at least, between two refreshes that events ask for
const PAUSE_PER_WORK = 4; // a large conversation is refreshed less often: the same process is serving agents
const LONGEST_PRESS_MS = 3000; // that a drawing waits for; the release of a context menu's click is never reported
const [main, live, alert, search, leave] = ["main", "#live", "#fault", "#search", "#sign-out"].map((name) =>
  document.querySelector(name),
);

let page = null;
let reveal = null; // in place of the page's own, for the next arrival
let listening = null;
let [connected, failing] = [null, false];
let [timer, notBefore] = [0, 0];
let released = Promise.resolve();

/** What a page may ask of the application. */
const app = {
  /** Show this page with another query. The scroll position stays, unless `then` moves it. */
  go: (query, { replace = false, then = () => {} } = {}) => open(`#${address(place().path, query)}`, replace, then),
  refresh,
};

function open(hash, replace = false, then = null) {
  moveTo(hash, replace);
  reveal = then;
  return route();
}

async function route() {
  const { path, query } = place();
  if (query.ticket) {
    moveTo(`#${address(path, { ...query, ticket: null })}`, true);
    try {
      await signIn(query.ticket);
    } catch (fault) {
      const why = fault instanceof SignedOut ? "That link was used, or is too old." : fault.message;
      if (!hasSession()) return askForToken(why);
    }
  }
  if (!hasSession()) return askForToken();
  if (page?.path !== path) {
    const id = path.match(/^\/c\/(\w+)$/)?.[1];
    document.title = "tailfold";
    page = { path, ...(id ? conversationPage(app, id) : path === "/search" ? searchPage(app) : listPage(app)) };
    held(page.node);
    fill(main);
    main.focus({ preventScroll: true });
  }
  if (path === "/search") search.elements.text.value = query.text ?? "";
  leave.hidden = false;
  followEvents();
  await refresh();
}

/** Refresh the page. Calls that come meanwhile become one more round, so answers never arrive out of order. */
async function refresh() {
  const current = page;
  if (!current) return;
  current.stale = true;
  return (current.refreshing ??= (async () => {
    while (current.stale && current === page) {
      current.stale = false;
      await show(current).catch((fault) => current === page && report(fault));
    }
    current.refreshing = null;
  })());
}

async function show(current) {
  const [hash, { query }, started] = [location.hash, place(), performance.now()];
  const data = await current.load(query).finally(() => {
    notBefore = performance.now() + Math.max(PAUSE_MS, PAUSE_PER_WORK * (performance.now() - started));
  });
  await released; // a control that moves between the press and the release loses its click
  if (current !== page) return;
  fill(main, current.node);
  current.draw(data, query);
  showState(connected, false);
  if (hash === location.hash) arrive(reveal ?? (() => current.reveal(query)));
}

function refreshSoon() {
  if (document.hidden || timer) return;
  timer = setTimeout(() => {
    timer = 0;
    refresh();
  }, notBefore - performance.now());
}

/** A hidden tab lets go of its stream, since a browser has only six connections to a host. */
function followEvents() {
  if (document.hidden || !page) {
    listening?.abort();
    listening = null;
    showState(null, false);
  } else if (!listening) {
    listening = new AbortController();
    listen(listening.signal, (event) => page?.concerns(event) && refreshSoon(), onConnection);
  }
}

function onConnection(now) {
  showState(now, failing);
  refreshSoon(); // events were missed, or the session has ended
}

/** The page is live while the stream of events is open, and its last refresh worked. */
function showState(isConnected, isFailing) {
  [connected, failing] = [isConnected, isFailing];
  const well = connected && !failing;
  live.className = well ? "on" : "off";
  live.textContent = connected === null ? "" : well ? "Live" : "Not updating";
  alert.hidden = !failing;
}

function report(fault) {
  if (fault instanceof SignedOut) return askForToken("The session has ended.");
  if (fault instanceof Refused) {
    const back = el("a", { href: "#/" }, "All conversations");
    fill(main, el("section.card", {}, el("h1", {}, "Nothing to show"), el("p", {}, fault.message), back));
  } else {
    fill(alert, fault.message);
  }
  showState(connected, !(fault instanceof Refused));
}

function askForToken(why = "") {
  page = null;
  leave.hidden = true;
  followEvents();
  fill(main, signInForm(why, route));
  main.querySelector("input").focus();
}

search.addEventListener("submit", (event) => {
  event.preventDefault();
  const text = search.elements.text.value.trim();
  open(text ? address("#/search", { text }) : "#/");
});
leave.addEventListener("click", () => {
  signOut();
  route();
});
addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#/']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  open(link.hash);
});
addEventListener("pointerdown", () => {
  released = new Promise((resolve) => {
    for (const end of ["pointerup", "pointercancel"]) addEventListener(end, () => setTimeout(resolve), { once: true });
    setTimeout(resolve, LONGEST_PRESS_MS);
  });
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input")) return;
  event.preventDefault();
  search.elements.text.select();
  search.elements.text.focus();
});
addEventListener("popstate", () => {
  reveal = null;
  route();
});
document.addEventListener("visibilitychange", () => {
  followEvents();
  refreshSoon();
});
onSessionChange(route);
setInterval(refreshSoon, POLL_MS);
route();
