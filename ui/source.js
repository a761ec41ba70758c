// Where profiles come from: the page itself in an HTML export, else the server.

import { wantedRange } from "./history.js";
import { Profile } from "./profile.js";
import { get } from "./state.js";
import { Symbols } from "./symbols.js";

/**
 * @typedef {object} Info
 * @property {"file" | "agent" | "export"} mode
 * @property {number | null} oldest_unix
 * @property {number | null} newest_unix
 * @property {number | null} window_seconds
 * @property {string[]} [files]
 * @property {string | null} [storage_error]
 */

const TOKEN_KEY = "kprof-token";
const embedded = document.getElementById("profiles");

export class NeedsToken extends Error {}

/**
 * Keeps the token for this tab only. It travels in a header and nowhere else.
 * @param {string} token
 */
export function setToken(token) {
  sessionStorage.setItem(TOKEN_KEY, token.trim().replace(/^Bearer\s+/i, ""));
}

/**
 * @param {string} route Relative, so that the page also works behind a proxy's prefix.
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
    return { mode: "export", oldest_unix: null, newest_unix: null, window_seconds: null };
  return (await request("info")).json();
}

/**
 * One profile, or a baseline and then the profile that is compared with it.
 * @param {Info} info
 */
export async function loadProfiles(info) {
  /** @type {import("./profile.js").Data[]} */
  const loaded = embedded
    ? JSON.parse(embedded.textContent ?? "[]")
    : await Promise.all(
        queries(info).map(async (query) =>
          (await request("profile", { format: "ui", ...query })).json(),
        ),
      );
  const symbols = new Symbols();
  return loaded.map((data) => new Profile(data, symbols));
}

/**
 * @param {Info} info
 * @returns {Record<string, string>[]}
 */
function queries(info) {
  if (info.mode !== "agent") return (info.files ?? [""]).map((_, file) => ({ file: String(file) }));
  const [from, to] = wantedRange(info);
  const offsets = Number(get("earlier")) ? [Number(get("earlier")), 0] : [0];
  return offsets.map((offset) => ({ from: String(from - offset), to: String(to - offset) }));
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
