// The explorer's shell: the address decides the view, and every click that changes the view changes the address.
import { Refusal, rest } from './api.js';
import { h, update, withParameters } from './dom.js';
import { flashLoanView } from './flash-loan.js';
import { healthLine, outageLine } from './health.js';
import { listView } from './list.js';
import { keepCurrent } from './live.js';
import { operatorView } from './operator.js';
import { orderView } from './order.js';

const VIEWS = { operator: operatorView, order: orderView, 'flash-loan': flashLoanView };
const COPIED_MS = 1500;

const [main, health, search] = ['view', 'health', 'search'].map((id) => document.getElementById(id));
let updatedAt = null;
/** Runs once the view at a new address has been drawn. */
let onArrival = null;

async function view(chains) {
  const [name, ...path] = location.pathname.split('/').slice(2);
  try {
    return await (VIEWS[name] ?? listView)({ path, parameters: new URLSearchParams(location.search), chains });
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    return { title: 'Not found', content: h('p', { key: 'refusal', class: 'card', role: 'alert' }, `Sorry, ${error.message}.`) };
  }
}

const refresh = keepCurrent(async (isWanted) => {
  try {
    const chains = await rest('chains');
    const { title, content } = await view(chains);
    if (!isWanted()) return;
    document.title = `${title} · cow-indexer`;
    update(health, healthLine(chains));
    update(main, content);
    updatedAt = Date.now();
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
  const parameters = new URLSearchParams(location.search);
  search.elements.q.value = parameters.get('q') ?? parameters.get('owner') ?? '';
  onArrival = () => {
    for (const select of main.querySelectorAll('select')) select.value = select.dataset.value;
    then();
  };
  main.className = 'loading';
  refresh();
}

const rememberScroll = () => history.replaceState({ scrollY }, '');
const restoreScroll = () => scrollTo(0, history.state?.scrollY ?? 0);

function go(address, stays) {
  rememberScroll();
  history.pushState(null, '', address);
  arrive(() => {
    if (stays) return;
    scrollTo(0, 0);
    main.focus({ preventScroll: true });
  });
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
  go(link.getAttribute('href'), link.hasAttribute('data-stays'));
});
main.addEventListener('change', ({ target }) => go(withParameters({ [target.name]: target.value, offset: null, loans: null }), true));
search.addEventListener('submit', (event) => {
  event.preventDefault();
  const q = search.elements.q.value.trim();
  go(q ? `/dashboard?${new URLSearchParams({ q })}` : '/dashboard', false);
});
// The browser would restore the position before there is anything to scroll.
history.scrollRestoration = 'manual';
addEventListener('scrollend', () => onArrival || rememberScroll());
addEventListener('beforeunload', rememberScroll);
addEventListener('popstate', () => arrive(restoreScroll));
arrive(restoreScroll);
