// The admin API, with this browser's session.

import { address } from "./place.js";

const SESSION = `tailfold-session ${location.pathname}`; // one host may have several proxies below it
const RETRY_MS = 1000;
const SILENCE_MS = 6000; // three of the proxy's keep-alives
const PATIENCE_MS = 60_000;

export class SignedOut extends Error {}

/** The proxy is well, and what was asked for does not exist or makes no sense. */
export class Refused extends Error {}

export const hasSession = () => Boolean(localStorage.getItem(SESSION));
export const signOut = () => localStorage.removeItem(SESSION);

/** Call back when another tab signs in or out. */
export function onSessionChange(callback) {
  addEventListener("storage", (event) => event.key === SESSION && callback());
}

/** Trade a ticket or the admin token for a session. Neither is kept. */
export async function signIn(secret) {
  if (!/^[\x20-\x7e]+$/.test(secret)) throw new SignedOut();
  const response = await call("session", { method: "POST" }, secret);
  localStorage.setItem(SESSION, (await response.json()).session);
}

export async function get(path, query) {
  return (await call(address(path, query))).json();
}

export async function post(path, body = {}) {
  return (await call(path, { method: "POST", body: JSON.stringify(body) })).json();
}

/** Return a `get` for one route. It gives the same object again while the query and the conversation are unchanged. */
export function watch(path) {
  let last = {};
  return async (query) => {
    const url = address(path, query);
    const response = await call(url, { headers: url === last.url ? { "If-None-Match": last.tag } : {} });
    if (response.status !== 304) last = { url, tag: response.headers.get("ETag"), report: await response.json() };
    return last.report;
  };
}

/** Follow the stream of events until the signal ends it. EventSource cannot send a token. */
export async function listen(signal, onEvent, onState) {
  while (!signal.aborted) {
    const silence = new AbortController();
    let timer = setTimeout(() => silence.abort(), SILENCE_MS);
    try {
      const response = await call("events", { signal: AbortSignal.any([signal, silence.signal]) });
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      onState(true);
      for (let rest = "", read; !(read = await reader.read()).done;) {
        clearTimeout(timer);
        timer = setTimeout(() => silence.abort(), SILENCE_MS);
        const lines = (rest + read.value).split("\n");
        rest = lines.pop();
        for (const line of lines) if (line.startsWith("data: ")) onEvent(JSON.parse(line.slice(6)));
      }
    } catch {
      if (signal.aborted) return;
    } finally {
      clearTimeout(timer);
    }
    onState(false);
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

async function call(path, options = {}, secret = localStorage.getItem(SESSION)) {
  const headers = { ...options.headers, Authorization: `Bearer ${secret}` };
  const signal = options.signal ?? AbortSignal.timeout(PATIENCE_MS);
  const response = await fetch(`api/${path}`, { ...options, headers, signal }).catch((cause) => {
    throw new Error("The proxy does not answer. This page goes on when it is back.", { cause });
  });
  if (response.status === 401) throw new SignedOut();
  if (response.status >= 400) {
    const { error } = await response.json().catch(() => ({}));
    const Fault = response.status < 500 ? Refused : Error;
    throw new Fault(error?.message ?? error ?? `The proxy answered HTTP ${response.status}.`);
  }
  return response;
}
