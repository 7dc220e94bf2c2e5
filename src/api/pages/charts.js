// The two charts on an order's page: its parts over time, and the prices of its fills. The server merges the parts into at
// most 120 groups, so even a very long order is quick to draw.
import { h, pill } from './dom.js';
import { count, decimal, percent, time } from './format.js';
import { OBSTACLES, PART_STATUSES, isWaiting } from './words.js';

// Sizes are in pixels. Under the bars of the parts, each kind of obstacle has a horizontal lane.
const BAR = { top: 8, height: 64 };
const LANE_HEIGHT = 30;
const PLOT = { top: 22, height: 96 };
/** With more groups than this, bars lose the gaps between them and dots get smaller. */
const MAX_UNCROWDED_GROUPS = 60;
/** How far an obstacle's shading reaches above the bars. */
const SHADE_OVERHANG = 6;
const MIN_GROUPS_DRAWN = 12;

/**
 * Makes a time axis that spans these Unix times. `xOf` turns a time into a percentage of the chart's width, and `labels` is
 * the line of text under the chart.
 */
function axis(times) {
  const [from, to] = [Math.min(...times), Math.max(...times)];
  const xOf = (seconds) => 100 * Math.min(1, Math.max(0, (seconds - from) / Math.max(1, to - from)));
  return { xOf, labels: h('p', { class: 'axis faint' }, h('span', {}, time(from)), h('span', {}, time(to))) };
}

const windowTimes = (groups) => groups.flatMap(({ opensAt, closesAt }) => [opensAt, closesAt]);
const areGrouped = (groups) => groups.some(({ parts }) => parts > 1);
const horizontalSpan = (from, to, minWidth) => ({ x: `${Math.min(from, 100 - minWidth)}%`, width: `${Math.max(minWidth, to - from)}%` });
const nameOf = ({ first, parts }) => (parts === 1 ? `Part ${count(first)}` : `Parts ${count(first)} to ${count(first + parts - 1)}`);

function countsOf({ parts, filled, open, expired, cancelled }) {
  const counts = { fulfilled: filled, open, expired, cancelled, unconfirmed: parts - filled - open - expired - cancelled };
  return Object.entries(counts).filter(([, number]) => number > 0);
}

function bar(group, xOf, hasGap) {
  let y = BAR.top + BAR.height;
  const slices = countsOf(group).map(([status, number]) => {
    const height = (BAR.height * number) / group.parts;
    const box = { ...horizontalSpan(xOf(group.opensAt), xOf(group.closesAt), 0.3), y: (y -= height), height };
    return h('rect', { ...box, class: `part ${PART_STATUSES[status][1]}${hasGap ? ' separated' : ''}` });
  });
  const description = countsOf(group).map(([status, number]) => `${count(number)} ${PART_STATUSES[status][0].toLowerCase()}`);
  return h('g', {}, h('title', {}, `${nameOf(group)}: ${description.join(', ')}`), slices);
}

/**
 * The groups to draw. For a long order that has just begun we draw only the start, because the parts that have opened would
 * otherwise be too narrow to see.
 */
function groupsToDraw(groups, now) {
  if (groups.length <= MAX_UNCROWDED_GROUPS) return groups;
  return groups.slice(0, Math.max(MIN_GROUPS_DRAWN, 2 * groups.filter(({ opensAt }) => opensAt <= now).length));
}

