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
