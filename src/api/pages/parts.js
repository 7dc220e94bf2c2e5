// An order's parts as a table.
import { choice, h, pager, pill, table, withParameters } from './dom.js';
import { amount, amountOutOf, copyable, count, outLink, time } from './format.js';
import { PART_STATUSES, onChainExplorer, onCowExplorer, whyUnfilled } from './words.js';

const PARTS_PAGE = 20;

export const PARTS = `partOrders(where: { status: $status }, orderBy: "validTo", limit: ${PARTS_PAGE}, offset: $offset) { totalCount items {
  chainId orderUid partNumber status statusReason cause windowStart sellToken buyToken sellAmount buyAmount executedSellAmount executedBuyAmount
  trades(limit: 1) { items { txHash } }
} }`;

function row(part, place, token) {
  const { chainId, orderUid, status, statusReason, trades } = part;
  const [sold, bought] = [token(chainId, part.sellToken), token(chainId, part.buyToken)];
  const hasTraded = Number(part.executedSellAmount) > 0;
  const why = whyUnfilled(part);
  const isListed = status !== 'unconfirmed' && statusReason !== 'never_posted';
  const planned = (text) => h('span', { class: 'faint' }, text);
  return [
    orderUid,
    count(part.partNumber ?? place),
    [pill(PART_STATUSES[status]), why && h('div', { class: 'faint' }, why)],
    time(part.windowStart),
    hasTraded ? amount(part.executedSellAmount, sold) : planned(amountOutOf(0, part.sellAmount, sold)),
    hasTraded ? amount(part.executedBuyAmount, bought) : planned(amountOutOf(0, part.buyAmount, bought)),
    [copyable(orderUid), isListed && outLink(onCowExplorer(chainId, `orders/${orderUid}`), 'CoW'),
      trades.items.map(({ txHash }) => outLink(onChainExplorer(chainId, `tx/${txHash}`), 'Trade'))],
  ];
}

export function partsTable({ chainId, eventId, summary, partOrders: { totalCount, items } }, offset, isFiltered, token) {
  const pageOf = (index) => index - (index % PARTS_PAGE);
  const link = (to) => to >= 0 && to < totalCount && to !== offset && withParameters({ offset: to });
  const statuses = Object.entries(PART_STATUSES).map(([status, [word]]) => [status, word]);
  const current = !isFiltered && summary?.currentPart && link(pageOf(summary.currentPart - 1));
  const links = [['First', link(0)], ['Earlier', link(offset - PARTS_PAGE)], ['Current', current], ['Later', link(offset + PARTS_PAGE)], ['Last', link(pageOf(totalCount - 1))]];
  return [
    h('div', { key: 'filters', class: 'filters' },
      choice('status', 'Status', [['', 'All parts'], ...statuses]),
      h('a', { key: 'csv', class: 'button', href: `/api/generator/${eventId}/parts.csv?chainId=${chainId}` }, 'Download CSV')),
    items.length === 0
      ? h('p', { key: 'empty' }, totalCount ? 'This page lies past the last part.' : isFiltered ? 'No part has this status.' : 'It has no parts so far.')
      : table(['Part', 'Status', 'Opens', 'Sold', 'Bought', 'Order'], items.map((part, index) => row(part, offset + index + 1, token))),
    (totalCount > PARTS_PAGE || offset > 0) && pager(items.length > 0 && `${count(offset + 1)} to ${count(offset + items.length)} of ${count(totalCount)}`, links, true),
  ];
}
