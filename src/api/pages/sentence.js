// Says in plain words where an order stands.
import { amount, count, counted, duration, percent, time } from './format.js';

/** What is in the way, as the end of a sentence. */
export function hindrance({ kind, needed, available, detail }, token) {
  const [has, needs] = [amount(available, token), amount(needed, token)];
  return {
    balance: `the account holds ${has} of the ${needs} needed`,
    allowance: `the account has approved ${has} of the ${needs} needed`,
    fallback_handler: 'the Safe is not set up for programmatic orders',
    domain_verifier: 'the Safe does not have ComposableCoW verify its orders',
    swap_guard: "the account's swap guard refuses the order",
    signature: "the account does not accept the order's signature",
    condition: detail ? `its handler says “${detail}”` : 'its condition is not met',
    funder_balance: `its funder holds ${has} of the ${needs} needed`,
    funder_allowance: `its funder has approved ${has} of the ${needs} needed`,
    not_posted: 'nobody has posted it to the orderbook',
  }[kind];
}

function againstLimit({ averagePrice, limitPrice }) {
  if (!averagePrice || !Number(limitPrice)) return '';
  const gain = averagePrice / limitPrice - 1;
  return Math.abs(gain) < 1e-9 ? ', at the limit' : `, ${percent(Math.abs(gain))} ${gain > 0 ? 'better' : 'worse'} than the limit`;
}

function progress(summary) {
  const { filledParts, totalParts, sellToken, buyToken, executedSellAmount, executedBuyAmount, endsAt, filledFraction } = summary;
  if (filledParts === 0 && !Number(executedSellAmount)) return 'Nothing has been sold.';
  const parts = totalParts === 1 ? `${percent(filledFraction ?? 1)} of it` : `${count(filledParts)} of ${count(totalParts)} parts`;
  const done = endsAt ? `Sold ${parts}` : `Filled ${counted(filledParts, 'order')}`;
  if (!sellToken || !buyToken) return `${done}.`;
  return `${done}: ${amount(executedSellAmount, sellToken)} for ${amount(executedBuyAmount, buyToken)}${againstLimit(summary)}.`;
}

function outlook({ state, endedAt, summary, open }, now) {
  const lasting = (word, obstacles) => {
    const since = Math.min(...obstacles.map(({ sinceTimestamp }) => sinceTimestamp));
    return `${word} for ${duration(now - since)}: ${obstacles.map((obstacle) => hindrance(obstacle, summary.sellToken)).join(', and ')}.`;
  };
  const when = endedAt ? ` on ${time(endedAt)}` : '';
  switch (state) {
    case 'blocked': return lasting('Blocked', open.items.filter(({ kind }) => kind !== 'condition'));
    case 'waiting': return lasting('Waiting', open.items);
    case 'scheduled': return `It starts in ${duration(summary.startsAt - now)}.`;
    case 'filled': return `It finished${when}.`;
    case 'cancelled': return `Its owner cancelled it${when}.`;
    case 'trading': return [
      summary.currentPart && summary.totalParts > 1 ? `Part ${count(summary.currentPart)} is under way.` : 'Nothing is known to be in its way.',
      summary.nextPartAt && `The next opens in ${duration(summary.nextPartAt - now)}.`,
    ].filter(Boolean).join(' ');
    default: return `Its time ran out${when}.`;
  }
}

/** What it has done, and what comes next. `now` is the chain's time. */
export function sentences(order, now) {
  if (order.state === 'invalid') return [`It can never trade: ${order.invalidReason ? `its handler says “${order.invalidReason}”` : 'its input cannot be read'}.`];
  return order.summary ? [progress(order.summary), outlook(order, now)] : ['Its figures are being worked out.'];
}
