// The table of an order's parts, and the functions that find which page of it holds a given part.
import { graphql } from './api.js';
import { dropdown, h, pager, pill, table, withParameters } from './dom.js';
import { amount, amountOutOf, copyable, count, outLink, time } from './format.js';
import { PART_STATUSES, onChainExplorer, onCowExplorer, whyUnfilled } from './words.js';

const PAGE_SIZE = 20;
const UID_LENGTH = 114;

export const PARTS_SELECTION = `partOrders(where: { status: $status }, orderBy: "sortKey", limit: ${PAGE_SIZE}, offset: $offset) { totalCount items {
  chainId orderUid partNumber status statusReason cause windowStart creationDateIsEstimate sellToken buyToken sellAmount buyAmount
  executedSellAmount executedBuyAmount executedFee quotedAmount
  trades(limit: 3) { items { txHash } }
} }`;
const SETTLED_PARTS_QUERY = 'query ($id: String!, $hash: String!) { trades(where: { conditionalOrderGeneratorId: $id, txHash: $hash }, limit: 100) { items { orderUid } } }';
const PART_INDEX_QUERY = `query ($id: String!, $validTo: Int!) {
  earlier: partOrders(where: { conditionalOrderGeneratorId: $id, validTo_lt: $validTo }, limit: 1) { totalCount }
  tied: partOrders(where: { conditionalOrderGeneratorId: $id, validTo: $validTo }, orderBy: "sortKey", limit: 1000) { items { orderUid } }
}`;

export const PART_STATUS_OPTIONS = Object.entries(PART_STATUSES).map(([status, [word]]) => [status, word]);

const pageOffsetOf = (index) => index - (index % PAGE_SIZE);

/**
 * Finds the parts that an order UID or a settlement's hash names. Returns their UIDs, and the offset of the page that holds
 * the first of them.
 */
export async function findParts(id, name) {
  const uids = name.length === UID_LENGTH ? [name] : (await graphql(SETTLED_PARTS_QUERY, { id, hash: name })).trades.items.map(({ orderUid }) => orderUid);
  if (uids.length === 0) return { uids };
  // The table is sorted by validTo, which is the last four bytes of a UID. So the part's index is the number of parts with an
  // earlier validTo, plus its index among those with the same one.
  const { earlier, tied } = await graphql(PART_INDEX_QUERY, { id, validTo: parseInt(uids[0].slice(-8), 16) });
  const indexInTied = tied.items.findIndex(({ orderUid }) => orderUid === uids[0]);
  return indexInTied < 0 ? { uids: [] } : { uids, offset: pageOffsetOf(earlier.totalCount + indexInTied) };
}

/** The offset of the page with the part that is open or comes next, or undefined if the order is not running. */
export function currentOffset({ endedAt, summary }) {
  if (endedAt || !summary?.totalParts) return undefined;
  const { currentPart, totalParts, remainingParts } = summary;
  return pageOffsetOf(currentPart ? currentPart - 1 : Math.min(totalParts - 1, totalParts - remainingParts));
}

/**
 * Whether the part reached the orderbook, since CoW's explorer has a page only for those that did. Only the orderbook reports
 * fees, so any fee, even 0, proves it.
 */
const isOnOrderbook = ({ status, statusReason, executedFee, trades }) =>
  executedFee !== null || trades.items.length > 0 || status === 'open' || ['posted_not_filled', 'cancelled_on_orderbook'].includes(statusReason);

function row(part, rowNumber, token, isBuyOrder) {
  const { chainId, orderUid, status, trades } = part;
  const [sold, bought] = [token(chainId, part.sellToken), token(chainId, part.buyToken)];
  const hasTraded = Number(part.executedSellAmount) > 0;
  const why = whyUnfilled(part);
  const planned = (text) => h('span', { class: 'faint' }, text);
  const quote = (unit) => part.quotedAmount !== null && h('div', { class: 'faint' }, `Quoted: ${amount(part.quotedAmount, unit)}`);
  return [
    orderUid,
    count(part.partNumber ?? rowNumber),
    [pill(PART_STATUSES[status]), why && h('div', { class: 'faint' }, why)],
    // A part without a schedule has no number. Its opening time is its creationDate, which may be an estimate.
    [part.partNumber === null && part.creationDateIsEstimate && 'Estimated: ', time(part.windowStart)],
    [hasTraded ? amount(part.executedSellAmount, sold) : planned(amountOutOf(0, part.sellAmount, sold)), isBuyOrder && quote(sold)],
    [hasTraded ? amount(part.executedBuyAmount, bought) : planned(amountOutOf(0, part.buyAmount, bought)), !isBuyOrder && quote(bought)],
    [copyable(orderUid), isOnOrderbook(part) && outLink(onCowExplorer(chainId, `orders/${orderUid}`), 'CoW'),
      trades.items.map(({ txHash }) => outLink(onChainExplorer(chainId, `tx/${txHash}`), 'Trade'))],
  ];
}

/** `highlightedUids` are the parts that the reader searched for. */
export function partsTable(order, { offset, status, highlightedUids }, token) {
  const { chainId, eventId, partOrders: { totalCount, items } } = order;
  const link = (to) => to >= 0 && to < totalCount && to !== offset && withParameters({ offset: String(to) });
  const current = !status && link(currentOffset(order));
  const links = [['First', link(0)], ['Earlier', link(offset - PAGE_SIZE)], ['Current', current], ['Later', link(offset + PAGE_SIZE)], ['Last', link(pageOffsetOf(totalCount - 1))]];
  const range = items.length > 0 && `${count(offset + 1)} to ${count(offset + items.length)} of ${count(totalCount)}`;
  const pagerAt = (position) => (totalCount > PAGE_SIZE || offset > 0) && pager(range, links, position);
  const csv = `/api/generator/${eventId}/parts.csv?${new URLSearchParams({ chainId, ...(status && { status }) })}`;
  return [
    h('div', { key: 'filters', class: 'filters' },
      dropdown('status', 'Status', [['', 'All parts'], ...PART_STATUS_OPTIONS]),
      h('a', { key: 'csv', class: 'button', href: csv }, 'Download CSV')),
    pagerAt('above'),
    items.length === 0
      ? h('p', { key: 'empty' }, totalCount ? 'This page lies past the last part.' : status ? 'No part has this status.' : 'It has no parts so far.')
      : table(['Part', 'Status', 'Opens', 'Sold', 'Bought', 'Order'], items.map((part, index) => row(part, offset + index + 1, token, order.decodedParams?.isSellOrder === false)), highlightedUids),
    pagerAt('below'),
  ];
}
