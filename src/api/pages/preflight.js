// The page that checks an order before it is signed, and the line on an order's page that says how many parts are funded.
import { post } from './api.js';
import { card, foldedCard, h, pill } from './dom.js';
import { amount, count, counted, inLocalTime } from './format.js';
import { OBSTACLES, chainName, typeName } from './words.js';

/**
 * A check needs a longer timeout than other requests, because the server waits several seconds for the node and the orderbook
 * before it reports what it could not check.
 */
const TIMEOUT_MS = 20_000;
/**
 * All clients share one small rate limit for checks, so an order's page repeats its check only this often, or when the order
 * changes.
 */
const FUNDING_CACHE_MS = 60_000;

const VERDICTS = {
  ready: ['Ready', 'good', 'Nothing stands in its way. Whether a solver meets its price is not checked.'],
  needs_setup: ['Needs setup', 'warn', 'It can trade in full once the following is mended.'],
  will_not_trade: ['Will not trade', 'bad', 'The order itself has to change.'],
  unknown: ['Not certain', 'quiet', 'We found nothing in its way, but could not check everything.'],
};

const FINDINGS = {
  ...OBSTACLES,
  invalid: 'Invalid',
  window_too_short: 'Window too short',
  validity_too_long: 'Valid for too long',
  duplicate: 'Duplicate',
  underfunded: 'Too few funds for all of it',
  app_data_unknown: 'App data not uploaded',
};

const CHECKS = {
  funds: 'Funds',
  account: 'Account',
  swap_guard: 'Swap guard',
  handler: 'Handler',
  contracts: 'Contracts',
  app_data: 'App data',
  duplicate: 'Duplicates',
  start: 'Start time',
  batch: 'Batch',
  posting: 'Posting',
};

function fundedText({ fundedParts, remainingParts }) {
  if (fundedParts === null || !remainingParts) return null;
  const share = fundedParts < remainingParts ? ` of the ${count(remainingParts)} that ${remainingParts === 1 ? 'is' : 'are'} left` : ', which is all that is left';
  return `Funded for ${counted(fundedParts, 'part')}${share}.`;
}

/**
 * The latest funding check. `subject` is the order and its version, `at` is when the request was sent, and `response` is null
 * until one arrives.
 */
let funding = null;

/**
 * Returns the funding line from the latest check, and starts a new check in the background if one is due. The rest of the page
 * does not depend on it, so a slow or failed check only leaves the line out.
 */
export function fundingLine({ chainId, eventId, endedAt, summary }, version, refresh) {
  if (endedAt || !summary?.remainingParts || !summary.endsAt) return null;
  const subject = JSON.stringify([eventId, version]);
  if (funding?.subject !== subject || Date.now() - funding.at > FUNDING_CACHE_MS) {
    const thisCheck = (funding = { subject, at: Date.now(), response: funding?.subject === subject ? funding.response : null });
    post('preflight', { chainId, eventId }, TIMEOUT_MS).catch(() => null).then((response) => {
      thisCheck.response = response;
      if (funding === thisCheck) refresh();
    });
  }
  const text = funding.response && fundedText(funding.response);
  return text && h('p', { key: 'funding', class: 'funding' }, text);
}

function findingLine({ kind, sellToken, needed, available, detail, advice }, tokens) {
  const token = tokens.find(({ address }) => address === sellToken) ?? { address: sellToken };
  const amounts = needed !== null && `${amount(available, token)} of the ${amount(needed, token)} needed`;
  const details = [detail, amounts].filter(Boolean).join(', ');
  return h('li', {}, h('b', {}, FINDINGS[kind] ?? kind), details && [': ', h('bdi', {}, details)], h('p', { class: 'advice' }, advice));
}

function responseCards(response) {
  const { verdict, findings, unchecked, order, text } = response;
  const [word, tone, meaning] = VERDICTS[verdict];
  return [
    h('section', { key: 'verdict', class: `card standing ${tone}` },
      h('h2', {}, typeName(order.orderType), ' ', pill([word, tone])),
      text.map((sentence) => h('p', { class: 'sentence' }, inLocalTime(sentence))),
      h('p', { class: 'funding' }, fundedText(response)),
      h('p', { class: 'advice' }, meaning)),
    findings.length > 0 && card('In its way', h('ul', {}, findings.map((finding) => findingLine(finding, order.tokens)))),
    unchecked.length > 0 && card('Not checked', h('ul', {}, unchecked.map(({ what, why }) => h('li', {}, h('b', {}, CHECKS[what] ?? what), ': ', why)))),
    order.decodedParams && foldedCard('input', 'Input, decoded', h('pre', {}, JSON.stringify(order.decodedParams, null, 2))),
  ];
}

/** The check that the form last started. It gets a `response` or an `error` when it ends. */
let check = null;
/** What the explorer last passed to the view. The form's listeners use it to redraw the page. */
let shownView = { visit: null, refresh: () => {} };

document.addEventListener('submit', async (event) => {
  if (event.target.id !== 'preflight') return;
  event.preventDefault();
  const thisCheck = (check = {});
  shownView.refresh();
  try {
    thisCheck.response = await post('preflight', Object.fromEntries(new FormData(event.target)), TIMEOUT_MS);
  } catch (error) {
    thisCheck.error = error.message;
  }
  shownView.refresh();
});
// Clear the verdict when the form is edited, so that it never stands beside calldata that was not checked.
document.addEventListener('input', ({ target }) => {
  if (!check || target.form?.id !== 'preflight') return;
  check = null;
  shownView.refresh();
});

function outcome() {
  if (check?.response) return responseCards(check.response);
  if (check?.error) return h('p', { key: 'error', class: 'card', role: 'alert' }, `It could not be checked: ${check.error}.`);
  return check && h('p', { key: 'waiting', class: 'card' }, 'Checking…');
}

export function preflightView({ chains, visit, refresh }) {
  if (shownView.visit !== visit) check = null;
  shownView = { visit, refresh };
  const hexField = { required: '', autocomplete: 'off', spellcheck: 'false' };
  return {
    title: 'Check an order',
    content: [
      h('h1', { key: 'title' }, 'Check an order before you sign it'),
      h('form', { key: 'form', id: 'preflight', class: 'card preflight' },
        h('label', {}, 'Chain', h('select', { name: 'chainId', 'data-value': chains[0]?.id }, chains.map(({ id, name }) => h('option', { key: id, value: id }, chainName(id, name))))),
        h('label', {}, 'The account that will hold the order, such as your Safe', h('input', { name: 'owner', placeholder: '0x…', ...hexField })),
        h('label', {}, 'The transaction’s calldata, which a wallet shows as its raw or hex data', h('textarea', { name: 'calldata', rows: 8, placeholder: '0x…', ...hexField })),
        h('button', {}, 'Check'),
        h('p', { class: 'faint' }, 'This only reads. Nothing is signed, sent or posted.')),
      h('div', { key: 'outcome', id: 'outcome', role: 'status' }, outcome()),
    ],
  };
}
