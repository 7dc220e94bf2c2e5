// The explorer's entry point. The URL decides which view is shown, and every click that changes the view changes the URL, so
// any view can be bookmarked.
// A view is a function that loads its data and returns `{ title, content }` or `{ redirect }`. It is called again every few
// seconds.
import { Refusal, rest } from './api.js';
import { h, update, withParameters } from './dom.js';
import { flashLoanView } from './flash-loan.js';
import { healthBanner, outageBanner, unknownHealthBanner } from './health.js';
import { listView } from './list.js';
import { keepCurrent } from './live.js';
import { operatorView } from './operator.js';
import { orderView } from './order.js';
import { preflightView } from './preflight.js';

const VIEWS = { operator: operatorView, order: orderView, preflight: preflightView, 'flash-loan': flashLoanView };
const COPIED_LABEL_MS = 1500;

const [main, health, search] = ['view', 'health', 'search'].map((id) => document.getElementById(id));
/** When the page was last drawn from fresh data, in milliseconds. */
let updatedAt = null;
/** A number that rises with each navigation. A view compares it to tell a new visit from a periodic refresh. */
let visit = 0;
/** A callback to run when the view for a new URL is first drawn, usually to scroll. It is null once it has run. */
let afterFirstDraw = null;

async function loadView(name, path, chains) {
  try {
    return await (VIEWS[name] ?? listView)({ path, parameters: new URLSearchParams(location.search), chains, visit, refresh });
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    return { title: 'Not found', content: h('p', { key: 'refusal', class: 'card', role: 'alert' }, `Sorry, ${error.message}.`) };
  }
}

/**
 * Loads the chains' health, which comes from the database. The operator's page is needed most when the database is down, so
 * that page is drawn even if this request fails.
 */
async function loadChains(name) {
  try {
    return { chains: await rest('chains') };
  } catch (chainsError) {
    if (name === 'operator') return { chains: [], chainsError };
    throw chainsError;
  }
}

const refresh = keepCurrent(async (isLatest) => {
  try {
    const [name, ...path] = location.pathname.split('/').slice(2);
    const { chains, chainsError } = await loadChains(name);
    const { title, content, redirect } = await loadView(name, path, chains);
    if (!isLatest()) return;
    if (redirect) {
      history.replaceState(history.state, '', redirect);
      return startVisit(afterFirstDraw ?? scrollToStart);
    }
    document.title = `${title} · cow-indexer`;
    update(health, chainsError ? unknownHealthBanner(chainsError) : healthBanner(chains));
    update(main, content);
    updatedAt = Date.now();
    if (afterFirstDraw) for (const select of main.querySelectorAll('select')) select.value = select.dataset.value;
    afterFirstDraw?.();
    afterFirstDraw = null;
    main.className = '';
  } catch (error) {
    if (!isLatest()) return;
    update(health, outageBanner(error, !afterFirstDraw && updatedAt));
    // The content on the screen belongs to the previous URL, so clear it.
    if (afterFirstDraw) update(main, []);
    main.className = 'stale';
  }
});

function startVisit(callback) {
  visit++;
  afterFirstDraw = callback;
  main.className = 'loading';
  refresh();
}

function showSearchText() {
  const parameters = new URLSearchParams(location.search);
  search.elements.q.value = parameters.get('q') ?? parameters.get('owner') ?? '';
}

/** Scrolls to the row that the URL names, or else to the top of the page. */
function scrollToStart() {
  const highlighted = main.querySelector('tr[aria-current]');
  if (highlighted) highlighted.scrollIntoView({ block: 'center' });
  else scrollTo(0, 0);
  (highlighted?.querySelector('button') ?? main).focus({ preventScroll: true });
}

/**
 * Returns the callback for a click on a pager's link. It scrolls to the top of that pager's card, and focuses the same link in
 * the upper pager, so that the focus stays in sight.
 */
function scrollToFirstRow(link) {
  const [card, label] = [link.closest('.card'), link.getAttribute('key')];
  return () => {
    card.scrollIntoView();
    (card.querySelector(`.pager.above [key="${label}"]`) ?? main).focus({ preventScroll: true });
  };
}

const saveScrollPosition = (changes) => history.replaceState({ ...history.state, scrollY, ...changes }, '');

function restoreScrollPosition() {
  if (!history.state) return main.querySelector('tr[aria-current]') ? scrollToStart() : scrollTo(0, 0);
  scrollTo(0, history.state.scrollY);
  [...main.querySelectorAll('a')].find((link) => link.getAttribute('href') === history.state.followedLink)?.focus({ preventScroll: true });
}

function navigate(url, callback) {
  saveScrollPosition({ followedLink: url });
  history.pushState(null, '', url);
  startVisit(callback);
}

async function copy(button) {
  if (navigator.clipboard) await navigator.clipboard.writeText(button.dataset.copy);
  // Browsers offer `navigator.clipboard` only over HTTPS or on localhost. Elsewhere, use the older copy command.
  else {
    const fill = (event) => (event.clipboardData.setData('text/plain', button.dataset.copy), event.preventDefault());
    document.addEventListener('copy', fill, { once: true });
    document.execCommand('copy');
  }
  button.dataset.copied = '';
  setTimeout(() => delete button.dataset.copied, COPIED_LABEL_MS);
}

document.addEventListener('click', (event) => {
  const [link, button] = [event.target.closest('a[href^="/dashboard"]'), event.target.closest('[data-copy]')];
  if (button) copy(button);
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (link.closest('.pager')) return navigate(link.getAttribute('href'), scrollToFirstRow(link));
  navigate(link.getAttribute('href'), scrollToStart);
  showSearchText();
});
main.addEventListener('change', ({ target }) => target.form || navigate(withParameters({ [target.name]: target.value, offset: null, loans: null }), () => {}));
search.addEventListener('submit', (event) => {
  event.preventDefault();
  const q = search.elements.q.value.trim();
  navigate(q ? `/dashboard?${new URLSearchParams({ q })}` : '/dashboard', scrollToStart);
});
// Restore the scroll position ourselves, because the browser would do it before the content has loaded.
history.scrollRestoration = 'manual';
addEventListener('scrollend', () => afterFirstDraw || saveScrollPosition());
addEventListener('beforeunload', () => saveScrollPosition());

function openCurrentUrl() {
  showSearchText();
  startVisit(restoreScrollPosition);
}
addEventListener('popstate', openCurrentUrl);
openCurrentUrl();
