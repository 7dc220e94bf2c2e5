// Helpers that build elements and update a page in place. Strings always become text nodes and never markup, so text from the
// chain cannot inject HTML.
const SVG_TAGS = new Set(['svg', 'g', 'rect', 'line', 'circle', 'text', 'title']);

/** Flattens nested lists and drops empty values, so that a view can write `condition && element`. */
const flatten = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** Creates an element, as in `h('a', { href }, 'Label')`. An attribute that is null, undefined or false is left out. */
export function h(tag, attributes = {}, ...children) {
  const element = SVG_TAGS.has(tag) ? document.createElementNS('http://www.w3.org/2000/svg', tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined && value !== null && value !== false) element.setAttribute(name, value);
  }
  element.append(...flatten(children));
  return element;
}

const keyOf = (node) => node.getAttribute?.('key') ?? null;
const isSameNode = (old, fresh) => old.nodeName === fresh.nodeName && keyOf(old) === keyOf(fresh);

/**
 * Changes the children of `parent` to match `children`. Existing nodes are patched and never moved or recreated, so that the
 * reader keeps their focus, selection and scroll position. Give an element a `key` attribute if its siblings can come and go:
 * it is then matched by that key and not by its position.
 */
export function update(parent, children) {
  const wanted = flatten([children]).map((child) => (child instanceof Node ? child : new Text(child)));
  const keys = new Set(wanted.map(keyOf));
  for (const old of [...parent.childNodes]) if (keyOf(old) !== null && !keys.has(keyOf(old))) old.remove();

  let next = parent.firstChild;
  for (const fresh of wanted) {
    let old = next;
    while (keyOf(fresh) !== null && old && !isSameNode(old, fresh)) old = old.nextSibling;
    if (!old || !isSameNode(old, fresh)) {
      parent.insertBefore(fresh, next);
      continue;
    }
    while (next !== old) next = removeAndGetNext(next);
    patch(old, fresh);
    next = old.nextSibling;
  }
  while (next) next = removeAndGetNext(next);
}

function removeAndGetNext(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

/**
 * Replaces only the characters that differ. For example, a selection of "Blocked" survives when "Blocked for 5 seconds"
 * becomes "Blocked for 8 seconds".
 */
function patchText(node, text) {
  const shorter = Math.min(node.length, text.length);
  let [head, tail] = [0, 0];
  while (head < shorter && node.data[head] === text[head]) head++;
  while (head + tail < shorter && node.data.at(-1 - tail) === text.at(-1 - tail)) tail++;
  node.replaceData(head, node.length - head - tail, text.slice(head, text.length - tail));
}

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old instanceof Text) return patchText(old, fresh.data);
  // Views never set these two attributes, so leave them alone. The browser sets `open` when the reader opens a `details`, and
  // a click on a copy button sets `data-copied`.
  const isSetByViews = (name) => name !== 'open' && name !== 'data-copied';
  for (const name of old.getAttributeNames().filter(isSetByViews)) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  update(old, [...fresh.childNodes]);
}

export const card = (title, ...children) => h('section', { key: title, class: 'card' }, h('h2', {}, title), children);

/** A card that shows only its heading until the reader opens it. */
export const foldedCard = (key, heading, ...children) => h('details', { key, class: 'card' }, h('summary', {}, heading), children);

/** A small coloured label. `tone` is one of the colour classes in style.css, such as 'good' or 'bad'. */
export const pill = ([word, tone]) => h('span', { class: `pill ${tone}` }, word);

/** A list of `[label, value]` pairs. A pair without a value is left out. */
export const detailList = (pairs) =>
  h('dl', {}, pairs.filter(([, value]) => value).map(([label, value]) => h('div', { key: label }, h('dt', {}, label), h('dd', {}, value))));

/**
 * A table whose rows are given as `[key, ...cells]`. Each cell carries its column's name in `data-label`, because a narrow
 * screen shows that name in place of the header row.
 */
export const table = (columns, rows, highlightedKeys = []) =>
  h('table', { key: 'table' },
    h('thead', {}, h('tr', {}, columns.map((name) => h('th', { scope: 'col' }, name)))),
    h('tbody', {}, rows.map(([key, ...cells]) =>
      h('tr', { key, 'aria-current': highlightedKeys.includes(key) && 'true' },
        cells.map((cell, index) => h('td', { 'data-label': columns[index] }, h('div', {}, cell)))))));

/** This page's URL with some query parameters changed. An empty value removes its parameter. */
export function withParameters(changes) {
  const parameters = new URLSearchParams(location.search);
  for (const [name, value] of Object.entries(changes)) value ? parameters.set(name, value) : parameters.delete(name);
  return location.pathname + (parameters.size ? `?${parameters}` : '');
}

/** A dropdown whose value is kept in the URL parameter `name`. `options` is a list of `[value, label]` pairs. */
export function dropdown(name, label, options) {
  const chosen = new URLSearchParams(location.search).get(name) ?? '';
  const option = ([value, text]) => h('option', { value, selected: value === chosen && '' }, text);
  return h('label', { key: name }, label, h('select', { name, 'data-value': chosen }, options.map(option)));
}

/** Reads an offset from the URL, and clamps it to the range that the API accepts. */
export const offsetIn = (parameters, name) => Math.min(2 ** 30, Math.max(0, parseInt(parameters.get(name)) || 0));

/** A disabled link can still hold the focus, so that a keyboard user who reaches the last page keeps their place. */
const pagerLink = ([label, href]) =>
  h('a', { key: label, class: 'button', href, tabindex: href ? 0 : -1, 'aria-disabled': !href && 'true' }, label);

/**
 * Links to other pages of a list. Each link is `[label, url]`, and is disabled if it has no URL. `position` says whether the
 * pager is 'above' or 'below' the rows.
 */
export const pager = (text, links, position = 'below') =>
  h('nav', { key: position, class: `pager ${position}`, 'aria-label': `More rows, ${position}` }, h('span', { class: 'faint' }, text), links.map(pagerLink));
