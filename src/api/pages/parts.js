// An order's parts as a table, and the page of it that a reader wants first.
import { graphql } from './api.js';
import { choice, h, pager, pill, table, withParameters } from './dom.js';
import { amount, amountOutOf, copyable, count, outLink, time } from './format.js';
import { PART_STATUSES, onChainExplorer, onCowExplorer, whyUnfilled } from './words.js';

const PARTS_PAGE = 20;
const UID_LENGTH = 114;

export const PARTS = `partOrders(where: { status: $status }, orderBy: "sortKey", limit: ${PARTS_PAGE}, offset: $offset) { totalCount items {
  chainId orderUid partNumber status statusReason cause windowStart creationDateIsEstimate sellToken buyToken sellAmount buyAmount
  executedSellAmount executedBuyAmount executedFee quotedAmount
  trades(limit: 3) { items { txHash } }
} }`;
const SETTLED_BY = 'query ($id: String!, $hash: String!) { trades(where: { conditionalOrderGeneratorId: $id, txHash: $hash }, limit: 100) { items { orderUid } } }';
const PLACE = `query ($id: String!, $validTo: Int!) {
  earlier: partOrders(where: { conditionalOrderGeneratorId: $id, validTo_lt: $validTo }, limit: 1) { totalCount }
  tied: partOrders(where: { conditionalOrderGeneratorId: $id, validTo: $validTo }, orderBy: "sortKey", limit: 1000) { items { orderUid } }
}`;

export const PART_STATUS_OPTIONS = Object.entries(PART_STATUSES).map(([status, [word]]) => [status, word]);

const pageOf = (index) => index - (index % PARTS_PAGE);

/** The parts that a UID or a settlement's hash names, and the offset of the page that has the first of them. */
export async function findParts(id, name) {
  const uids = name.length === UID_LENGTH ? [name] : (await graphql(SETTLED_BY, { id, hash: name })).trades.items.map(({ orderUid }) => orderUid);
  if (uids.length === 0) return { uids };
  // A UID ends in its order's validTo, by which the table is sorted.
  const { earlier, tied } = await graphql(PLACE, { id, validTo: parseInt(uids[0].slice(-8), 16) });
  const place = tied.items.findIndex(({ orderUid }) => orderUid === uids[0]);
  return place < 0 ? { uids: [] } : { uids, offset: pageOf(earlier.totalCount + place) };
}

/** The offset of the page with the part that is open or comes next, or undefined if the order is not running. */
export function currentOffset({ endedAt, summary }) {
  if (endedAt || !summary?.totalParts) return undefined;
  const { currentPart, totalParts, remainingParts } = summary;
  return pageOf(currentPart ? currentPart - 1 : Math.min(totalParts - 1, totalParts - remainingParts));
}

/** CoW's explorer has a page only for an order that reached the orderbook. A fee, even of 0, is the orderbook's answer. */
const isOnOrderbook = ({ status, statusReason, executedFee, trades }) =>
  executedFee !== null || trades.items.length > 0 || status === 'open' || ['posted_not_filled', 'cancelled_on_orderbook'].includes(statusReason);

function row(part, place, token, isBuyOrder) {
  const { chainId, orderUid, status, trades } = part;
  const [sold, bought] = [token(chainId, part.sellToken), token(chainId, part.buyToken)];
  const hasTraded = Number(part.executedSellAmount) > 0;
  const why = whyUnfilled(part);
  const planned = (text) => h('span', { class: 'faint' }, text);
  const quote = (unit) => part.quotedAmount !== null && h('div', { class: 'faint' }, `Quoted: ${amount(part.quotedAmount, unit)}`);
  return [
    orderUid,
    count(part.partNumber ?? place),
    [pill(PART_STATUSES[status]), why && h('div', { class: 'faint' }, why)],
    // A part without a schedule opens at its creationDate.
    [part.partNumber === null && part.creationDateIsEstimate && 'Estimated: ', time(part.windowStart)],
    [hasTraded ? amount(part.executedSellAmount, sold) : planned(amountOutOf(0, part.sellAmount, sold)), isBuyOrder && quote(sold)],
    [hasTraded ? amount(part.executedBuyAmount, bought) : planned(amountOutOf(0, part.buyAmount, bought)), !isBuyOrder && quote(bought)],
    [copyable(orderUid), isOnOrderbook(part) && outLink(onCowExplorer(chainId, `orders/${orderUid}`), 'CoW'),
      trades.items.map(({ txHash }) => outLink(onChainExplorer(chainId, `tx/${txHash}`), 'Trade'))],
  ];
}

/** `marked` holds the UIDs of the parts that the reader came for. */
export function partsTable(order, { offset, status, marked }, token) {
  const { chainId, eventId, partOrders: { totalCount, items } } = order;
  const link = (to) => to >= 0 && to < totalCount && to !== offset && withParameters({ offset: String(to) });
  const current = !status && link(currentOffset(order));
  const links = [['First', link(0)], ['Earlier', link(offset - PARTS_PAGE)], ['Current', current], ['Later', link(offset + PARTS_PAGE)], ['Last', link(pageOf(totalCount - 1))]];
  const range = items.length > 0 && `${count(offset + 1)} to ${count(offset + items.length)} of ${count(totalCount)}`;
  const pagerAt = (place) => (totalCount > PARTS_PAGE || offset > 0) && pager(range, links, place);
  const csv = `/api/generator/${eventId}/parts.csv?${new URLSearchParams({ chainId, ...(status && { status }) })}`;
  return [
    h('div', { key: 'filters', class: 'filters' },
      choice('status', 'Status', [['', 'All parts'], ...PART_STATUS_OPTIONS]),
      h('a', { key: 'csv', class: 'button', href: csv }, 'Download CSV')),
    pagerAt('above'),
    items.length === 0
      ? h('p', { key: 'empty' }, totalCount ? 'This page lies past the last part.' : status ? 'No part has this status.' : 'It has no parts so far.')
      : table(['Part', 'Status', 'Opens', 'Sold', 'Bought', 'Order'], items.map((part, index) => row(part, offset + index + 1, token, order.decodedParams?.isSellOrder === false)), marked),
    pagerAt('below'),
  ];
}
