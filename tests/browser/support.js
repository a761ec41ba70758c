// Drives the system's Chromium, or with KPROF_TEST_BROWSER=firefox-esr its Firefox.

import assert from "node:assert/strict";
import { copyFileSync, existsSync, mkdtempSync, readdirSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { delimiter, join } from "node:path";

import axe from "axe-core";
import { chromium, firefox } from "playwright-core";

/** As in `ui/paint.js`. */
export const ROW_HEIGHT = 21;

const downloadsPath = mkdtempSync(join(tmpdir(), "kprof-downloads-"));
process.on("exit", () => rmSync(downloadsPath, { recursive: true, force: true }));

/**
 * Runs `visit` in a fresh browser. It fails on any console error, dialog or request to another
 * host, except for the errors that match `expected`.
 */
export async function withPage(url, visit, { expected = /^$/, ...options } = {}) {
  const name = process.env.KPROF_TEST_BROWSER ?? "chromium";
  const executablePath = process.env.PATH.split(delimiter)
    .map((directory) => join(directory, name))
    .find(existsSync);
  assert(executablePath, `${name} is not on PATH`);
  const browser = await (name === "chromium"
    ? chromium.launch({ executablePath })
    : firefox.launch({ executablePath, downloadsPath, channel: "moz-firefox" }));
  try {
    const page = await browser.newPage({ viewport: { width: 1280, height: 900 }, ...options });
    page.setDefaultTimeout(process.env.KPROF_TEST_GUEST ? 300_000 : 20_000);
    const problems = [];
    page.on("pageerror", (error) => problems.push(error.stack));
    page.on("dialog", (dialog) => problems.push(`a dialog: ${dialog.message()}`));
    page.on("console", (message) => {
      if (message.type() === "error" && !expected.test(message.text()))
        problems.push(message.text());
    });
    page.on("request", (request) => {
      const { protocol, host } = new URL(request.url());
      if (protocol.startsWith("http") && host !== new URL(url).host) problems.push(request.url());
    });
    try {
      await page.goto(url);
      await visit(page);
    } finally {
      problems.forEach((problem) => console.error(problem));
    }
    assert.deepEqual(problems, []);
  } finally {
    await browser.close();
  }
}

/** A key of the page's state, which is all in its URL. */
export function stateOf(page, key) {
  return new URLSearchParams(new URL(page.url()).hash.slice(1)).get(key);
}

/** One of the page's titled boxes. */
export function card(page, title) {
  return page.locator("main").getByRole("region", { name: title });
}

export function openTab(page, name) {
  return page.getByRole("navigation", { name: "Screens" }).getByRole("link", { name }).click();
}

/** What a canvas shows, once it has been drawn. */
export async function pixels(canvas) {
  await canvas.and(canvas.page().locator("[width]")).waitFor();
  return canvas.evaluate((element) => element.toDataURL());
}

/** Drags across the timeline, between two fractions of its width. */
export async function dragRange(page, from, to) {
  const plot = page.locator(".plot");
  await plot.scrollIntoViewIfNeeded();
  const { x, y, width } = await plot.boundingBox();
  await page.mouse.move(x + width * from, y + 10);
  await page.mouse.down();
  await page.mouse.move(x + width * to, y + 10, { steps: 3 });
  await page.mouse.up();
}

/** The driver gives no event for a download that is no navigation, but the file still comes. */
async function firefoxDownload() {
  for (let [tries, steady, last] = [0, 0, ""]; tries < 400; tries++) {
    await sleep(50);
    const files = readdirSync(downloadsPath).map((name) => join(downloadsPath, name));
    // One that is on its way is renamed at any moment, and an empty file stands in for it.
    const isAlone = files.length === 1 && !files[0].endsWith(".part");
    const file = isAlone && statSync(files[0], { throwIfNoEntry: false });
    steady = file && files[0] === last ? steady + 1 : 0;
    last = files[0];
    if (file && steady > (file.size ? 2 : 20))
      return { saveAs: (path) => [copyFileSync(files[0], path), rmSync(files[0])] };
  }
  throw new Error("nothing was downloaded");
}

/** Saves one of the export menu's items. */
export async function saveExport(page, item, path) {
  await page.getByRole("button", { name: "Export" }).click();
  const isFirefox = page.context().browser().browserType() === firefox;
  const [download] = await Promise.all([
    isFirefox ? firefoxDownload() : page.waitForEvent("download"),
    page.getByRole("button", { name: item }).click(),
  ]);
  await download.saveAs(path);
  await page.keyboard.press("Escape");
}

/** Resolves once the screen shows what the URL says. */
export async function settled(page) {
  await page.evaluate(
    () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve))),
  );
  await page.locator("main[aria-busy=false] h1").first().waitFor({ state: "attached" });
}

/** What axe-core finds wrong with the screen. */
export async function violations(page) {
  if (!(await page.evaluate(() => "axe" in globalThis))) await page.evaluate(axe.source);
  const { violations } = await page.evaluate(() => globalThis.axe.run());
  return violations.flatMap(({ id, nodes }) =>
    nodes.map((it) => `${id}: ${it.html.slice(0, 150)} ${it.failureSummary}`),
  );
}
