// The page of one generator.
import { Refusal, graphql, rest, loadTokens } from './api.js';
import { priceChart, timeChart } from './charts.js';
import { card, detailList, foldedCard, h, offsetIn, pill, withParameters } from './dom.js';
import { chainIdIn, chosenOption, uidOrHashIn } from './filters.js';
import { amount, copyable, counted, decimal, inLocalTime, outLink, pairName, symbol, time, wholeTokens } from './format.js';
import { PARTS_SELECTION, PART_STATUS_OPTIONS, currentOffset, findParts, partsTable } from './parts.js';
import { fundingLine } from './preflight.js';
import { TIMELINE_PAGE, timeline } from './timeline.js';
import { STATES, chainName, notFound, onChainExplorer, onCowExplorer, typeName } from './words.js';

/** A cheap query whose result changes whenever the order does. The page uses that result as the order's version. */
const VERSION_QUERY = `query ($chain: Float!, $id: String!) { version: programmaticOrder(chainId: $chain, eventId: $id) {
  updatedAtBlock state endedAt summary { currentPart totalParts remainingParts }
} }`;
const ORDER_QUERY = `query ($chain: Float!, $id: String!, $status: String, $offset: Int) { order: programmaticOrder(chainId: $chain, eventId: $id) {
  chainId eventId orderType state status owner resolvedOwner hash txHash creationDate endedAt ordersHeldBy decodedParams
  summary {
    sellToken { address symbol decimals } buyToken { address symbol decimals }
    totalParts remainingParts currentPart startsAt endsAt sellAmount minBuyAmount
    limitPrice averagePrice quotedParts quotedPrice surplus fees { token amount } partsWithUnknownFee appCode
  }
  open: obstacles(where: { untilBlock: null }, limit: 10) { items { kind advice } }
  obstacles(orderBy: "sinceBlock", orderDirection: "desc", limit: 200) { items { kind sinceTimestamp sinceIsEstimate untilTimestamp } }
  fundingSchedules(where: { status: live }, limit: 3) { items { funder } }
  ${PARTS_SELECTION}
} }`;
/** Cached responses expire after this time, because some changes, such as a token's name, do not change the order's version. */
const CACHE_MS = 15_000;
const MAX_UNCACHED_PARTS = 1000;
/** A stop-loss order's strike price always has 18 decimals, whatever decimals its tokens have. */
const STRIKE_SCALE = { decimals: 18 };

const cache = new Map();

/** Returns the response cached under `name` if it is recent and has the same `version`. Otherwise it calls `read`. */
async function cached(name, version, read) {
  const last = cache.get(name);
  if (last?.version === JSON.stringify(version) && Date.now() - last.at < CACHE_MS) return last.response;
  const response = await read();
  cache.set(name, { version: JSON.stringify(version), at: Date.now(), response });
  return response;
}

let initialPage = null;

/**
 * Chooses the page of the parts table to show first, and the rows to highlight. It chooses once for each visit, so that the
 * table does not jump to another page when the next part opens.
 */
async function chooseInitialPage(visit, id, part, version) {
  if (initialPage?.visit !== visit) {
    const found = part ? await findParts(id, part) : { uids: [] };
    initialPage = { visit, highlightedUids: found.uids, offset: found.offset ?? currentOffset(version) ?? 0 };
  }
  return initialPage;
}

/**
 * Loads all that the page shows. A long TWAP's parts are costly to count and group, so its responses are cached until the
 * order changes.
 */
async function load(variables, before, version) {
  if (!(version.summary?.totalParts > MAX_UNCACHED_PARTS)) cache.clear();
  const route = `generator/${variables.id}`;
  const [{ order }, groups, timelinePage, { text }] = await Promise.all([
    cached('order', [variables, version], () => graphql(ORDER_QUERY, variables)),
    cached('chart', [route, version], () => rest(`${route}/chart`)),
    cached('timeline', [route, before, version], () => rest(`${route}/timeline?limit=${TIMELINE_PAGE}${before ? `&before=${before}` : ''}`)),
    version.summary ? rest(`${route}/summary`) : { text: ['Its figures are being worked out.'] },
  ]);
  const fees = (order.summary?.fees ?? []).map(({ token }) => ({ sellToken: token }));
  return { order, groups, timelinePage, text, token: await loadTokens([order, ...order.partOrders.items, ...fees]) };
}

function feesText(sums, unknownParts) {
  if (!unknownParts) return sums.join(', ');
  const missing = `not known for ${counted(unknownParts, 'part')}`;
  return sums.length > 0 ? `At least ${sums.join(', ')}: ${missing}` : `The fee is ${missing}`;
}

