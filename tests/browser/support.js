// Drives the system's Chromium.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";

import { chromium } from "playwright-core";

/** As in `ui/paint.js`. */
export const ROW_HEIGHT = 21;

/**
 * Runs `visit` in a fresh browser. It fails on any console error, dialog or request to another
 * host, except for the errors that match `expected`.
 */
export async function withPage(url, visit, { expected = /^$/, ...options } = {}) {
  const directories = process.env.PATH.split(delimiter);
  const executablePath = directories
    .map((directory) => join(directory, "chromium"))
    .find(existsSync);
  assert(executablePath, "chromium is not on PATH");
  const browser = await chromium.launch({ executablePath });
  try {
    const page = await browser.newPage({ viewport: { width: 1280, height: 900 }, ...options });
    page.setDefaultTimeout(20_000);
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

/** Saves one of the export menu's items. */
export async function saveExport(page, item, path) {
  await page.getByRole("button", { name: "Export" }).click();
  const [download] = await Promise.all([
    page.waitForEvent("download"),
    page.getByRole("button", { name: item }).click(),
  ]);
  await download.saveAs(path);
  await page.keyboard.press("Escape");
}
