// The explorer's shell: the address decides the view, and every click that changes the view changes the address.
import { Refusal, rest } from './api.js';
import { h, update, withParameters } from './dom.js';
import { flashLoanView } from './flash-loan.js';
import { healthLine, outageLine, unknownHealthLine } from './health.js';
import { listView } from './list.js';
import { keepCurrent } from './live.js';
import { operatorView } from './operator.js';
import { orderView } from './order.js';
import { preflightView } from './preflight.js';

const VIEWS = { operator: operatorView, order: orderView, preflight: preflightView, 'flash-loan': flashLoanView };
const COPIED_MS = 1500;

const [main, health, search] = ['view', 'health', 'search'].map((id) => document.getElementById(id));
let updatedAt = null;
/** Counts the addresses that have been opened, so that a view can tell an arrival from a refresh. */
let visit = 0;
/** Runs once the view at a new address has been drawn. */
let onArrival = null;

async function view(name, path, chains) {
  try {
    return await (VIEWS[name] ?? listView)({ path, parameters: new URLSearchParams(location.search), chains, visit, refresh });
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    return { title: 'Not found', content: h('p', { key: 'refusal', class: 'card', role: 'alert' }, `Sorry, ${error.message}.`) };
  }
}

/** The chains' health comes from the database. The operator's page is most needed when that is down, so it goes on without. */
async function loadChains(name) {
  try {
    return { chains: await rest('chains') };
  } catch (chainsError) {
    if (name === 'operator') return { chains: [], chainsError };
    throw chainsError;
  }
}

const refresh = keepCurrent(async (isWanted) => {
  try {
    const [name, ...path] = location.pathname.split('/').slice(2);
    const { chains, chainsError } = await loadChains(name);
    const { title, content, redirect } = await view(name, path, chains);
    if (!isWanted()) return;
    if (redirect) {
      history.replaceState(history.state, '', redirect);
      return arrive(onArrival ?? showStart);
    }
    document.title = `${title} · cow-indexer`;
    update(health, chainsError ? unknownHealthLine(chainsError) : healthLine(chains));
    update(main, content);
    updatedAt = Date.now();
    if (onArrival) for (const select of main.querySelectorAll('select')) select.value = select.dataset.value;
    onArrival?.();
    onArrival = null;
    main.className = '';
  } catch (error) {
    if (!isWanted()) return;
    update(health, outageLine(error, !onArrival && updatedAt));
    // What is drawn belongs to another address.
    if (onArrival) update(main, []);
    main.className = 'stale';
  }
});

function arrive(then) {
  visit++;
  onArrival = then;
  main.className = 'loading';
  refresh();
}

function showSearchText() {
  const parameters = new URLSearchParams(location.search);
  search.elements.q.value = parameters.get('q') ?? parameters.get('owner') ?? '';
}

/** Shows the row that the address names, or else the top of the page. */
function showStart() {
  const marked = main.querySelector('tr[aria-current]');
  if (marked) marked.scrollIntoView({ block: 'center' });
  else scrollTo(0, 0);
  (marked?.querySelector('button') ?? main).focus({ preventScroll: true });
}

/** After a pager's link, shows the first row of that pager's card, and leaves the keyboard on a link that is in sight. */
function showFirstRow(link) {
  const [card, label] = [link.closest('.card'), link.getAttribute('key')];
  return () => {
    card.scrollIntoView();
    (card.querySelector(`.pager.above [key="${label}"]`) ?? main).focus({ preventScroll: true });
  };
}

const rememberPlace = (changes) => history.replaceState({ ...history.state, scrollY, ...changes }, '');

function restorePlace() {
  if (!history.state) return main.querySelector('tr[aria-current]') ? showStart() : scrollTo(0, 0);
  scrollTo(0, history.state.scrollY);
  [...main.querySelectorAll('a')].find((link) => link.getAttribute('href') === history.state.followedLink)?.focus({ preventScroll: true });
}

function go(address, then) {
  rememberPlace({ followedLink: address });
  history.pushState(null, '', address);
  arrive(then);
}

async function copy(button) {
  if (navigator.clipboard) await navigator.clipboard.writeText(button.dataset.copy);
  // Without HTTPS there is only the older way.
  else {
    const fill = (event) => (event.clipboardData.setData('text/plain', button.dataset.copy), event.preventDefault());
    document.addEventListener('copy', fill, { once: true });
    document.execCommand('copy');
  }
  button.dataset.copied = '';
  setTimeout(() => delete button.dataset.copied, COPIED_MS);
}

document.addEventListener('click', (event) => {
  const [link, button] = [event.target.closest('a[href^="/dashboard"]'), event.target.closest('[data-copy]')];
  if (button) copy(button);
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (link.closest('.pager')) return go(link.getAttribute('href'), showFirstRow(link));
  go(link.getAttribute('href'), showStart);
  showSearchText();
});
main.addEventListener('change', ({ target }) => target.form || go(withParameters({ [target.name]: target.value, offset: null, loans: null }), () => {}));
search.addEventListener('submit', (event) => {
  event.preventDefault();
  const q = search.elements.q.value.trim();
  go(q ? `/dashboard?${new URLSearchParams({ q })}` : '/dashboard', showStart);
});
// The browser would restore the position before there is anything to scroll.
history.scrollRestoration = 'manual';
addEventListener('scrollend', () => onArrival || rememberPlace());
addEventListener('beforeunload', () => rememberPlace());

function reopen() {
  showSearchText();
  arrive(restorePlace);
}
addEventListener('popstate', reopen);
reopen();
