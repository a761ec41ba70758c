// A table that sorts by the `sort` key of the URL, and shows long lists a page at a time.

import { button, empty, fill, h, scroller } from "./dom.js";
import { count } from "./format.js";
import { follow, get, go, widget } from "./state.js";

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => import("./dom.js").Child} cell
 * @property {(row: Row) => number | string | null} [order] Without it, the column does not sort.
 * @property {boolean} [isText]
 * @property {string} [hint]
 */

/**
 * @template Row
 * @param {Column<Row>[]} columns
 * @param {() => Row[]} rowsNow In their natural order. Asked again when the search changes.
 * @param {{name: string, page: number, none: string, isSearched?: boolean}} options
 */
export function table(columns, rowsNow, { name, page, none, isSearched }) {
  /** @type {string | undefined} */
  let drawnFor;

  /** @param {HTMLElement} element */
  const draw = (element) => {
    const asked = new URLSearchParams(get("more"));
    const limit = Number(asked.get(name)) || page;
    const isReversed = get("sort").startsWith("-");
    const sorter = columns.find(
      (column) => column.order && column.title === get("sort").replace(/^-/, ""),
    );
    const rows = sorter ? sorted(rowsNow(), sorter, isReversed) : rowsNow();
    if (!rows.length) return fill(element, empty(none));
    const headings = columns.map((column) => {
      const { title, order, isText = false, hint } = column;
      const sort = () => go({ sort: column === sorter && !isReversed ? `-${title}` : title });
      const direction = column === sorter && (isText !== isReversed ? "ascending" : "descending");
      const attributes = {
        scope: "col",
        class: isText && "text",
        title: hint,
        "aria-sort": direction || null,
      };
      return h("th", attributes, order ? button(title, sort) : title);
    });
    const cells = (/** @type {Row} */ row) =>
      columns.map((it) => h("td", { class: it.isText && "text" }, it.cell(row)));
    const body = rows.slice(0, limit).map((row) => h("tr", {}, cells(row)));
    const more = () => {
      asked.set(name, String(4 * limit));
      go({ more: String(asked) }, { replace: true });
    };
    fill(
      element,
      get("search") &&
        isSearched &&
        h("p", { class: "hint", role: "status" }, `${count(rows.length)} found`),
      scroller(name, h("table", {}, h("thead", {}, h("tr", {}, headings)), h("tbody", {}, body))),
      rows.length > limit &&
        button(`Show more (${count(rows.length - limit)} left)`, more, {
          class: "small",
          "data-key": "more",
        }),
    );
  };

  const create = () => ({ element: h("div", { class: "rows" }) });
  return widget(name, create, ({ element }) =>
    follow(() => {
      const wanted = [get("sort"), get("search"), get("more")].join("\n");
      if (wanted !== drawnFor) draw(element);
      drawnFor = wanted;
    }),
  );
}

/**
 * Numbers go largest first and text from A to Z. What is unknown always goes last.
 * @template Row
 * @param {Row[]} rows
 * @param {Column<Row>} column
 * @param {boolean} isReversed
 */
function sorted(rows, { order, isText = false }, isReversed) {
  const keyed = rows.map((row) => ({ row, key: order?.(row) ?? null }));
  keyed.sort(({ key: a }, { key: b }) => {
    if (a === null || b === null) return Number(a === null) - Number(b === null);
    return (a < b ? 1 : a > b ? -1 : 0) * (isText !== isReversed ? -1 : 1);
  });
  return keyed.map(({ row }) => row);
}

/**
 * A figure over a bar of its size.
 * @param {string} text
 * @param {number} fraction
 * @param {string} kind Names the colour.
 */
export function bar(text, fraction, kind) {
  const element = h("span", { class: "bar", "data-kind": kind }, text);
  element.style.setProperty("--fraction", String(Math.min(fraction, 1)));
  return element;
}
