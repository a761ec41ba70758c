// Builds elements. Text only ever enters the page as text nodes, so no name can become markup.

/** @typedef {Node | string | null | undefined | false} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined>} Attributes */

/**
 * @param {Element} element
 * @param {Attributes} attributes
 */
function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    const isOff =
      value === null || value === undefined || (value === false && !name.startsWith("aria-"));
    if (!isOff) element.setAttribute(name, String(value));
  }
}

/**
 * Replaces an element's children, leaving out those that are empty.
 * @param {Element} element
 * @param {(Child | Child[])[]} children
 */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat().flatMap((child) => (child ? [child] : [])));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  setAttributes(element, attributes);
  fill(element, ...children);
  return element;
}

/**
 * @param {string} tag
 * @param {Attributes} attributes
 */
export function svg(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  setAttributes(element, attributes);
  return element;
}

/**
 * @param {string} label
 * @param {() => void} action
 * @param {Attributes} attributes
 */
export function button(label, action, attributes = {}) {
  const element = h("button", { type: "button", "data-key": label, ...attributes }, label);
  element.addEventListener("click", action);
  return element;
}

/**
 * A labelled drop-down list.
 * @param {string} label
 * @param {[value: string, text: string][]} options
 * @param {string} chosen
 * @param {(value: string) => void} choose
 */
export function picker(label, options, chosen, choose) {
  const all = options.some(([value]) => value === chosen)
    ? options
    : [...options, [chosen, chosen]];
  const items = all.map(([value, text]) =>
    h("option", { value, selected: value === chosen }, text),
  );
  const select = h("select", { "data-key": label, "aria-label": label }, items);
  select.addEventListener("change", () => choose(select.value));
  return h("label", { class: "field" }, h("span", {}, label), select);
}

/**
 * A titled box.
 * @param {string} title
 * @param {Child} hint
 * @param {(Child | Child[])[]} children
 */
export function card(title, hint, ...children) {
  const heading = h(
    "div",
    { class: "heading" },
    h("h2", {}, title),
    hint && h("p", { class: "hint" }, hint),
  );
  return h("section", { class: "card", "aria-label": title }, heading, ...children);
}

/** @param {Child[]} children */
export function empty(...children) {
  return h("p", { class: "empty" }, children);
}

/**
 * Stands where a number is unknown, and says why when pointed at.
 * @param {string} why
 */
export function unknown(why) {
  return h("span", { class: "unknown", title: `Not measured: ${why}` }, "n/a");
}

/**
 * @param {string} kind A resource or a kind of frame.
 */
export function swatch(kind) {
  return h("span", { class: "swatch", "data-kind": kind });
}
