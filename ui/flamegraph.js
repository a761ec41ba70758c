// One flamegraph, with its breadcrumbs, tooltip, and mouse and keyboard handling.

import { button, empty, fill, h, swatch } from "./dom.js";
import { amount, percent, signed } from "./format.js";
import { ROW_HEIGHT, paint } from "./paint.js";
import { match } from "./paths.js";
import { follow, get, go, shown, widget } from "./state.js";
import { isCode, sourcePosition } from "./symbols.js";
import { layOut } from "./tree.js";

/** @typedef {import("./tree.js").CallNode} CallNode */

/** A canvas cannot be of any height. Zooming in shows the rows beyond. */
const MAX_ROWS = 128;
const MAX_CRUMBS = 7;

/** @type {Record<string, string>} */
const KINDS = {
  user: "user code",
  kernel: "kernel",
  jit: "JIT-compiled",
  interpreted: "interpreted (approximate)",
  marker: "not code",
  workload: "workload",
  process: "process",
};

/**
 * @typedef {object} Options
 * @property {string} view
 * @property {string} [table]
 * @property {"zoom" | "zoom2" | "zoom3"} zoomKey
 * @property {(key: string) => void} inspect Shows a function's callers and callees.
 * @property {boolean} [isDiff]
 * @property {boolean} [isUpward] Each box is the caller of the one above.
 * @property {number} [all] The whole, where the graph shows only the stacks through one function.
 */

/**
 * @param {CallNode} root
 * @param {Options} options
 */
export function flamegraph(root, options) {
  if (!(root.weight > 0)) return empty("No stacks here.");
  return widget(
    options.zoomKey,
    () => new Flamegraph(root, options),
    (graph) => graph.show(root, options),
  );
}

class Flamegraph {
  /** @type {import("./tree.js").Box[][]} */
  #rows = [];
  /** @type {CallNode | undefined} */
  #pointed;
  /** @type {{search: string, matches?: boolean[], share?: number}} */
  #found = { search: "" };
  #crumbs = h("div", { class: "crumbs" });
  #status = h("span", { class: "matched", role: "status" });
  #legend = h("div", { class: "legend" });
  #cursor = h("div", { class: "cursor", hidden: true });
  #tooltip = h("div", { class: "tooltip", role: "tooltip", "aria-live": "polite", hidden: true });
  /** Where the pointer last was. @type {MouseEvent | undefined} */
  #pointer;
  #root;
  #top;
  #options;
  #canvas;

