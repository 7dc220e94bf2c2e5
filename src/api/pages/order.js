// The page of one generator.
import { Refusal, graphql, rest, tokensOf } from './api.js';
import { priceChart, timeChart } from './charts.js';
import { card, facts, foldedCard, h, offsetIn, pill, withParameters } from './dom.js';
import { chainIdIn, chosen, idOfPartIn } from './filters.js';
import { amount, copyable, counted, decimal, figure, inLocalTime, outLink, pairName, symbol, time } from './format.js';
import { PARTS, PART_STATUS_OPTIONS, currentOffset, findParts, partsTable } from './parts.js';
import { fundingLine } from './preflight.js';
import { TIMELINE_PAGE, timeline } from './timeline.js';
import { STATES, chainName, notFound, onChainExplorer, onCowExplorer, typeName } from './words.js';

const STAMP = `query ($chain: Float!, $id: String!) { stamp: programmaticOrder(chainId: $chain, eventId: $id) {
  updatedAtBlock state endedAt summary { currentPart totalParts remainingParts }
} }`;
const ORDER = `query ($chain: Float!, $id: String!, $status: String, $offset: Int) { order: programmaticOrder(chainId: $chain, eventId: $id) {
  chainId eventId orderType state status owner resolvedOwner hash txHash creationDate endedAt ordersHeldBy decodedParams
  summary {
    sellToken { address symbol decimals } buyToken { address symbol decimals }
    totalParts remainingParts currentPart startsAt endsAt sellAmount minBuyAmount
    limitPrice averagePrice quotedParts quotedPrice surplus fees { token amount } partsWithUnknownFee appCode
  }
  open: obstacles(where: { untilBlock: null }, limit: 10) { items { kind advice } }
  obstacles(orderBy: "sinceBlock", orderDirection: "desc", limit: 200) { items { kind sinceTimestamp sinceIsEstimate untilTimestamp } }
  fundingSchedules(where: { status: live }, limit: 3) { items { funder } }
  ${PARTS}
} }`;
/** Some changes, such as a token's name, move no stamp. */
const KEPT_MS = 15_000;
const MOST_CHEAP_PARTS = 1000;
/** A stop-loss gives its strike with 18 decimals, whatever its tokens have. */
const STRIKE_SCALE = { decimals: 18 };

const kept = new Map();

/** The last answer of this name, if it is recent and of the same version. */
async function reuse(name, version, read) {
  const last = kept.get(name);
  if (last?.version === JSON.stringify(version) && Date.now() - last.at < KEPT_MS) return last.answer;
  const answer = await read();
  kept.set(name, { version: JSON.stringify(version), at: Date.now(), answer });
  return answer;
}

let opening = null;

/** Where the table of parts opens. It is worked out once for each visit, so that the page does not turn under the reader. */
async function openingOf(visit, id, part, stamp) {
  if (opening?.visit !== visit) {
    const found = part ? await findParts(id, part) : { uids: [] };
    opening = { visit, marked: found.uids, offset: found.offset ?? currentOffset(stamp) ?? 0 };
  }
  return opening;
}

/** The parts of a long TWAP are costly to count and group, so they are read again only after a change. */
async function load(variables, before, stamp) {
  if (!(stamp.summary?.totalParts > MOST_CHEAP_PARTS)) kept.clear();
  const route = `generator/${variables.id}`;
  const [{ order }, groups, story, { text }] = await Promise.all([
    reuse('order', [variables, stamp], () => graphql(ORDER, variables)),
    reuse('chart', [route, stamp], () => rest(`${route}/chart`)),
    reuse('timeline', [route, before, stamp], () => rest(`${route}/timeline?limit=${TIMELINE_PAGE}${before ? `&before=${before}` : ''}`)),
    stamp.summary ? rest(`${route}/summary`) : { text: ['Its figures are being worked out.'] },
  ]);
  const fees = (order.summary?.fees ?? []).map(({ token }) => ({ sellToken: token }));
  return { order, groups, story, text, token: await tokensOf([order, ...order.partOrders.items, ...fees]) };
}

