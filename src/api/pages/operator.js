// The operator's page: chains, errors and actors.
import { rest } from './api.js';
import { card, foldedCard, h, pill, table } from './dom.js';
import { count, duration, time } from './format.js';
import { HEALTHS, chainName } from './words.js';

const ACTOR_STATES = {
  starting: ['Starting', 'busy'],
  running: ['Running', 'good'],
  standby: ['Standing by', 'quiet'],
  paused: ['Paused', 'warn'],
  restarting: ['Restarting', 'bad'],
  stopped: ['Stopped', 'quiet'],
};

/** The server puts commands between backticks. */
const withCode = (text) => text.split('`').map((piece, index) => (index % 2 ? h('code', {}, piece) : piece));

const chainCard = ({ id, name, health, reasons, block, ageSeconds, progress, progressText }) =>
  h('section', { key: id, class: 'card' },
    h('h2', { key: 'name' }, chainName(id, name), ' ', pill(HEALTHS[health])),
    block !== null && h('p', { key: 'block' }, `Block ${count(block)}, ${duration(ageSeconds)} old`),
    progress && [
      h('progress', { key: 'bar', max: progress.totalBlocks, value: progress.totalBlocks - progress.blocksLeft, 'aria-label': 'Blocks indexed' }),
      h('p', { key: 'left' }, progressText),
    ],
    h('ul', { key: 'reasons', class: 'faint' }, reasons.map((reason) => h('li', {}, withCode(reason)))));

const keyOf = ({ chain, name }) => `${chain} ${name}`;

/** An error is over once the actor has finished some work since. */
const isFailing = ({ lastError, lastErrorAt, lastProgress }) => Boolean(lastError) && !(lastProgress > lastErrorAt);

function errors(actors) {
  const failed = actors.filter(({ lastError }) => lastError).sort((a, b) => isFailing(b) - isFailing(a) || b.lastErrorAt - a.lastErrorAt);
  const row = (actor) => [
    keyOf(actor), pill(isFailing(actor) ? ['Current', 'bad'] : ['Over', 'quiet']), time(actor.lastErrorAt), actor.chain ?? 'All', actor.name,
    h('span', { class: !isFailing(actor) && 'faint' }, actor.lastError),
  ];
  return failed.length ? table(['State', 'When', 'Chain', 'Actor', 'Last error'], failed.map(row)) : h('p', {}, 'None since this process started.');
}

const actorRow = (actor) =>
  [keyOf(actor), actor.name, pill(ACTOR_STATES[actor.state]), count(actor.restarts), count(actor.messagesHandled), count(actor.workWaiting), time(actor.lastProgress) ?? 'Never'];

/** Counts the actors' states, failures and restarts, so that trouble shows while their table is folded away. */
function tally(actors) {
  const inState = Object.entries(ACTOR_STATES).map(([name, [word, tone]]) => [actors.filter(({ state }) => state === name).length, word.toLowerCase(), tone]);
  const restarts = actors.reduce((sum, actor) => sum + actor.restarts, 0);
  const counts = [...inState, [actors.filter(isFailing).length, 'failing', 'bad'], [restarts, restarts === 1 ? 'restart' : 'restarts', 'warn']];
  return counts.filter(([number]) => number > 0).map(([number, word, tone]) => [' ', pill([`${count(number)} ${word}`, tone])]);
}

export async function operatorView({ chains }) {
  const actors = await rest('actors');
  const tree = (chain) => {
    const own = actors.filter((actor) => actor.chain === chain);
    const title = chain ? `Actors of ${chainName(chains.find(({ name }) => name === chain)?.id, chain)}` : 'Shared actors';
    return foldedCard(chain ?? 'shared', [title, tally(own)], table(['Actor', 'State', 'Restarts', 'Handled', 'Waiting', 'Last progress'], own.map(actorRow)));
  };
  return {
    title: 'Operator',
    content: [
      h('h1', { key: 'title' }, 'Operator'),
      h('div', { key: 'chains', class: 'columns narrow' }, chains.map(chainCard)),
      actors.length ? card('Errors', errors(actors)) : h('p', { key: 'serving' }, 'This process only serves, so it has no actors.'),
      [...new Set(actors.map(({ chain }) => chain))].map(tree),
    ],
  };
}
