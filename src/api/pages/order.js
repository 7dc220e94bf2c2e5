// The page of one generator.
import { Refusal, graphql, rest, tokensOf } from './api.js';
import { priceChart, timeChart } from './charts.js';
import { card, facts, foldedCard, h, offsetIn, pill } from './dom.js';
import { amount, copyable, decimal, outLink, symbol, time } from './format.js';
import { PARTS, partsTable } from './parts.js';
import { sentences } from './sentence.js';
import { EVENTS, timeline } from './timeline.js';
import { STATES, chainName, onChainExplorer, onCowExplorer, typeName } from './words.js';

const STAMP = 'query ($chain: Float!, $id: String!) { programmaticOrder(chainId: $chain, eventId: $id) { updatedAtBlock state summary { currentPart totalParts } } }';
const ORDER = `query ($chain: Float!, $id: String!, $status: String, $offset: Int) { order: programmaticOrder(chainId: $chain, eventId: $id) {
  chainId eventId orderType state status owner resolvedOwner hash txHash creationDate endedAt invalidReason decodedParams
  summary {
    sellToken { address symbol decimals } buyToken { address symbol decimals }
    totalParts filledParts currentPart nextPartAt startsAt endsAt sellAmount minBuyAmount executedSellAmount executedBuyAmount
    filledFraction limitPrice averagePrice surplus fees { token amount } appCode
  }
  open: obstacles(where: { untilBlock: null }, limit: 10) { items { kind sinceTimestamp needed available detail advice } }
  obstacles(orderBy: "sinceBlock", orderDirection: "desc", limit: 200) { items { kind sinceTimestamp untilTimestamp } }
  fundingSchedules(where: { status: live }, limit: 3) { items { funder } }
  ${PARTS}
  ${EVENTS}
} }`;
/** Some changes, such as a token's name, move no stamp. */
const KEPT_MS = 15_000;
const MOST_CHEAP_PARTS = 1000;

const kept = new Map();

/** The last answer of this name, if it is recent and of the same version. */
async function reuse(name, version, read) {
  const last = kept.get(name);
  if (last?.version === JSON.stringify(version) && Date.now() - last.at < KEPT_MS) return last.answer;
  const answer = await read();
  kept.set(name, { version: JSON.stringify(version), at: Date.now(), answer });
  return answer;
}

/** The parts of a long TWAP are costly to count and group, so they are read again only after a change. */
async function load(variables) {
  const { programmaticOrder: stamp } = await graphql(STAMP, variables);
  if (!stamp) throw new Refusal('there is no such order here. A reorg may have undone it, or its chain is not indexed that far');
  if (!(stamp.summary?.totalParts > MOST_CHEAP_PARTS)) kept.clear();
  const [{ order }, groups] = await Promise.all([
    reuse('order', [variables, stamp], () => graphql(ORDER, variables)),
    reuse('chart', [variables.id, stamp], () => rest(`generator/${variables.id}/chart`)),
  ]);
  const fees = (order.summary?.fees ?? []).map(({ token }) => ({ sellToken: token }));
  const token = await tokensOf([...order.partOrders.items, ...order.past.items, ...fees]);
  return { order, groups, token };
}

function details({ chainId, eventId, owner, resolvedOwner, hash, txHash, creationDate, decodedParams, fundingSchedules, summary }, token, unit) {
  const { sellToken, buyToken, limitPrice, averagePrice, surplus, fees = [], ...rest } = summary ?? {};
  const account = (address) => [copyable(address), outLink(onChainExplorer(chainId, `address/${address}`), 'Explorer')];
  const price = (value) => value && `${decimal(value)} ${unit}`;
  return facts([
    ['To sell', amount(rest.sellAmount, sellToken)],
    ['To buy, at least', amount(rest.minBuyAmount, buyToken)],
    ['Limit price', price(limitPrice)],
    ['Average price', price(averagePrice)],
    ['Surplus', averagePrice && amount(surplus, decodedParams?.isSellOrder === false ? sellToken : buyToken)],
    ['Fees', fees.map((fee) => amount(fee.amount, token(chainId, fee.token))).join(', ')],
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

export async function orderView({ path: [chain, id], parameters, chains }) {
  const [status, offset] = [parameters.get('status') || undefined, offsetIn(parameters, 'offset')];
  const { order, groups, token } = await load({ chain: Number(chain) || 0, id, status, offset });
  const { sellToken, buyToken, limitPrice } = order.summary ?? {};
  const now = chains.find((known) => known.id === order.chainId)?.timestamp ?? Date.now() / 1000;
  const title = [typeName(order.orderType), sellToken && buyToken && `${symbol(sellToken)} → ${symbol(buyToken)}`].filter(Boolean).join(': ');
  const unit = `${symbol(buyToken)} per ${symbol(sellToken)}`;
  return {
    title,
    content: [
      h('h1', { key: 'title' }, title, ' ', pill(STATES[order.state]), ' ', h('span', { class: 'faint' }, chainName(order.chainId))),
      h('section', { key: 'standing', class: `card standing ${STATES[order.state][1]}` },
        sentences(order, now).map((text) => h('p', { class: 'sentence' }, text)),
        order.open.items.map(({ kind, advice }) => h('p', { key: kind, class: 'advice' }, advice))),
      groups.length > 0 && h('div', { key: 'charts', class: 'columns' },
        card('Parts over time', timeChart(groups, order.obstacles.items, now)),
        card('Price of each fill', priceChart(groups, limitPrice, unit))),
      card('Details', details(order, token, unit)),
      card('Parts', partsTable(order, offset, Boolean(status), token)),
      card('Timeline', timeline(order, token)),
      order.decodedParams && foldedCard('input', 'Input, as the contract got it', h('pre', {}, JSON.stringify(order.decodedParams, null, 2))),
    ],
  };
}
