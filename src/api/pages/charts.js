// An order's parts on a time axis, and its fills' prices. The server groups the parts, so any number draws as fast.
import { h, pill } from './dom.js';
import { count, decimal, percent, time } from './format.js';
import { OBSTACLES, PART_STATUSES, isWaiting } from './words.js';

const BAR = { top: 8, height: 64 };
const LANE = 30;
const PLOT = { top: 22, height: 96 };
const MOST_FOR_GAPS = 60;
const VEIL_OVERHANG = 6;
const FEWEST_DRAWN = 12;

/** Gives a time's place across a chart, as a percentage, and the line of labels under it. */
function axis(moments) {
  const [from, to] = [Math.min(...moments), Math.max(...moments)];
  const place = (moment) => 100 * Math.min(1, Math.max(0, (moment - from) / Math.max(1, to - from)));
  return { place, labels: h('p', { class: 'axis faint' }, h('span', {}, time(from)), h('span', {}, time(to))) };
}

const edges = (groups) => groups.flatMap(({ opensAt, closesAt }) => [opensAt, closesAt]);
const areGrouped = (groups) => groups.some(({ parts }) => parts > 1);
const across = (from, to, least) => ({ x: `${Math.min(from, 100 - least)}%`, width: `${Math.max(least, to - from)}%` });
const nameOf = ({ first, parts }) => (parts === 1 ? `Part ${count(first)}` : `Parts ${count(first)} to ${count(first + parts - 1)}`);

function countsOf({ parts, filled, open, expired, cancelled }) {
  const counts = { fulfilled: filled, open, expired, cancelled, unconfirmed: parts - filled - open - expired - cancelled };
  return Object.entries(counts).filter(([, number]) => number > 0);
}

function bar(group, place, hasGap) {
  let y = BAR.top + BAR.height;
  const slices = countsOf(group).map(([status, number]) => {
    const height = (BAR.height * number) / group.parts;
    const box = { ...across(place(group.opensAt), place(group.closesAt), 0.3), y: (y -= height), height };
    return h('rect', { ...box, class: `part ${PART_STATUSES[status][1]}${hasGap ? ' apart' : ''}` });
  });
  const told = countsOf(group).map(([status, number]) => `${count(number)} ${PART_STATUSES[status][0].toLowerCase()}`);
  return h('g', {}, h('title', {}, `${nameOf(group)}: ${told.join(', ')}`), slices);
}

/** Of a long order that has just begun, only the start: else what has happened would be a sliver. */
function worthDrawing(groups, now) {
  if (groups.length <= MOST_FOR_GAPS) return groups;
  return groups.slice(0, Math.max(FEWEST_DRAWN, 2 * groups.filter(({ opensAt }) => opensAt <= now).length));
}

export function timeChart(groups, obstacles, now) {
  const drawn = worthDrawing(groups, now);
  const { place, labels } = axis([...edges(drawn), ...obstacles.flatMap(({ sinceTimestamp, untilTimestamp }) => [sinceTimestamp, untilTimestamp ?? now])]);
  const kinds = [...new Set(obstacles.map(({ kind }) => kind))].sort();
  const laneTop = (kind) => BAR.top + BAR.height + 6 + LANE * kinds.indexOf(kind);
  const band = ({ kind, sinceTimestamp, sinceIsEstimate, untilTimestamp }) => {
    const box = across(place(sinceTimestamp), place(untilTimestamp ?? now), 0.4);
    const tone = isWaiting(kind) ? 'quiet' : 'bad';
    return h('g', {}, h('title', {}, `${OBSTACLES[kind]}, from ${time(sinceTimestamp)}${sinceIsEstimate ? ' or earlier' : ''}`),
      h('rect', { ...box, y: BAR.top - VEIL_OVERHANG, height: laneTop(kind) - BAR.top + VEIL_OVERHANG, class: `veil ${tone}` }),
      h('rect', { ...box, y: laneTop(kind), height: 8, class: `obstacle ${tone}` }));
  };
  const lane = (kind) => [
    h('rect', { x: 0, width: '100%', y: laneTop(kind), height: 8, class: 'lane' }),
    h('text', { x: 0, y: laneTop(kind) + 22 }, OBSTACLES[kind]),
  ];
  const totals = {};
  for (const [status, number] of groups.flatMap(countsOf)) totals[status] = (totals[status] ?? 0) + number;
  const legend = Object.entries(PART_STATUSES).filter(([status]) => totals[status]).map(([status, [word, tone]]) => [`${count(totals[status])} ${word.toLowerCase()}`, tone]);
  const [height, isNow] = [BAR.top + BAR.height + 8 + LANE * kinds.length, place(now) > 0 && place(now) < 100];
  return [
    h('svg', { class: 'chart', height, role: 'img', 'aria-label': `Parts over time: ${legend.map(([text]) => text).join(', ')}` },
      drawn.map((group) => bar(group, place, drawn.length <= MOST_FOR_GAPS)),
      kinds.map(lane),
      obstacles.map(band),
      isNow && h('line', { x1: `${place(now)}%`, x2: `${place(now)}%`, y1: 0, y2: BAR.top + BAR.height + 6, class: 'now' })),
    labels,
    h('p', { class: 'legend' }, legend.map(pill)),
    h('p', { class: 'faint' },
      isNow && 'The line is now. ',
      areGrouped(drawn) && 'Each bar is several parts. ',
      drawn.length < groups.length && `The axis ends before part ${count(groups[drawn.length].first)}.`),
  ];
}

