// An order's timeline, newest first. The server writes the sentences, and merges consecutive parts that ended the same way.
import { h, pager, withParameters } from './dom.js';
import { count, outLink, time } from './format.js';
import { isWaiting, onChainExplorer } from './words.js';

export const TIMELINE_PAGE = 40;
const TONES = { part_posted: 'busy', part_traded: 'good', part_expired: 'warn', part_cancelled: 'gone', obstacle_opened: 'bad', cancelled: 'gone' };

function entry({ position, kind, text, timestamp, timestampIsEstimate, isRetracted, obstacleKind, txHash }, chainId) {
  return h('li', { key: position },
    h('span', { class: 'faint' }, timestampIsEstimate && 'Estimated: ', time(timestamp) ?? 'Time not known yet'),
    h('span', { class: `event ${(!isWaiting(obstacleKind) && TONES[kind]) || 'quiet'}` },
      isRetracted ? [h('s', {}, text), ' This was taken back.'] : text,
      txHash && outLink(onChainExplorer(chainId, `tx/${txHash}`), 'Transaction')));
}

export function timeline({ totalCount, items }, chainId) {
  const newestPage = withParameters({ before: null });
  if (items.length === 0) return h('p', { key: 'empty' }, 'There are no entries this far back. ', h('a', { href: newestPage }, 'Go to the newest'), '.');
  const [newest, oldest] = [items[0].position, items.at(-1).position];
  const newer = newest + TIMELINE_PAGE < totalCount ? withParameters({ before: newest + TIMELINE_PAGE + 1 }) : newestPage;
  const links = [['Newer', newest < totalCount && newer], ['Older', oldest > 1 && withParameters({ before: oldest })]];
  const pagerAt = (side) => totalCount > items.length && pager(`${count(oldest)} to ${count(newest)} of ${count(totalCount)} entries`, links, side);
  return [pagerAt('above'), h('ol', { key: 'entries', class: 'timeline' }, items.map((item) => entry(item, chainId))), pagerAt('below')];
}
