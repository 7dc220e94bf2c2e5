// The banner under the header. It tells the reader whether the data on the page is up to date.
import { h, pill } from './dom.js';
import { duration, time } from './format.js';
import { HEALTHS, chainName } from './words.js';

function whyNotLive({ health, reasons, ageSeconds, progressText }) {
  // A chain can fail because of the orderbook or the database while its blocks still arrive on time. The block's age would
  // then explain nothing, so show the server's first reason.
  if (health === 'failing' && reasons.length > 0) return reasons[0].replace(/\.$/, '');
  if (ageSeconds === null) return 'nothing of it is known';
  if (health === 'catching_up') return `orders may be missing${progressText ? ` (${progressText})` : ''}`;
  return `its newest block is ${duration(ageSeconds)} old`;
}

export function healthBanner(chains) {
  const notLive = chains.filter(({ health }) => health !== 'live');
  if (chains.length === 0) return h('p', { key: 'none', class: 'notice warn' }, 'No chain is indexed yet.');
  if (notLive.length === 0) return h('p', { key: 'live', class: 'notice' }, pill(HEALTHS.live), ' ', chains.map(({ id, name }) => chainName(id, name)).join(', '));
  const line = (chain) => h('span', { key: chain.id }, pill(HEALTHS[chain.health]), ` ${chainName(chain.id, chain.name)}: ${whyNotLive(chain)}. `);
  return h('p', { key: 'notLive', class: 'notice warn' }, notLive.map(line), h('a', { key: 'more', href: '/dashboard/operator' }, 'Details'));
}

export const unknownHealthBanner = (error) =>
  h('p', { key: 'unknown', class: 'notice bad' }, pill(['Unknown', 'bad']), ` The chains' health cannot be read: ${error.message}.`);

export const outageBanner = (error, updatedAt) =>
  h('p', { key: 'outage', class: 'notice bad' }, pill(['Out of date', 'bad']),
    ` The page cannot be updated: ${error.message}.`, updatedAt && ` What it shows is from ${time(updatedAt / 1000)}.`);