  /**
   * @param {CallNode} root
   * @param {Options} options
   */
  constructor(root, options) {
    this.#root = this.#top = root;
    this.#options = options;
    const label =
      "Flamegraph. Arrow keys move, Enter zooms in, Backspace zooms out, C shows callers and callees.";
    const canvas = h("canvas", {
      tabindex: 0,
      role: "application",
      "aria-label": label,
      "data-key": options.zoomKey,
    });
    this.#canvas = canvas;
    const bar = h("div", { class: "flame-bar" }, this.#crumbs, this.#status);
    const stage = h("div", { class: "scroll" }, h("div", { class: "stage" }, canvas, this.#cursor));
    this.element = h("div", { class: "flamegraph" }, bar, stage, this.#legend, this.#tooltip);

    canvas.addEventListener("pointermove", (event) =>
      this.#point(this.#nodeAt((this.#pointer = event)), event.clientX),
    );
    canvas.addEventListener("pointerleave", () => this.#point((this.#pointer = undefined)));
    canvas.addEventListener("blur", () => this.#point(undefined));
    canvas.addEventListener("click", (event) => {
      const node = this.#nodeAt(event);
      this.#zoom(node === this.#top ? node.parent : node);
    });
    canvas.addEventListener("keydown", (event) => this.#press(event));
    new ResizeObserver(
      () => canvas.clientWidth !== this.#rows[0]?.[0].width && this.#draw(),
    ).observe(canvas);
  }

  /**
   * @param {CallNode} root
   * @param {Options} options
   */
  show(root, options) {
    [this.#root, this.#options, this.#found] = [root, options, { search: "" }];
    follow(() => this.#refine());
  }

  #refine() {
    const search = get("search");
    if (search !== this.#found.search)
      this.#found = search ? { search, ...match(this.#root.paths, search) } : { search };
    const { share } = this.#found;
    fill(
      this.#status,
      share !== undefined && (share ? `${percent(share)} matched` : "Nothing matched"),
    );

    const top = (this.#top = this.#root.find(get(this.#options.zoomKey)));
    shown.set(this.#options.zoomKey, top.address);
    const { lineage } = top;
    const crumbs = lineage.flatMap((node, depth) => {
      const isHidden = depth > 0 && depth <= lineage.length - MAX_CRUMBS;
      if (isHidden) return depth === 1 ? [h("span", {}, "…")] : [];
      const zoom = () => {
        this.#zoom(node);
        this.#canvas.focus({ preventScroll: true });
      };
      return [
        button(node.func.name, zoom, {
          title: node.func.name,
          "aria-current": node === top,
          "data-key": depth,
        }),
      ];
    });
    const { isDiff, view, table, inspect } = this.#options;
    const size = !isDiff && h("span", { class: "hint" }, amount(view, top.after, table));
    fill(
      this.#crumbs,
      crumbs,
      size,
      isCode(top.func) &&
        button("Callers and callees", () => inspect(top.func.key), { class: "small" }),
    );
    // For the tests that hold the screen against its exports.
    Object.assign(this.element.dataset, { before: top.before, after: top.after });
    const byKeyboard = !this.#pointer && this.#pointed?.address;
    this.#draw();
    const again = this.#pointer
      ? this.#nodeAt(this.#pointer)
      : byKeyboard
        ? this.#root.find(byKeyboard)
        : undefined;
    this.#point(
      again && again.depth >= top.depth ? again : undefined,
      this.#pointer?.clientX ?? null,
    );
  }

  #draw() {
    if (!this.#canvas.clientWidth) return;
    const { isDiff = false } = this.#options;
    this.#rows = layOut(this.#top, this.#canvas.clientWidth, MAX_ROWS);
    paint(this.#canvas, this.#rows, { isDiff, matches: this.#found.matches });
    const kinds = new Set(this.#rows.flatMap((row) => row.map((box) => box.node.func.kind)));
    const entries = isDiff
      ? Object.entries({ grew: "new", workload: "unchanged", shrank: "gone; in between, a blend" })
      : Object.entries({ ...KINDS, process: "workload or process" }).filter(
          ([kind]) => kinds.has(kind) && kind !== "workload",
        );
    if (this.#found.matches) entries.push(["match", "matches; the rest is faded"]);
    const isCut =
      this.#rows.length === MAX_ROWS && h("span", {}, "Deeper frames show when you zoom in.");
    fill(
      this.#legend,
      entries.map(([kind, text]) => h("span", {}, swatch(kind), text)),
      isCut,
    );
  }

  /** @param {CallNode | null | undefined} node */
  #zoom(node) {
    if (!node) return;
    go({ [this.#options.zoomKey]: node.address });
    if (this.element.getBoundingClientRect().top < 0) this.element.scrollIntoView();
  }

  /** @param {MouseEvent} event */
  #nodeAt({ clientX, clientY }) {
    const corner = this.#canvas.getBoundingClientRect();
    const [offsetX, offsetY] = [clientX - corner.left, clientY - corner.top];
    const row = this.#rows[Math.floor(offsetY / ROW_HEIGHT)];
    return row?.find(({ left, width }) => offsetX >= left && offsetX < left + width)?.node;
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const top = this.#top;
    const node = this.#pointed ?? top;
    const row = this.#rows[node.depth - top.depth]?.map((box) => box.node) ?? [];
    const below = this.#rows[node.depth - top.depth + 1]?.find(
      (box) => box.node.parent === node,
    )?.node;
    /** @type {Record<string, (() => unknown) | undefined>} */
    const actions = {
      ArrowDown: () => this.#point(below ?? node),
      ArrowUp: () => this.#point(node === top ? node : (node.parent ?? node)),
      ArrowLeft: () => this.#point(row[row.indexOf(node) - 1] ?? node),
      ArrowRight: () => this.#point(row[row.indexOf(node) + 1] ?? node),
      Enter: () => this.#zoom(node),
      Backspace: () => this.#zoom(top.parent),
      Escape: () => this.#zoom(this.#root),
      c: () => isCode(node.func) && this.#options.inspect(node.func.key),
    };
    // With nothing to zoom out of, Escape is the page's.
    const action = event.key === "Escape" && top === this.#root ? undefined : actions[event.key];
    if (action) this.#pointer = undefined;
    if (action) event.preventDefault();
    action?.();
  }

  /**
   * @param {CallNode | undefined} node
   * @param {number | null} [pointerX] Absent when a key has just been pressed.
   */
  #point(node, pointerX) {
    const row = node ? node.depth - this.#top.depth : -1;
    const box = this.#rows[row]?.find((box) => box.node === node);
    this.#cursor.hidden = this.#tooltip.hidden = !box;
    if (node && node !== this.#pointed) fill(this.#tooltip, this.#describe(node));
    this.#pointed = node;
    if (!box) return;
    const size = { width: `${Math.max(box.width - 1, 2)}px`, height: `${ROW_HEIGHT - 1}px` };
    Object.assign(this.#cursor.style, {
      left: `${box.left}px`,
      top: `${row * ROW_HEIGHT}px`,
      ...size,
    });
    if (pointerX === undefined) this.#cursor.scrollIntoView({ block: "nearest" });
    const { left, top, bottom } = this.#cursor.getBoundingClientRect();
    const { offsetWidth, offsetHeight } = this.#tooltip;
    this.#tooltip.style.left = `${Math.max(8, Math.min(pointerX ?? left, innerWidth - offsetWidth - 24))}px`;
    this.#tooltip.style.top = `${bottom + offsetHeight + 16 > innerHeight ? top - offsetHeight - 8 : bottom + 8}px`;
  }

  /** @param {CallNode} node */
  #describe(node) {
    const { view, table, isDiff, isUpward, all = this.#root.after } = this.#options;
    const size = (/** @type {number} */ value) => amount(view, value, table);
    const { func, site, before, after } = node;
    const own = node.children.reduce((rest, child) => rest - child.after, after);
    const figures = isDiff
      ? `${size(before)} → ${size(after)} (${signed(after - before, size)})`
      : `${size(after)}, ${percent(after / all)} of all${isCode(func) && !isUpward ? `; ${size(own)} in itself` : ""}`;
    const where = site && [
      KINDS[func.kind],
      site.inlined && "inlined",
      site.module,
      sourcePosition(site),
    ];
    return [
      h("code", {}, func.name),
      h("div", {}, figures),
      h("div", { class: "hint" }, where?.filter(Boolean).join(" · ")),
    ];
  }
}
