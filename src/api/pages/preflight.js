// The page that checks an order before it is signed, and the line that says how far a running order is funded.
import { post } from './api.js';
import { card, foldedCard, h, pill } from './dom.js';
import { amount, count, counted, inLocalTime } from './format.js';
import { OBSTACLES, chainName, typeName } from './words.js';

/** The server gives the node and the orderbook several seconds, and then says what it could not check. */
const PATIENCE_MS = 20_000;
/** All clients share a small budget of checks, so an order's page makes one only this often, or after a change. */
const FUNDING_KEPT_MS = 60_000;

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

/** The last check of a running order: what it was of, when it began, and its answer once that has come. */
let funding = null;

/** Never waits for a check, and says nothing if that fails: the rest of the page does not depend on it. */
export function fundingLine({ chainId, eventId, endedAt, summary }, version, refresh) {
  if (endedAt || !summary?.remainingParts || !summary.endsAt) return null;
  const subject = JSON.stringify([eventId, version]);
  if (funding?.subject !== subject || Date.now() - funding.at > FUNDING_KEPT_MS) {
    const own = (funding = { subject, at: Date.now(), answer: funding?.subject === subject ? funding.answer : null });
    post('preflight', { chainId, eventId }, PATIENCE_MS).catch(() => null).then((answer) => {
      own.answer = answer;
      if (funding === own) refresh();
    });
  }
  const text = funding.answer && fundedText(funding.answer);
  return text && h('p', { key: 'funding', class: 'funding' }, text);
}

function findingLine({ kind, sellToken, needed, available, detail, advice }, tokens) {
  const token = tokens.find(({ address }) => address === sellToken) ?? { address: sellToken };
  const amounts = needed !== null && `${amount(available, token)} of the ${amount(needed, token)} needed`;
  const particulars = [detail, amounts].filter(Boolean).join(', ');
  return h('li', {}, h('b', {}, FINDINGS[kind] ?? kind), particulars && [': ', h('bdi', {}, particulars)], h('p', { class: 'advice' }, advice));
}

function answerCards(answer) {
  const { verdict, findings, unchecked, order, text } = answer;
  const [word, tone, meaning] = VERDICTS[verdict];
  return [
    h('section', { key: 'verdict', class: `card standing ${tone}` },
      h('h2', {}, typeName(order.orderType), ' ', pill([word, tone])),
      text.map((sentence) => h('p', { class: 'sentence' }, inLocalTime(sentence))),
      h('p', { class: 'funding' }, fundedText(answer)),
      h('p', { class: 'advice' }, meaning)),
    findings.length > 0 && card('In its way', h('ul', {}, findings.map((finding) => findingLine(finding, order.tokens)))),
    unchecked.length > 0 && card('Not checked', h('ul', {}, unchecked.map(({ what, why }) => h('li', {}, h('b', {}, CHECKS[what] ?? what), ': ', why)))),
    order.decodedParams && foldedCard('input', 'Input, decoded', h('pre', {}, JSON.stringify(order.decodedParams, null, 2))),
  ];
}

/** The check that the form last asked for. It has an `answer` or an `error` once it is over. */
let check = null;
let current = { visit: null, refresh: () => {} };

document.addEventListener('submit', async (event) => {
  if (event.target.id !== 'preflight') return;
  event.preventDefault();
  const own = (check = {});
  current.refresh();
  try {
    own.answer = await post('preflight', Object.fromEntries(new FormData(event.target)), PATIENCE_MS);
  } catch (error) {
    own.error = error.message;
  }
  current.refresh();
});
// A verdict must not stay beside calldata that it is not about.
document.addEventListener('input', ({ target }) => {
  if (!check || target.form?.id !== 'preflight') return;
  check = null;
  current.refresh();
});

function outcome() {
  if (check?.answer) return answerCards(check.answer);
  if (check?.error) return h('p', { key: 'error', class: 'card', role: 'alert' }, `It could not be checked: ${check.error}.`);
  return check && h('p', { key: 'waiting', class: 'card' }, 'Checking…');
}

export function preflightView({ chains, visit, refresh }) {
  if (current.visit !== visit) check = null;
  current = { visit, refresh };
  const plain = { required: '', autocomplete: 'off', spellcheck: 'false' };
  return {
    title: 'Check an order',
    content: [
      h('h1', { key: 'title' }, 'Check an order before you sign it'),
      h('form', { key: 'form', id: 'preflight', class: 'card preflight' },
        h('label', {}, 'Chain', h('select', { name: 'chainId', 'data-value': chains[0]?.id }, chains.map(({ id, name }) => h('option', { key: id, value: id }, chainName(id, name))))),
        h('label', {}, 'The account that will hold the order, such as your Safe', h('input', { name: 'owner', placeholder: '0x…', ...plain })),
        h('label', {}, 'The transaction’s calldata, which a wallet shows as its raw or hex data', h('textarea', { name: 'calldata', rows: 8, placeholder: '0x…', ...plain })),
        h('button', {}, 'Check'),
        h('p', { class: 'faint' }, 'This only reads. Nothing is signed, sent or posted.')),
      h('div', { key: 'outcome', id: 'outcome', role: 'status' }, outcome()),
    ],
  };
}
