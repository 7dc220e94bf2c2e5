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

const ERROR_STATES = { current: ['Current', 'bad'], notRepeated: ['Not repeated', 'quiet'], over: ['Over', 'quiet'] };
/** An actor retries failed work within this time, so an error whose cause remains would have been reported again. */
const REPEATED_WITHIN_SECONDS = 60;

/** The server puts commands between backticks in its messages. Show those as code. */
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

/**
 * Adds `errorState` to each actor that has had an error. The error is over once the actor has finished some work since.
 * An idle actor, such as WebhookSender without webhooks, never finishes any, so its old error is only "not repeated".
 */
function withErrorStates(actors) {
  // The reader's clock may be wrong, so the newest time that any actor reports serves as the server's time.
  const now = Math.max(...actors.flatMap(({ lastProgress, lastErrorAt }) => [lastProgress ?? 0, lastErrorAt ?? 0]));
  const errorState = ({ state, workWaiting, lastErrorAt, lastProgress }) => {
    if (lastProgress > lastErrorAt) return 'over';
    const isIdle = workWaiting === 0 && state !== 'restarting';
    return isIdle && now - lastErrorAt > REPEATED_WITHIN_SECONDS ? 'notRepeated' : 'current';
  };
  return actors.map((actor) => ({ ...actor, errorState: actor.lastError ? errorState(actor) : null }));
}

const isFailing = ({ errorState }) => errorState === 'current';

function errorsTable(actors) {
  const failed = actors.filter(({ lastError }) => lastError).sort((a, b) => isFailing(b) - isFailing(a) || b.lastErrorAt - a.lastErrorAt);
  const row = (actor) => [
    keyOf(actor), pill(ERROR_STATES[actor.errorState]), time(actor.lastErrorAt), actor.chain ?? 'All', actor.name,
    h('span', { class: !isFailing(actor) && 'faint' }, actor.lastError),
  ];
  return failed.length ? table(['State', 'When', 'Chain', 'Actor', 'Last error'], failed.map(row)) : h('p', {}, 'None since this process started.');
}

const actorRow = (actor) =>
  [keyOf(actor), actor.name, pill(ACTOR_STATES[actor.state]), count(actor.restarts), count(actor.messagesHandled), count(actor.workWaiting), time(actor.lastProgress) ?? 'Never'];

/** Counts the actors by state, and their failures and restarts, so that trouble shows while their table is folded. */
function statusCounts(actors) {
  const inState = Object.entries(ACTOR_STATES).map(([name, [word, tone]]) => [actors.filter(({ state }) => state === name).length, word.toLowerCase(), tone]);
  const restarts = actors.reduce((sum, actor) => sum + actor.restarts, 0);
  const counts = [...inState, [actors.filter(isFailing).length, 'failing', 'bad'], [restarts, restarts === 1 ? 'restart' : 'restarts', 'warn']];
  return counts.filter(([number]) => number > 0).map(([number, word, tone]) => [' ', pill([`${count(number)} ${word}`, tone])]);
}

export async function operatorView({ chains }) {
  const actors = withErrorStates(await rest('actors'));
  const actorsCard = (chain) => {
    const ofChain = actors.filter((actor) => actor.chain === chain);
    const title = chain ? `Actors of ${chainName(chains.find(({ name }) => name === chain)?.id, chain)}` : 'Shared actors';
    return foldedCard(chain ?? 'shared', [title, statusCounts(ofChain)], table(['Actor', 'State', 'Restarts', 'Handled', 'Waiting', 'Last progress'], ofChain.map(actorRow)));
  };
  return {
    title: 'Operator',
    content: [
      h('h1', { key: 'title' }, 'Operator'),
      h('div', { key: 'chains', class: 'columns narrow' }, chains.map(chainCard)),
      actors.length ? card('Errors', errorsTable(actors)) : h('p', { key: 'serving' }, 'This process only serves, so it has no actors.'),
      [...new Set(actors.map(({ chain }) => chain))].map(actorsCard),
    ],
  };
}