function details({ chainId, eventId, orderType, owner, resolvedOwner, hash, txHash, creationDate, decodedParams, fundingSchedules, summary }, token, unit) {
  const { sellToken, buyToken, limitPrice, averagePrice, surplus, fees = [], ...others } = summary ?? {};
  const account = (address) => [copyable(address), outLink(onChainExplorer(chainId, `address/${address}`), 'Explorer')];
  const price = (value) => value && `${decimal(value)} ${unit}`;
  const strike = orderType === 'StopLoss' && decodedParams?.strike;
  return detailList([
    ['To sell', amount(others.sellAmount, sellToken)],
    ['To buy, at least', amount(others.minBuyAmount, buyToken)],
    ['Strike: it sells at or below', strike && `${wholeTokens(strike, STRIKE_SCALE)} ${unit}`],
    ['Limit: the worst price it accepts', price(limitPrice)],
    ['Average price', price(averagePrice)],
    [`Quoted price of ${counted(others.quotedParts, 'filled part')}`, price(others.quotedPrice)],
    ['Surplus', averagePrice && amount(surplus, decodedParams?.isSellOrder === false ? sellToken : buyToken)],
    ['Fees', feesText(fees.map((fee) => amount(fee.amount, token(chainId, fee.token))), others.partsWithUnknownFee)],
    ['Starts', time(others.startsAt)],
    ['Ends', time(others.endsAt)],
    ['Created', time(creationDate)],
    ['User', resolvedOwner && [copyable(resolvedOwner), h('a', { class: 'out', href: `/dashboard?q=${resolvedOwner}` }, 'All orders')]],
    ['Account', [account(owner), outLink(onCowExplorer(chainId, `address/${owner}`), 'CoW')]],
    ['Offers to fund it', fundingSchedules.items.length > 0 && fundingSchedules.items.map(({ funder }) => copyable(funder))],
    ['Sell token', sellToken && account(sellToken.address)],
    ['Buy token', buyToken && account(buyToken.address)],
    ['Transaction', [copyable(txHash), outLink(onChainExplorer(chainId, `tx/${txHash}`), 'Explorer')]],
    ['Id', copyable(eventId)],
    ['Params hash', copyable(hash)],
    ['App', others.appCode],
  ]);
}

export async function orderView({ path: [chain = '', id = ''], parameters, chains, visit, refresh }) {
  const status = chosenOption(parameters, 'status', PART_STATUS_OPTIONS);
  if (status && status !== parameters.get('status')) return { redirect: withParameters({ status }) };
  const key = { chain: chainIdIn(chain), id };
  const { version } = await graphql(VERSION_QUERY, key);
  if (!version) throw new Refusal(notFound('order', chain, chains));

  const { highlightedUids, offset: firstOffset } = await chooseInitialPage(visit, id, uidOrHashIn(parameters.get('part') ?? ''), version);
  const offset = parameters.has('offset') || status ? offsetIn(parameters, 'offset') : firstOffset;
  const { order, groups, timelinePage, text, token } = await load({ ...key, status, offset }, offsetIn(parameters, 'before'), version);
  const { sellToken, buyToken, limitPrice } = order.summary ?? {};
  const now = chains.find((known) => known.id === order.chainId)?.timestamp ?? Date.now() / 1000;
  const title = [typeName(order.orderType), pairName(order, token)].filter(Boolean).join(': ');
  const unit = `${symbol(buyToken)} per ${symbol(sellToken)}`;
  return {
    title,
    content: [
      h('h1', { key: 'title' }, title, ' ', pill(STATES[order.state]), ' ', h('span', { class: 'faint' }, chainName(order.chainId))),
      h('section', { key: 'standing', class: `card standing ${STATES[order.state][1]}` },
        text.map((sentence) => h('p', { class: 'sentence' }, inLocalTime(sentence))),
        fundingLine(order, [version.state, version.summary?.remainingParts], refresh),
        order.ordersHeldBy && h('p', { key: 'twin' }, h('a', { href: `/dashboard/order/${order.chainId}/${order.ordersHeldBy}` }, 'Go to the order that has the fills')),
        order.open.items.map(({ kind, advice }) => h('p', { key: kind, class: 'advice' }, advice))),
      groups.length > 0 && h('div', { key: 'charts', class: 'columns' },
        card('Parts over time', timeChart(groups, order.obstacles.items, now)),
        card('Price of each fill', priceChart(groups, limitPrice, unit))),
      card('Details', details(order, token, unit)),
      card('Parts', partsTable(order, { offset, status, highlightedUids }, token)),
      card('Timeline', timeline(timelinePage, order.chainId)),
      order.decodedParams && foldedCard('input', 'Input, as the contract got it', h('pre', {}, JSON.stringify(order.decodedParams, null, 2))),
    ],
  };
}
