// Builds elements. Text only ever enters the page as text nodes, so no name can become markup.

/** @typedef {Node | string | null | undefined | false} Child */
/** @typedef {(event: any) => void} Handler */
/**
 * A function listens to the event of its name.
 * @typedef {Record<string, string | number | boolean | Handler | null | undefined>} Attributes
 */

/** @type {WeakMap<Element, Map<string, Handler>>} */
const handlers = new WeakMap();
/** What each stand-in is for. @type {WeakMap<Node, Element>} */
const widgets = new WeakMap();

/**
 * @param {Element} element
 * @param {string} type
 * @param {Handler} handler It replaces any earlier one.
 */
function listen(element, type, handler) {
  const known = handlers.get(element) ?? new Map();
  if (!known.has(type)) element.addEventListener(type, (event) => known.get(type)(event));
  handlers.set(element, known.set(type, handler));
}

/**
 * @param {Element} element
 * @param {Attributes} attributes
 */
function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    const isOff =
      value === null || value === undefined || (value === false && !name.startsWith("aria-"));
    if (typeof value === "function") listen(element, name, value);
    else if (!isOff) element.setAttribute(name, String(value));
  }
}

/** @param {(Child | Child[])[]} children */
function nodesOf(children) {
  return children
    .flat()
    .flatMap((child) => (child ? [typeof child === "string" ? new Text(child) : child] : []));
}

/**
 * Stands for an element that looks after itself, so that building a screen never moves it.
 * @param {Element} element
 */
export function standIn(element) {
  const node = document.createElement("slot");
  widgets.set(node, element);
  return node;
}

/** Nodes that agree in this are the same thing before and after. @param {Node} node */
function identity(node) {
  const key = node instanceof Element && (node.getAttribute("data-key") ?? node.classList[0]);
  return `${node.nodeName} ${key}`;
}

/**
 * Gives an element these children, changing only what differs. So the focus, typed text, a selection,
 * scrolling and a click that is under way all outlast it.
 * @param {Element} element
 * @param {(Child | Child[])[]} children
 */
export function fill(element, ...children) {
  /** @type {ChildNode | null} */
  let next = element.firstChild;
  /** @param {Node | null} end */
  const removeUpTo = (end) => {
    while (next && next !== end) {
      const gone = next;
      next = next.nextSibling;
      gone.remove();
    }
  };
  for (const wanted of nodesOf(children)) {
    const widget = widgets.get(wanted);
    /** @param {Node} node */
    const isSame = (node) =>
      widget ? node === widget : !isWidget(node) && identity(node) === identity(wanted);
    let same = next;
    while (same && !isSame(same)) same = same.nextSibling;
    if (same) {
      removeUpTo(same);
      next = same.nextSibling;
      if (!widget) update(same, wanted);
    } else {
      if (!widget && wanted instanceof Element)
        wanted.querySelectorAll("slot").forEach((it) => it.replaceWith(widgets.get(it) ?? ""));
      element.insertBefore(widget ?? wanted, next);
    }
  }
  removeUpTo(null);
}

/** @param {Node} node */
function isWidget(node) {
  return node instanceof Element && node.hasAttribute("data-widget");
}

/**
 * @param {Node} node
 * @param {Node} wanted
 */
function update(node, wanted) {
  if (!(node instanceof Element && wanted instanceof Element)) {
    if (node.nodeValue !== wanted.nodeValue) node.nodeValue = wanted.nodeValue;
    return;
  }
  const isInUse = node === document.activeElement;
  // The user decides the first two. The page's policy allows a style only as a property.
  const isOurs = (/** @type {string} */ name) =>
    !["open", isInUse && "value", "style"].includes(name);
  for (const name of node.getAttributeNames().filter(isOurs))
    if (!wanted.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of wanted.attributes)
    if (isOurs(name) && node.getAttribute(name) !== value) node.setAttribute(name, value);
  if (
    node instanceof HTMLElement &&
    wanted instanceof HTMLElement &&
    node.style.cssText !== wanted.style.cssText
  )
    node.style.cssText = wanted.style.cssText;
  handlers.get(wanted)?.forEach((handler, type) => listen(node, type, handler));
  const chosen = wanted instanceof HTMLSelectElement && wanted.value;
  // Such a one is filled by its own handler.
  if (!node.hasAttribute("data-own")) fill(node, [...wanted.childNodes]);
  if (node instanceof HTMLSelectElement && chosen !== false && node.value !== chosen)
    node.value = chosen;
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
  element.append(...nodesOf(children));
  return element;
}

/**
 * @param {string} label
 * @param {() => void} action
 * @param {Attributes} attributes
 */
export function button(label, action, attributes = {}) {
  return h(
    "button",
    { type: "button", "data-key": label, click: () => action(), ...attributes },
    label,
  );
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
  const select = h(
    "select",
    { "aria-label": label, change: (event) => choose(event.target.value) },
    items,
  );
  return h("label", { class: "field", "data-key": label }, h("span", {}, label), select);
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
  return h(
    "section",
    { class: "card", "aria-label": title, "data-key": title },
    heading,
    ...children,
  );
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

/**
 * @template {HTMLElement} Styled
 * @param {Styled} element
 * @param {Record<string, string | number>} properties
 */
export function styled(element, properties) {
  for (const [name, value] of Object.entries(properties))
    element.style.setProperty(name, String(value));
  return element;
}

/**
 * A box that scrolls sideways, which the keyboard must be able to reach.
 * @param {string} label
 * @param {Child} content
 */
export function scroller(label, content) {
  return h("div", { class: "table", tabindex: 0, role: "group", "aria-label": label }, content);
}
