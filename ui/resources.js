// What each resource is, from the table in `agent/profile/resource.rs`, which comes with the data.

/**
 * @typedef {object} Resource
 * @property {string} name
 * @property {string} words What a thread does while it loses time here.
 * @property {string} culprit_view The view that best shows what a culprit did.
 * @property {[light: string, dark: string]} colours
 */

/** In the order in which they are listed. @type {Map<string, Resource>} */
export const RESOURCES = new Map();

/** @param {Resource[]} resources */
export function learnResources(resources) {
  const fresh = resources.filter(({ name }) => !RESOURCES.has(name));
  if (!fresh.length) return;
  const sheet = new CSSStyleSheet();
  for (const resource of fresh) {
    const { name, colours } = resource;
    RESOURCES.set(name, resource);
    sheet.insertRule(`[data-kind="${name}"] { --colour: light-dark(${colours.join()}); }`);
  }
  document.adoptedStyleSheets.push(sheet);
}

/** @param {string} resource */
export function inWords(resource) {
  return RESOURCES.get(resource)?.words ?? "";
}

/** @param {string} resource */
export function culpritView(resource) {
  return RESOURCES.get(resource)?.culprit_view ?? "cause";
}
