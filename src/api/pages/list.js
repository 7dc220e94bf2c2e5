// Orders of every type, newest first: all of them, or those that a search finds.
import { graphql, tokensOf } from './api.js';
import { choice, h, offsetIn, pager, pill, table, withParameters } from './dom.js';
import { amount, amountOutOf, copyable, count, counted, symbol, time } from './format.js';
import { OBSTACLES, STATES, TYPES, chainName, loanName, typeName } from './words.js';

const PAGE = 25;
const FLASH_LOAN = 'FlashLoan';

const lists = (generators) => `
  generators: ${generators}(where: $generators, orderBy: "eventId", orderDirection: "desc", offset: $skip, limit: $take) { totalCount items {
    chainId eventId orderType state resolvedOwner creationDate
    obstacles(where: { untilBlock: null }, limit: 3) { items { kind } }
    summary { filledParts totalParts sellAmount executedSellAmount sellToken { ...Token } buyToken { ...Token } }
  } }
  loans: flashLoanOrders(where: $loans, orderBy: "blockTimestamp", orderDirection: "desc", offset: $skipLoans, limit: $take) { totalCount items {
    chainId orderUid type owner sellToken buyToken executedSellAmount creationDate: blockTimestamp
  } }`;
const query = (variables, selection) => `
  query ($generators: programmaticOrderFilter, $loans: flashLoanOrderFilter, $skip: Int, $skipLoans: Int, $take: Int ${variables}) { ${selection} }
  fragment Token on token { address symbol decimals }`;
const ALL = query('', lists('programmaticOrders'));
const FOUND = query('$text: String!', `lookup(text: $text) { ${lists('generators')} }`);

const isLoan = (row) => 'orderUid' in row;
const newestFirst = (generators, loans) => [...generators, ...loans].sort((a, b) => b.creationDate - a.creationDate);

/** The two lists are merged, so a page has an offset into each. The rows before it give the way back. */
async function load(parameters, text) {
  const [chain, type, state] = ['chain', 'type', 'state'].map((name) => parameters.get(name) || undefined);
  const offsets = ['offset', 'loans'].map((name) => offsetIn(parameters, name));
  const [skip, skipLoans] = offsets.map((offset) => Math.max(0, offset - PAGE));
  const [none, chainId] = [{ chainId_in: [] }, chain && (Number(chain) || 0)];
  const data = await graphql(text ? FOUND : ALL, {
    generators: type === FLASH_LOAN ? none : { chainId, orderType: type, state },
    loans: (type ?? FLASH_LOAN) === FLASH_LOAN && (state ?? 'filled') === 'filled' ? { chainId } : none,
    skip, skipLoans, take: 2 * PAGE, text,
  });
  const { generators, loans } = data.lookup ?? data;
  const before = newestFirst(generators.items.splice(0, offsets[0] - skip), loans.items.splice(0, offsets[1] - skipLoans)).slice(-PAGE);
  const [first, total] = [offsets[0] + offsets[1], generators.totalCount + loans.totalCount];
  const rows = first < total ? newestFirst(generators.items, loans.items).slice(0, Math.min(PAGE, total - first)) : [];
  const moved = (by, sign) => {
    const loanCount = by.filter(isLoan).length;
    return withParameters({ offset: offsets[0] + sign * (by.length - loanCount), loans: offsets[1] + sign * loanCount });
  };
  return { rows, first, total, newer: first > 0 && moved(before, -1), older: first + rows.length < total && moved(rows, 1) };
}

const orderLink = (href, name, sold, bought) =>
  h('a', { href, class: 'order' }, h('b', {}, name), sold && bought && h('div', { class: 'faint' }, `${symbol(sold)} → ${symbol(bought)}`));
const owner = (address) => copyable(address) ?? 'Unknown';

function progress({ filledParts, totalParts, sellToken, sellAmount, executedSellAmount }) {
  const sold = sellToken && (sellAmount ? amountOutOf(executedSellAmount, sellAmount, sellToken) : amount(executedSellAmount, sellToken));
  return [sold, totalParts > 0 && h('div', { class: 'faint' }, `${count(filledParts)} of ${counted(totalParts, 'part')} filled`)];
}

function generatorRow({ chainId, eventId, orderType, state, resolvedOwner, creationDate, obstacles, summary }) {
  const hindrances = state === 'blocked' && obstacles.items.filter(({ kind }) => kind !== 'condition').map(({ kind }) => OBSTACLES[kind]);
  return [
    eventId,
    orderLink(`/dashboard/order/${chainId}/${eventId}`, typeName(orderType), summary?.sellToken, summary?.buyToken),
    [pill(STATES[state]), hindrances && h('div', { class: 'faint' }, hindrances.join(', '))],
    summary && progress(summary), owner(resolvedOwner), chainName(chainId), time(creationDate),
  ];
}

function loanRow({ chainId, orderUid, type, owner: user, sellToken, buyToken, executedSellAmount, creationDate }, token) {
  return [
    orderUid,
    orderLink(`/dashboard/flash-loan/${chainId}/${orderUid}`, loanName(type), token(chainId, sellToken), token(chainId, buyToken)),
    pill(STATES.filled), amount(executedSellAmount, token(chainId, sellToken)), owner(user), chainName(chainId), time(creationDate),
  ];
}

function emptiness(total, isComplete) {
  if (total > 0) {
    const start = h('a', { href: withParameters({ offset: null, loans: null }) }, 'Go to the first page');
    return [`This page lies past the end of the ${counted(total, 'order')}. `, start, '.'];
  }
  return isComplete ? 'No order matches.' : 'No order matches among those indexed so far. Not every chain is up to date.';
}

export async function listView({ parameters, chains }) {
  const text = parameters.get('q') || parameters.get('owner') || undefined;
  const { rows, first, total, newer, older } = await load(parameters, text);
  const token = await tokensOf(rows.filter(isLoan));
  const title = text ? 'Search results' : parameters.get('state') === 'blocked' ? 'Blocked now' : 'Orders';
  const filters = h('div', { key: 'filters', class: 'filters' },
    choice('chain', 'Chain', [['', 'All'], ...chains.map(({ id, name }) => [String(id), chainName(id, name)])]),
    choice('type', 'Type', [['', 'All'], ...Object.entries(TYPES), [FLASH_LOAN, 'Flash loan']]),
    choice('state', 'State', [['', 'All'], ...Object.entries(STATES).map(([state, [word]]) => [state, word])]));
  const found = rows.length === 0
    ? h('p', { key: 'empty' }, emptiness(total, chains.every(({ health }) => health === 'live')))
    : [
      table(['Order', 'State', 'Sold', 'User', 'Chain', 'Created'], rows.map((row) => (isLoan(row) ? loanRow(row, token) : generatorRow(row)))),
      newer || older
        ? pager(`${count(first + 1)} to ${count(first + rows.length)} of ${count(total)}`, [['Newer', newer], ['Older', older]])
        : pager(counted(total, 'order'), []),
    ];
  return { title, content: [h('h1', { key: 'title' }, title), h('section', { key: 'list', class: 'card' }, filters, found)] };
}
