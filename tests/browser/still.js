// The live view, behind a proxy with TLS and a path prefix, updates without disturbing its reader.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { request } from "node:http";
import { createServer } from "node:https";

import { card, openTab, withPage } from "./support.js";

const [url, token] = process.argv.slice(2);
const PREFIX = "/nodes/a/kprof/";

const pem = execFileSync(
  "openssl",
  "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout - -out -".split(" "),
  { stdio: "pipe" },
);
let isStuck = false;
const proxy = createServer({ key: pem, cert: pem }, (asked, answer) => {
  if (!asked.url.startsWith(PREFIX)) return answer.writeHead(404).end();
  if (isStuck) return;
  const onward = request(url + asked.url.slice(PREFIX.length), { headers: asked.headers }, (it) =>
    it.pipe(answer.writeHead(it.statusCode, it.headers)),
  );
  onward.end();
});
await once(proxy.listen(0, "127.0.0.1"), "listening");

await withPage(
  `https://127.0.0.1:${proxy.address().port}${PREFIX}`,
  async (page) => {
    await page.getByLabel("Token").fill(token);
    await page.keyboard.press("Enter");
    await card(page, "Timeline").waitFor();
    const about = page.locator(".about");
    const refreshed = async () => about.filter({ hasNotText: await about.innerText() }).waitFor();
    assert.match(await about.innerText(), /UTC/);

    await page.setViewportSize({ width: 500, height: 900 });
    await openTab(page, "Workloads");
    await page.getByLabel("From", { exact: true }).fill("2001-02-03T04:05:06");
    const rows = page.getByRole("group", { name: "Workloads" });
    await rows.evaluate((it) => (it.scrollLeft = 40));
    const search = page.getByRole("searchbox");
    await search.fill("/ /");
    await page.keyboard.press("ArrowLeft");
    await page.setViewportSize({ width: 1280, height: 900 });
    const scrolled = await rows.evaluate((it) => it.scrollLeft);
    await refreshed();
    assert.equal(
      await page.getByLabel("From", { exact: true }).inputValue(),
      "2001-02-03T04:05:06",
    );
    assert.deepEqual(await search.evaluate((it) => [it.matches(":focus"), it.selectionStart]), [
      true,
      2,
    ]);
    assert.equal(await rows.evaluate((it) => it.scrollLeft), scrolled);

    // A click that takes longer than a refresh still counts.
    await page
      .getByRole("navigation", { name: "Screens" })
      .getByRole("link", { name: "Flamegraph" })
      .hover();
    await page.mouse.down();
    await refreshed();
    await page.mouse.up();
    await card(page, "Flamegraph")
      .locator("canvas[width]")
      .hover({ position: { x: 5, y: 5 } });
    await refreshed();
    assert(await page.locator(".tooltip").isVisible());

    assert(parseInt(await page.locator(".age").innerText()) <= 4);
    await page.getByText("History goes back").dblclick({ position: { x: 10, y: 5 } });
    isStuck = true;
    await page.getByRole("button", { name: "Not updating" }).waitFor();
    isStuck = false;
    await page.getByRole("button", { name: "● Live" }).waitFor();
  },
  { expected: /status of 40[14]/, ignoreHTTPSErrors: true },
);
proxy.close().closeAllConnections();
