// The list of orders, newest first. It shows all orders, or those that a search finds.
import { graphql, loadTokens } from './api.js';
import { dropdown, h, offsetIn, pager, pill, table, withParameters } from './dom.js';
import { chainIdIn, chosenOption, hexWordsIn, uidOrHashIn } from './filters.js';
import { amount, amountOutOf, copyable, count, counted, pairName, symbol, time } from './format.js';
import { OBSTACLES, STATES, TYPES, chainName, isWaiting, loanName, typeName } from './words.js';

const PAGE_SIZE = 25;
const FLASH_LOAN = 'FlashLoan';
const TYPE_OPTIONS = [...Object.entries(TYPES), [FLASH_LOAN, 'Flash loan']];
const STATE_OPTIONS = Object.entries(STATES).map(([state, [word]]) => [state, word]);
const TRADE_COUNT_QUERY = 'query ($hash: String!) { trades(where: { txHash: $hash }, limit: 1) { totalCount } }';

const lists = (generators) => `
  generators: ${generators}(where: $generators, orderBy: "eventId", orderDirection: "desc", offset: $skip, limit: $take) { totalCount items {
    chainId eventId orderType state resolvedOwner creationDate decodedParams
    obstacles(where: { untilBlock: null }, limit: 3) { items { kind } }
    summary { filledParts totalParts endsAt sellAmount executedSellAmount sellToken { ...Token } buyToken { ...Token } }
  } }
  loans: flashLoanOrders(where: $loans, orderBy: "blockTimestamp", orderDirection: "desc", offset: $skipLoans, limit: $take) { totalCount items {
    chainId orderUid type owner sellToken buyToken executedSellAmount creationDate: blockTimestamp
  } }`;
const query = (variables, selection) => `
  query ($generators: programmaticOrderFilter, $loans: flashLoanOrderFilter, $skip: Int, $skipLoans: Int, $take: Int ${variables}) { ${selection} }
  fragment Token on token { address symbol decimals }`;
const LIST_QUERY = query('', lists('programmaticOrders'));
const SEARCH_QUERY = query('$text: String!', `lookup(text: $text) { ${lists('generators')} }`);

const isLoan = (row) => 'orderUid' in row;
const newestFirst = (generators, loans) => [...generators, ...loans].sort((a, b) => b.creationDate - a.creationDate);

/**
 * Loads one page of the list. Generators and flash-loan orders come from two queries and are merged by time, so the URL holds
 * an offset for each: `offset` and `loans`. The previous page's rows are loaded too, because the "Newer" link must know how
 * many of them are of each kind.
 */
async function load(parameters, text) {
  const [chain, type, state] = ['chain', 'type', 'state'].map((name) => parameters.get(name) || undefined);
  const offsets = ['offset', 'loans'].map((name) => offsetIn(parameters, name));
  const [skip, skipLoans] = offsets.map((offset) => Math.max(0, offset - PAGE_SIZE));
  const [matchNothing, chainId] = [{ chainId_in: [] }, chain && chainIdIn(chain)];
  const data = await graphql(text ? SEARCH_QUERY : LIST_QUERY, {
    generators: type === FLASH_LOAN ? matchNothing : { chainId, orderType: type, state },
    loans: (type ?? FLASH_LOAN) === FLASH_LOAN && (state ?? 'filled') === 'filled' ? { chainId } : matchNothing,
    skip, skipLoans, take: 2 * PAGE_SIZE, text,
  });
  const { generators, loans } = data.lookup ?? data;
  const before = newestFirst(generators.items.splice(0, offsets[0] - skip), loans.items.splice(0, offsets[1] - skipLoans)).slice(-PAGE_SIZE);
  const [first, total] = [offsets[0] + offsets[1], generators.totalCount + loans.totalCount];
  const rows = first < total ? newestFirst(generators.items, loans.items).slice(0, Math.min(PAGE_SIZE, total - first)) : [];
  const urlMovedBy = (skipped, sign) => {
    const loanCount = skipped.filter(isLoan).length;
    return withParameters({ offset: offsets[0] + sign * (skipped.length - loanCount), loans: offsets[1] + sign * loanCount });
  };
  return { rows, first, total, newer: first > 0 && urlMovedBy(before, -1), older: first + rows.length < total && urlMovedBy(rows, 1) };
}

const orderLink = (href, name, pair) => h('a', { href, class: 'order' }, h('b', {}, name), pair && h('div', { class: 'faint' }, pair));
const owner = (address) => copyable(address) ?? 'Unknown';

/** The URL of an order's page. `part` is the UID or settlement hash of the part to open it at, if any. */
function urlOf(row, part) {
  if (isLoan(row)) return `/dashboard/flash-loan/${row.chainId}/${row.orderUid}`;
  return `/dashboard/order/${row.chainId}/${row.eventId}${part ? `?part=${part}` : ''}`;
}

function progress({ filledParts, totalParts, endsAt, sellToken, sellAmount, executedSellAmount }) {
  const sold = sellToken && (sellAmount ? amountOutOf(executedSellAmount, sellAmount, sellToken) : amount(executedSellAmount, sellToken));
  // An order without an end time keeps making parts, so "3 of 5 filled" would mislead.
  const filled = endsAt ? `${count(filledParts)} of ${counted(totalParts, 'part')} filled` : `${counted(filledParts, 'order')} filled`;
  return [sold, totalParts > 0 && h('div', { class: 'faint' }, filled)];
}

