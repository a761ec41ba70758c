// Where profiles come from: the page itself in an HTML export, else the server.

import { Profile, extent } from "./profile.js";
import { readSelection, sourceQuery } from "./selection.js";
import { Symbols } from "./symbols.js";

/**
 * @typedef {object} Info
 * @property {"file" | "agent" | "export"} mode
 * @property {number | null} oldest_unix
 * @property {number | null} newest_unix
 * @property {number | null} window_seconds
 * @property {number} [now_unix]
 * @property {number} [asked_ms] When that was, by the browser's clock.
 * @property {string[]} [files]
 * @property {string | null} [storage_error]
 */

const TOKEN_KEY = "kprof-token";
const TIME_LIMIT_MS = { info: 5000, profile: 45_000 };
/** The fragment to open at, the profiles, and their story in Markdown. @type {[string, import("./profile.js").Data[], string] | null} */
const embedded = JSON.parse(document.getElementById("profiles")?.textContent ?? "null");
if (embedded?.[0] && !location.hash) history.replaceState(null, "", `#${embedded[0]}`);

export class NeedsToken extends Error {}

/**
 * Keeps the token for this tab only. It travels in a header and nowhere else.
 * @param {string} token
 */
export function setToken(token) {
  sessionStorage.setItem(TOKEN_KEY, token.trim().replace(/^Bearer\s+/i, ""));
}

/**
 * @param {"info" | "profile"} route Relative, so that the page also works behind a proxy's prefix.
 * @param {Record<string, string>} query
 */
async function request(route, query = {}) {
  const token = sessionStorage.getItem(TOKEN_KEY);
  if (token && /[^ -~]/.test(token)) throw new NeedsToken("A token has only ASCII characters.");
  const parameters = String(
    new URLSearchParams(Object.entries(query).filter(([, value]) => value)),
  );
  const headers = new Headers(token ? { Authorization: `Bearer ${token}` } : {});
  const response = await fetch(`api/v1/${route}${parameters && "?"}${parameters}`, {
    headers,
    signal: AbortSignal.timeout(TIME_LIMIT_MS[route]),
  }).catch(() => {
    throw new Error("The server does not answer. Check that kprof is still running.");
  });
  if (response.status === 401) throw new NeedsToken(token ? "That token was not accepted." : "");
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  throw new Error(body.error?.message ?? body.error ?? `The server answered ${response.status}.`);
}

/** @returns {Promise<Info>} */
export async function loadInfo() {
  if (embedded)
    return {
      mode: "export",
      files: embedded[1].map(() => ""),
      oldest_unix: null,
      newest_unix: null,
      window_seconds: null,
    };
  return { ...(await (await request("info")).json()), asked_ms: Date.now() };
}

/**
 * @typedef {object} Loaded
 * @property {Info} info Its `newest_unix` is where a live `whole` ends.
 * @property {Profile} whole All of the source's time.
 * @property {Profile} [part] Just the range, with its own findings and counters.
 * @property {Profile | Error} [baseline]
 */

let symbols = new Symbols();
/** By query. Files never change, so what was loaded stays. @type {Map<string, Promise<Profile>>} */
let cache = new Map();

/** To be called before an agent is asked anew. */
export function forgetProfiles() {
  [symbols, cache] = [new Symbols(), new Map()];
}

/** @param {Record<string, string>} query */
function loadProfile(query) {
  const [key, own] = [JSON.stringify(query), symbols];
  const data = async () =>
    embedded?.[1][Number(query.file)] ??
    (await request("profile", { format: "ui", ...query })).json();
  const profile = cache.get(key) ?? data().then((it) => new Profile(it, own));
  // Ranges come and go.
  for (const other of cache.keys())
    if (query.range && ![undefined, "", query.range].includes(JSON.parse(other).range))
      cache.delete(other);
  cache.set(key, profile);
  profile.catch(() => cache.delete(key));
  return profile;
}

/** Only some screens draw stacks, which are most of a profile. @param {Info} info */
export function needsStacks(info) {
  return info.mode !== "agent" || ["blame", "stacks", "compare"].includes(readSelection(info).tab);
}

/**
 * @param {Info} asked
 * @returns {Promise<Loaded>}
 */
export async function loadProfiles(asked) {
  const [first, stacks] = [readSelection(asked), needsStacks(asked) ? "" : "0"];
  const isLive = asked.mode === "agent" && first.isLive;
  // All tabs that follow the present share one answer, and all else follows from its end.
  const time = isLive ? { last: String(first.to - first.from) } : sourceQuery(first, asked);
  const whole = await loadProfile({ ...time, stacks });
  const info = isLive ? { ...asked, newest_unix: extent(whole.span())[1] / 1000 } : asked;

  const selection = readSelection(info);
  const [{ range, earlier, tab }, source] = [selection, sourceQuery(selection, info)];
  const isPair = info.mode === "agent" ? earlier > 0 : info.files?.length === 2;
  const against = {
    ...(info.mode === "agent" && source),
    range,
    compare: "1",
    earlier: String(earlier || ""),
  };
  const [part, baseline] = await Promise.all([
    range && !embedded ? loadProfile({ ...source, range, stacks }) : undefined,
    isPair && tab === "compare"
      ? loadProfile(embedded ? { file: "0" } : against).catch((/** @type {Error} */ error) => error)
      : undefined,
  ]);
  return { info, whole, part, baseline };
}

/** @param {Record<string, string>} query */
export async function loadMarkdown(query) {
  return embedded?.[2] ?? (await request("profile", query)).text();
}

/**
 * Saves an export. A plain link could not carry the token.
 * @param {Record<string, string>} query
 * @param {string} fileName
 */
export async function download(query, fileName) {
  const href = URL.createObjectURL(await (await request("profile", query)).blob());
  Object.assign(document.createElement("a"), { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
