// A button that copies text, and says that it has.

import { button, fill, h } from "./dom.js";

const SAID_FOR_MS = 3000;

/**
 * @param {string} label
 * @param {() => string | Promise<string>} textNow
 */
export function copyButton(label, textNow) {
  /** @type {import("./dom.js").Handler} */
  const click = async (event) => {
    const status = event.currentTarget.nextElementSibling;
    let text = "";
    try {
      text = await textNow();
      await navigator.clipboard.writeText(text);
      fill(status, " Copied.");
      setTimeout(() => fill(status), SAID_FOR_MS);
    } catch (error) {
      // Browsers keep the clipboard from a page on plain HTTP.
      const box = h("textarea", { readonly: true, rows: 6, "aria-label": label }, text);
      fill(status, text ? [" Copy it from here:", box] : ` ${error}`);
    }
  };
  const status = h("span", { class: "hint", role: "status", "data-own": true });
  return h(
    "div",
    { class: "copy", "data-key": label },
    button(label, () => {}, { click }),
    status,
  );
}