export function timeChart(groups, obstacles, now) {
  const drawn = groupsToDraw(groups, now);
  const { xOf, labels } = axis([...windowTimes(drawn), ...obstacles.flatMap(({ sinceTimestamp, untilTimestamp }) => [sinceTimestamp, untilTimestamp ?? now])]);
  const kinds = [...new Set(obstacles.map(({ kind }) => kind))].sort();
  const laneTop = (kind) => BAR.top + BAR.height + 6 + LANE_HEIGHT * kinds.indexOf(kind);
  const band = ({ kind, sinceTimestamp, sinceIsEstimate, untilTimestamp }) => {
    const box = horizontalSpan(xOf(sinceTimestamp), xOf(untilTimestamp ?? now), 0.4);
    const tone = isWaiting(kind) ? 'quiet' : 'bad';
    return h('g', {}, h('title', {}, `${OBSTACLES[kind]}, from ${time(sinceTimestamp)}${sinceIsEstimate ? ' or earlier' : ''}`),
      h('rect', { ...box, y: BAR.top - SHADE_OVERHANG, height: laneTop(kind) - BAR.top + SHADE_OVERHANG, class: `obstacle-shade ${tone}` }),
      h('rect', { ...box, y: laneTop(kind), height: 8, class: `obstacle ${tone}` }));
  };
  const lane = (kind) => [
    h('rect', { x: 0, width: '100%', y: laneTop(kind), height: 8, class: 'lane' }),
    h('text', { x: 0, y: laneTop(kind) + 22 }, OBSTACLES[kind]),
  ];
  const totals = {};
  for (const [status, number] of groups.flatMap(countsOf)) totals[status] = (totals[status] ?? 0) + number;
  const legend = Object.entries(PART_STATUSES).filter(([status]) => totals[status]).map(([status, [word, tone]]) => [`${count(totals[status])} ${word.toLowerCase()}`, tone]);
  const [height, showsNow] = [BAR.top + BAR.height + 8 + LANE_HEIGHT * kinds.length, xOf(now) > 0 && xOf(now) < 100];
  return [
    h('svg', { class: 'chart', height, role: 'img', 'aria-label': `Parts over time: ${legend.map(([text]) => text).join(', ')}` },
      drawn.map((group) => bar(group, xOf, drawn.length <= MAX_UNCROWDED_GROUPS)),
      kinds.map(lane),
      obstacles.map(band),
      showsNow && h('line', { x1: `${xOf(now)}%`, x2: `${xOf(now)}%`, y1: 0, y2: BAR.top + BAR.height + 6, class: 'now' })),
    labels,
    h('p', { class: 'legend' }, legend.map(pill)),
    h('p', { class: 'faint' },
      showsNow && 'The line is now. ',
      areGrouped(drawn) && 'Each bar is several parts. ',
      drawn.length < groups.length && `The axis ends before part ${count(groups[drawn.length].first)}.`),
  ];
}

const signed = (fraction) => `${fraction > 0 ? '+' : ''}${percent(fraction)}`;

/**
 * Draws each fill as a dot, and each quote as a line across its part's window. `limitPrice` is null if each part has its own
 * limit.
 */
export function priceChart(groups, limitPrice, unit) {
  const [fills, quoted] = ['priceOverLimit', 'quoteOverLimit'].map((name) => groups.filter((group) => group[name] !== null));
  if (fills.length + quoted.length === 0) return h('p', { class: 'faint' }, 'Nothing has traded yet.');
  const { xOf, labels } = axis(windowTimes([...fills, ...quoted]));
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
    h('rect', { ...horizontalSpan(xOf(group.opensAt), xOf(group.closesAt), 0.4), y: y(group.quoteOverLimit) - 1.5, height: 3, class: 'quote' },
      h('title', {}, `${nameOf(group)}, quoted at posting. ${label(group.quoteOverLimit)}`));
  // Compare a fill with its quote only for a single part. In a group, the quotes and the fills may belong to different parts.
  const againstQuote = ({ parts, priceOverLimit, quoteOverLimit }) =>
    (parts === 1 && quoteOverLimit ? `, which is ${signed(priceOverLimit / quoteOverLimit - 1)} against its quote` : '');
  const dot = (group) =>
    h('circle', { cx: `${xOf((group.opensAt + group.closesAt) / 2)}%`, cy: y(group.priceOverLimit), r: fills.length > MAX_UNCROWDED_GROUPS ? 2.5 : 4.5, class: 'fill good' },
      h('title', {}, `${nameOf(group)}. ${label(group.priceOverLimit)}${againstQuote(group)}`));
  const range = (name, ratios) => ratios.length > 0 && `${name}, from ${label(Math.min(...ratios))} to ${label(Math.max(...ratios))}`;
  const description = [range('Prices of fills', prices), range('Quotes', quotes)].filter(Boolean).join('. ');
  return [
    h('svg', { class: 'chart', height: PLOT.top + PLOT.height + 22, role: 'img', 'aria-label': description },
      high > low && edge(high, -10), edge(low, 17), rule(1, 'limit'), quoted.map(quote), fills.map(dot)),
    labels,
    h('p', { class: 'faint' },
      fills.length > 0 ? 'Dots are fills. ' : 'Nothing has traded yet. ',
      quoted.length > 0 && 'Bars are quotes at posting. ',
      'The dashed line is the limit. ',
      areGrouped(groups) && 'Each mark is the mean of several parts.'),
  ];
}
