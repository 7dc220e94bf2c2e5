// The page of one flash-loan order.
import { Refusal, graphql, loadTokens } from './api.js';
import { card, detailList, h, pill } from './dom.js';
import { chainIdIn } from './filters.js';
import { amount, copyable, outLink, time } from './format.js';
import { STATES, chainName, loanName, notFound, onChainExplorer, onCowExplorer } from './words.js';

const LOAN_QUERY = `query ($chain: Float!, $uid: String!) { loan: flashLoanOrder(chainId: $chain, orderUid: $uid) {
  chainId orderUid type owner adapter sellToken buyToken executedSellAmount executedBuyAmount sellAmountIntended buyAmountIntended txHash blockTimestamp
} }`;

export async function flashLoanView({ path: [chain = '', uid = ''], chains }) {
  const { loan } = await graphql(LOAN_QUERY, { chain: chainIdIn(chain), uid });
  if (!loan) throw new Refusal(notFound('flash loan', chain, chains));
  const { chainId, orderUid, txHash, owner } = loan;
  const token = await loadTokens([loan]);
  const [sold, bought] = [token(chainId, loan.sellToken), token(chainId, loan.buyToken)];
  const title = loanName(loan.type);
  const sentence = `Sold ${amount(loan.executedSellAmount, sold)} for ${amount(loan.executedBuyAmount, bought)} on ${time(loan.blockTimestamp)}.`;
  return {
    title,
    content: [
      h('h1', { key: 'title' }, title, ' ', pill(STATES.filled), ' ', h('span', { class: 'faint' }, chainName(chainId))),
      h('section', { key: 'standing', class: 'card standing good' }, h('p', { class: 'sentence' }, sentence)),
      card('Details', detailList([
        ['To sell', amount(loan.sellAmountIntended, sold)],
        ['To buy', amount(loan.buyAmountIntended, bought)],
        ['User', owner && [copyable(owner), h('a', { class: 'out', href: `/dashboard?q=${owner}` }, 'All orders')]],
        ['Adapter', copyable(loan.adapter)],
        ['Order', [copyable(orderUid), outLink(onCowExplorer(chainId, `orders/${orderUid}`), 'CoW')]],
        ['Transaction', [copyable(txHash), outLink(onChainExplorer(chainId, `tx/${txHash}`), 'Explorer')]],
      ])),
    ],
  };
}