function feesText(sums, unknownParts) {
  if (!unknownParts) return sums.join(', ');
  const missing = `not known for ${counted(unknownParts, 'part')}`;
  return sums.length > 0 ? `At least ${sums.join(', ')}: ${missing}` : `The fee is ${missing}`;
}

function details({ chainId, eventId, orderType, owner, resolvedOwner, hash, txHash, creationDate, decodedParams, fundingSchedules, summary }, token, unit) {
  const { sellToken, buyToken, limitPrice, averagePrice, surplus, fees = [], ...rest } = summary ?? {};
  const account = (address) => [copyable(address), outLink(onChainExplorer(chainId, `address/${address}`), 'Explorer')];
  const price = (value) => value && `${decimal(value)} ${unit}`;
  const strike = orderType === 'StopLoss' && decodedParams?.strike;
  return facts([
    ['To sell', amount(rest.sellAmount, sellToken)],
    ['To buy, at least', amount(rest.minBuyAmount, buyToken)],
    ['Strike: it sells at or below', strike && `${figure(strike, STRIKE_SCALE)} ${unit}`],
    ['Limit: the worst price it accepts', price(limitPrice)],
    ['Average price', price(averagePrice)],
    [`Quoted price of ${counted(rest.quotedParts, 'filled part')}`, price(rest.quotedPrice)],
    ['Surplus', averagePrice && amount(surplus, decodedParams?.isSellOrder === false ? sellToken : buyToken)],
    ['Fees', feesText(fees.map((fee) => amount(fee.amount, token(chainId, fee.token))), rest.partsWithUnknownFee)],
    ['Starts', time(rest.startsAt)],
    ['Ends', time(rest.endsAt)],
    ['Created', time(creationDate)],
    ['User', resolvedOwner && [copyable(resolvedOwner), h('a', { class: 'out', href: `/dashboard?q=${resolvedOwner}` }, 'All orders')]],
    ['Account', [account(owner), outLink(onCowExplorer(chainId, `address/${owner}`), 'CoW')]],
    ['Offers to fund it', fundingSchedules.items.length > 0 && fundingSchedules.items.map(({ funder }) => copyable(funder))],
    ['Sell token', sellToken && account(sellToken.address)],
    ['Buy token', buyToken && account(buyToken.address)],
    ['Transaction', [copyable(txHash), outLink(onChainExplorer(chainId, `tx/${txHash}`), 'Explorer')]],
    ['Id', copyable(eventId)],
    ['Params hash', copyable(hash)],
    ['App', rest.appCode],
  ]);
}

export async function orderView({ path: [chain = '', id = ''], parameters, chains, visit, refresh }) {
  const status = chosen(parameters, 'status', PART_STATUS_OPTIONS);
  if (status && status !== parameters.get('status')) return { redirect: withParameters({ status }) };
  const key = { chain: chainIdIn(chain), id };
  const { stamp } = await graphql(STAMP, key);
  if (!stamp) throw new Refusal(notFound('order', chain, chains));

  const { marked, offset: firstOffset } = await openingOf(visit, id, idOfPartIn(parameters.get('part') ?? ''), stamp);
  const offset = parameters.has('offset') || status ? offsetIn(parameters, 'offset') : firstOffset;
  const { order, groups, story, text, token } = await load({ ...key, status, offset }, offsetIn(parameters, 'before'), stamp);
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
        fundingLine(order, [stamp.state, stamp.summary?.remainingParts], refresh),
        order.ordersHeldBy && h('p', { key: 'twin' }, h('a', { href: `/dashboard/order/${order.chainId}/${order.ordersHeldBy}` }, 'Go to the order that has the fills')),
        order.open.items.map(({ kind, advice }) => h('p', { key: kind, class: 'advice' }, advice))),
      groups.length > 0 && h('div', { key: 'charts', class: 'columns' },
        card('Parts over time', timeChart(groups, order.obstacles.items, now)),
        card('Price of each fill', priceChart(groups, limitPrice, unit))),
      card('Details', details(order, token, unit)),
      card('Parts', partsTable(order, { offset, status, marked }, token)),
      card('Timeline', timeline(story, order.chainId)),
      order.decodedParams && foldedCard('input', 'Input, as the contract got it', h('pre', {}, JSON.stringify(order.decodedParams, null, 2))),
    ],
  };
}
