// The line under the header, which says how far the page can be trusted.
import { h, pill } from './dom.js';
import { duration, time } from './format.js';
import { HEALTHS, chainName } from './words.js';

function whyBehind({ health, reasons, ageSeconds, progressText }) {
  // What fails may be the orderbook or the database, while blocks arrive on time. The first reason names it.
  if (health === 'failing' && reasons.length > 0) return reasons[0].replace(/\.$/, '');
  if (ageSeconds === null) return 'nothing of it is known';
  if (health === 'catching_up') return `orders may be missing${progressText ? ` (${progressText})` : ''}`;
  return `its newest block is ${duration(ageSeconds)} old`;
}

export function healthLine(chains) {
  const ailing = chains.filter(({ health }) => health !== 'live');
  if (chains.length === 0) return h('p', { key: 'none', class: 'notice warn' }, 'No chain is indexed yet.');
  if (ailing.length === 0) return h('p', { key: 'live', class: 'notice' }, pill(HEALTHS.live), ' ', chains.map(({ id, name }) => chainName(id, name)).join(', '));
  const line = (chain) => h('span', { key: chain.id }, pill(HEALTHS[chain.health]), ` ${chainName(chain.id, chain.name)}: ${whyBehind(chain)}. `);
  return h('p', { key: 'ailing', class: 'notice warn' }, ailing.map(line), h('a', { key: 'more', href: '/dashboard/operator' }, 'Details'));
}

export const unknownHealthLine = (error) =>
  h('p', { key: 'unknown', class: 'notice bad' }, pill(['Unknown', 'bad']), ` The chains' health cannot be read: ${error.message}.`);

export const outageLine = (error, updatedAt) =>
  h('p', { key: 'outage', class: 'notice bad' }, pill(['Out of date', 'bad']),
    ` The page cannot be updated: ${error.message}.`, updatedAt && ` What it shows is from ${time(updatedAt / 1000)}.`);