const signed = (fraction) => `${fraction > 0 ? '+' : ''}${percent(fraction)}`;

/** Each fill as a dot, and each quote as a line across its part's window. `limitPrice` is null where each part has a limit of its own. */
export function priceChart(groups, limitPrice, unit) {
  const [fills, quoted] = ['priceOverLimit', 'quoteOverLimit'].map((name) => groups.filter((group) => group[name] !== null));
  if (fills.length + quoted.length === 0) return h('p', { class: 'faint' }, 'Nothing has traded yet.');
  const { place, labels } = axis(edges([...fills, ...quoted]));
  const [prices, quotes] = [fills.map(({ priceOverLimit }) => priceOverLimit), quoted.map(({ quoteOverLimit }) => quoteOverLimit)];
  const [low, high] = [Math.min(1, ...prices, ...quotes), Math.max(1, ...prices, ...quotes)];
  const y = (ratio) => PLOT.top + (high === low ? PLOT.height : (PLOT.height * (high - ratio)) / (high - low));
  const label = (ratio) => {
    const price = limitPrice && decimal((limitPrice * ratio).toLocaleString('en-US', { useGrouping: false, maximumSignificantDigits: 15 }));
    const gain = ratio === 1 ? 'Limit' : signed(ratio - 1);
    return price ? `${gain}: ${price} ${unit}` : gain;
  };
  const rule = (ratio, name) => h('line', { x1: 0, x2: '100%', y1: y(ratio), y2: y(ratio), class: name });
  const edge = (ratio, dy) => [ratio !== 1 && rule(ratio, 'grid'), h('text', { x: 0, y: y(ratio) + dy }, label(ratio))];
  const quote = (group) =>
    h('rect', { ...across(place(group.opensAt), place(group.closesAt), 0.4), y: y(group.quoteOverLimit) - 1.5, height: 3, class: 'quote' },
      h('title', {}, `${nameOf(group)}, quoted at posting. ${label(group.quoteOverLimit)}`));
  // In a group, the quotes and the fills may be those of different parts.
  const againstQuote = ({ parts, priceOverLimit, quoteOverLimit }) =>
    (parts === 1 && quoteOverLimit ? `, which is ${signed(priceOverLimit / quoteOverLimit - 1)} against its quote` : '');
  const dot = (group) =>
    h('circle', { cx: `${place((group.opensAt + group.closesAt) / 2)}%`, cy: y(group.priceOverLimit), r: fills.length > MOST_FOR_GAPS ? 2.5 : 4.5, class: 'fill good' },
      h('title', {}, `${nameOf(group)}. ${label(group.priceOverLimit)}${againstQuote(group)}`));
  const range = (name, ratios) => ratios.length > 0 && `${name}, from ${label(Math.min(...ratios))} to ${label(Math.max(...ratios))}`;
  const told = [range('Prices of fills', prices), range('Quotes', quotes)].filter(Boolean).join('. ');
  return [
    h('svg', { class: 'chart', height: PLOT.top + PLOT.height + 22, role: 'img', 'aria-label': told },
      high > low && edge(high, -10), edge(low, 17), rule(1, 'limit'), quoted.map(quote), fills.map(dot)),
    labels,
    h('p', { class: 'faint' },
      fills.length > 0 ? 'Dots are fills. ' : 'Nothing has traded yet. ',
      quoted.length > 0 && 'Bars are quotes at posting. ',
      'The dashed line is the limit. ',
      areGrouped(groups) && 'Each mark is the mean of several parts.'),
  ];
}