function generatorRow(generator, part, token) {
  const { chainId, eventId, orderType, state, resolvedOwner, creationDate, obstacles, summary } = generator;
  const explainsState = ({ kind }) => state === (isWaiting(kind) ? 'waiting' : 'blocked');
  const obstacleNames = obstacles.items.filter(explainsState).map(({ kind }) => OBSTACLES[kind]);
  return [
    eventId,
    orderLink(urlOf(generator, part), typeName(orderType), pairName(generator, token)),
    [pill(STATES[state]), obstacleNames.length > 0 && h('div', { class: 'faint' }, obstacleNames.join(', '))],
    summary && progress(summary), owner(resolvedOwner), chainName(chainId), time(creationDate),
  ];
}

function loanRow(loan, token) {
  const { chainId, orderUid, type, executedSellAmount, creationDate } = loan;
  const [sold, bought] = [token(chainId, loan.sellToken), token(chainId, loan.buyToken)];
  return [
    orderUid,
    orderLink(urlOf(loan), loanName(type), `${symbol(sold)} → ${symbol(bought)}`),
    pill(STATES.filled), amount(executedSellAmount, sold), owner(loan.owner), chainName(chainId), time(creationDate),
  ];
}

/** Reads the filters from the URL, and converts each to the form that the API takes. `status` is an alias of `state`. */
function filtersIn(parameters, chains) {
  const chainOptions = chains.map(({ id, name }) => [name, String(id), chainName(id, name)]);
  // Accept any numeric id, because a chain that is no longer indexed may still have rows.
  const name = chainIdIn(parameters.get('chain')) ? undefined : chosenOption(parameters, 'chain', chainOptions);
  return {
    chain: name ? String(chains.find((chain) => chain.name === name).id) : parameters.get('chain'),
    type: chosenOption(parameters, 'type', TYPE_OPTIONS),
    state: chosenOption(parameters, 'state', STATE_OPTIONS) ?? chosenOption(parameters, 'status', STATE_OPTIONS),
    status: null,
  };
}

/**
 * Returns the order UID or settlement hash in the search text. Any other hash, such as that of the transaction that created an
 * order, names no part and gives undefined.
 */
async function partNamedIn(text) {
  const id = uidOrHashIn(text);
  const isHash = id?.length === 66;
  return isHash && (await graphql(TRADE_COUNT_QUERY, { hash: id })).trades.totalCount === 0 ? undefined : id;
}

/** The link to a user's statement. A statement is for one user, so it is offered only if the search has exactly one address. */
function statementLink(text = '', chainId) {
  const owners = hexWordsIn(text).filter(({ length }) => length === 40);
  const query = new URLSearchParams({ owner: `0x${owners[0]}`, ...(chainId && { chainId }), format: 'csv' });
  return owners.length === 1 && h('a', { key: 'statement', class: 'button', href: `/api/statement?${query}` }, 'Download statement');
}

function emptyListText(total, isComplete) {
  if (total > 0) {
    const start = h('a', { href: withParameters({ offset: null, loans: null }) }, 'Go to the first page');
    return [`This page lies past the end of the ${counted(total, 'order')}. `, start, '.'];
  }
  return isComplete ? 'No order matches.' : 'No order matches among those indexed so far. Not every chain is up to date.';
}

export async function listView({ parameters, chains }) {
  const text = parameters.get('q') || parameters.get('owner') || undefined;
  const wanted = filtersIn(parameters, chains);
  if (Object.entries(wanted).some(([name, value]) => (value || '') !== (parameters.get(name) ?? ''))) return { redirect: withParameters(wanted) };
  const [{ rows, first, total, newer, older }, part] = await Promise.all([load(parameters, text), partNamedIn(text ?? '')]);
  if (part && total === 1 && rows.length === 1) return { redirect: urlOf(rows[0], part) };
  const token = await loadTokens(rows);
  const title = text ? 'Search results' : parameters.get('state') === 'blocked' ? 'Blocked now' : 'Orders';
  const filters = h('div', { key: 'filters', class: 'filters' },
    dropdown('chain', 'Chain', [['', 'All'], ...chains.map(({ id, name }) => [String(id), chainName(id, name)])]),
    dropdown('type', 'Type', [['', 'All'], ...TYPE_OPTIONS]),
    dropdown('state', 'State', [['', 'All'], ...STATE_OPTIONS]),
    total > 0 && statementLink(text, parameters.get('chain')));
  const found = rows.length === 0
    ? h('p', { key: 'empty' }, emptyListText(total, chains.every(({ health }) => health === 'live')))
    : [
      table(['Order', 'State', 'Sold', 'User', 'Chain', 'Created'], rows.map((row) => (isLoan(row) ? loanRow(row, token) : generatorRow(row, part, token)))),
      newer || older
        ? pager(`${count(first + 1)} to ${count(first + rows.length)} of ${count(total)}`, [['Newer', newer], ['Older', older]])
        : pager(counted(total, 'order'), []),
    ];
  return { title, content: [h('h1', { key: 'title' }, title), h('section', { key: 'list', class: 'card' }, filters, found)] };
}
