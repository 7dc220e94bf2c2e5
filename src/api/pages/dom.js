// Builds elements, and brings a page up to date in place. Strings only ever become text nodes.
const SVG_TAGS = new Set(['svg', 'g', 'rect', 'line', 'circle', 'text', 'title']);

const nodes = (children) => children.flat(Infinity).filter((child) => child || child === 0);

export function h(tag, attributes = {}, ...children) {
  const element = SVG_TAGS.has(tag) ? document.createElementNS('http://www.w3.org/2000/svg', tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined && value !== null && value !== false) element.setAttribute(name, value);
  }
  element.append(...nodes(children));
  return element;
}

const keyOf = (node) => node.getAttribute?.('key') ?? null;
const isSame = (old, fresh) => old.nodeName === fresh.nodeName && keyOf(old) === keyOf(fresh);

/** Nodes that stay are never moved or made anew, so focus, selection and scroll position stay too. */
export function update(parent, children) {
  const wanted = nodes([children]).map((child) => (child instanceof Node ? child : new Text(child)));
  const keys = new Set(wanted.map(keyOf));
  for (const old of [...parent.childNodes]) if (keyOf(old) !== null && !keys.has(keyOf(old))) old.remove();

  let next = parent.firstChild;
  for (const fresh of wanted) {
    let old = next;
    while (keyOf(fresh) !== null && old && !isSame(old, fresh)) old = old.nextSibling;
    if (!old || !isSame(old, fresh)) {
      parent.insertBefore(fresh, next);
      continue;
    }
    while (next !== old) next = removed(next);
    patch(old, fresh);
    next = old.nextSibling;
  }
  while (next) next = removed(next);
}

function removed(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

/** Replaces only what differs, so that a selection outlives a number that counts beside it. */
function reword(node, text) {
  const shorter = Math.min(node.length, text.length);
  let [head, tail] = [0, 0];
  while (head < shorter && node.data[head] === text[head]) head++;
  while (head + tail < shorter && node.data.at(-1 - tail) === text.at(-1 - tail)) tail++;
  node.replaceData(head, node.length - head - tail, text.slice(head, text.length - tail));
}

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old instanceof Text) return reword(old, fresh.data);
  // The reader opens a `details`, and copying marks a button.
  const isOurs = (name) => name !== 'open' && name !== 'data-copied';
  for (const name of old.getAttributeNames().filter(isOurs)) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  update(old, [...fresh.childNodes]);
}

export const card = (title, ...children) => h('section', { key: title, class: 'card' }, h('h2', {}, title), children);

/** A card that the reader opens. */
export const foldedCard = (key, heading, ...children) => h('details', { key, class: 'card' }, h('summary', {}, heading), children);

export const pill = ([word, tone]) => h('span', { class: `pill ${tone}` }, word);

/** Pairs of a label and a value. One without a value is left out. */
export const facts = (pairs) =>
  h('dl', {}, pairs.filter(([, value]) => value).map(([label, value]) => h('div', { key: label }, h('dt', {}, label), h('dd', {}, value))));

/** Each row is its key and its cells. Rows whose keys are in `marked` stand out. On a narrow screen a cell shows its column's name. */
export const table = (columns, rows, marked = []) =>
  h('table', { key: 'table' },
    h('thead', {}, h('tr', {}, columns.map((name) => h('th', { scope: 'col' }, name)))),
    h('tbody', {}, rows.map(([key, ...cells]) =>
      h('tr', { key, 'aria-current': marked.includes(key) && 'true' },
        cells.map((cell, index) => h('td', { 'data-label': columns[index] }, h('div', {}, cell)))))));

/** This page's address with some parameters changed. */
export function withParameters(changes) {
  const parameters = new URLSearchParams(location.search);
  for (const [name, value] of Object.entries(changes)) value ? parameters.set(name, value) : parameters.delete(name);
  return location.pathname + (parameters.size ? `?${parameters}` : '');
}

/** A choice that is kept in the address. `options` maps each value to its label. */
export function choice(name, label, options) {
  const chosen = new URLSearchParams(location.search).get(name) ?? '';
  const option = ([value, text]) => h('option', { value, selected: value === chosen && '' }, text);
  return h('label', { key: name }, label, h('select', { name, 'data-value': chosen }, options.map(option)));
}

/** An offset in the address, made one that the API takes. */
export const offsetIn = (parameters, name) => Math.min(2 ** 30, Math.max(0, parseInt(parameters.get(name)) || 0));

/** A link that leads nowhere stays focusable. Otherwise, paging to the end would lose the keyboard's place. */
const pagerLink = ([label, href]) =>
  h('a', { key: label, class: 'button', href, tabindex: href ? 0 : -1, 'aria-disabled': !href && 'true' }, label);

/** Each link is a label and, unless it leads nowhere, an address. `place` is 'above' or 'below' its rows. */
export const pager = (text, links, place = 'below') =>
  h('nav', { key: place, class: `pager ${place}`, 'aria-label': `More rows, ${place}` }, h('span', { class: 'faint' }, text), links.map(pagerLink));
