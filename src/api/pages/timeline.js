// What has happened to an order, newest first. From before indexing began there are no events, so its rows tell that.
import { h } from './dom.js';
import { amount, count, outLink, time } from './format.js';
import { hindrance } from './sentence.js';
import { OBSTACLES, onChainExplorer, whyUnfilled } from './words.js';

const SHOWN = 40;
const TONES = { part_posted: 'busy', part_traded: 'good', part_expired: 'warn', part_cancelled: 'gone', obstacle_opened: 'bad', cancelled: 'gone' };

export const EVENTS = `events(orderBy: "sequence", orderDirection: "desc", limit: ${SHOWN}) { totalCount items {
  sequence kind orderUid txHash timestamp data retracts
} }
past: discreteOrders(where: { status_in: [fulfilled, expired] }, orderBy: "validTo", orderDirection: "desc", limit: ${SHOWN}) { items {
  chainId orderUid partNumber status statusReason cause validTo sellToken buyToken executedSellAmount executedBuyAmount
  trades(limit: 1) { items { txHash blockTimestamp } }
} }`;

function told({ kind, data }, { chainId, summary }, token) {
  const part = data?.partNumber ? `Part ${count(data.partNumber)}` : 'An order';
  switch (kind) {
    case 'created': return 'It was created.';
    case 'part_posted': return `${part} was posted.`;
    case 'part_traded': return `${part} sold ${amount(data.sellAmount, token(chainId, data.sellToken))} for ${amount(data.buyAmount, token(chainId, data.buyToken))}.`;
    case 'part_expired': return `${part} expired. ${whyUnfilled(data)}`;
    case 'part_cancelled': return `${part} was cancelled. ${whyUnfilled(data)}`;
    case 'obstacle_opened': return `${data.kind === 'condition' ? 'Waiting' : 'Blocked'}: ${hindrance(data, summary?.sellToken)}.`;
    case 'obstacle_closed': return `“${OBSTACLES[data.kind]}” no longer holds.`;
    case 'completed': return 'It ended.';
    case 'cancelled': return 'Its owner cancelled it.';
    default: return kind;
  }
}

function fromRows({ events, past, creationDate, txHash, status, endedAt }) {
  const ofPart = (part) => {
    const [trade, isFilled] = [part.trades.items[0], part.status === 'fulfilled'];
    const data = { ...part, sellAmount: part.executedSellAmount, buyAmount: part.executedBuyAmount };
    return { kind: isFilled ? 'part_traded' : 'part_expired', orderUid: part.orderUid, txHash: trade?.txHash, timestamp: trade?.blockTimestamp ?? part.validTo, data };
  };
  const ending = endedAt ? [{ kind: status.toLowerCase(), timestamp: endedAt }] : [];
  const isTold = (row) => events.items.some(({ kind, orderUid }) => kind === row.kind && orderUid === (row.orderUid ?? null));
  return [...ending, ...past.items.map(ofPart), { kind: 'created', txHash, timestamp: creationDate }].filter((row) => !isTold(row));
}

export function timeline(order, token) {
  const retracted = new Set(order.events.items.map(({ retracts }) => retracts));
  const events = order.events.items.filter(({ kind }) => kind !== 'retracted');
  // Past the oldest event that was fetched, rows would tell only half of it.
  const oldest = order.events.totalCount > SHOWN ? Number(order.events.items.at(-1).timestamp) : 0;
  const all = [...events, ...fromRows(order).filter(({ timestamp }) => timestamp >= oldest)].sort((a, b) => b.timestamp - a.timestamp);
  const item = (event) =>
    h('li', { key: event.sequence ?? `${event.kind} ${event.orderUid}` },
      h('span', { class: 'faint' }, time(event.timestamp)),
      h('span', { class: `event ${(event.data?.kind !== 'condition' && TONES[event.kind]) || 'quiet'}` },
        retracted.has(event.sequence) ? [h('s', {}, told(event, order, token)), ' This was taken back.'] : told(event, order, token),
        event.txHash && outLink(onChainExplorer(order.chainId, `tx/${event.txHash}`), 'Transaction')));
  return [
    h('ol', { class: 'timeline' }, all.slice(0, SHOWN).map(item)),
    (all.length > SHOWN || oldest > 0) && h('p', { class: 'faint' }, 'Earlier parts are in the table.'),
  ];
}
