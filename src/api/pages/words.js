// The labels that the pages show for the API's enum values, and links to block explorers.

/** Each value is `[label, tone]`, where the tone is one of the colour classes in style.css. */
export const STATES = {
  trading: ['Trading', 'busy'],
  blocked: ['Blocked', 'bad'],
  waiting: ['Waiting', 'busy'],
  scheduled: ['Not started', 'quiet'],
  filled: ['Filled', 'good'],
  partially_filled: ['Partly filled', 'warn'],
  expired: ['Expired', 'warn'],
  cancelled: ['Cancelled', 'gone'],
  invalid: ['Invalid', 'bad'],
};

export const PART_STATUSES = {
  fulfilled: ['Filled', 'good'],
  open: ['Open', 'busy'],
  unconfirmed: ['Not posted yet', 'quiet'],
  expired: ['Expired', 'warn'],
  cancelled: ['Cancelled', 'gone'],
};

export const HEALTHS = {
  live: ['Live', 'good'],
  catching_up: ['Catching up', 'warn'],
  stalled: ['No new blocks', 'bad'],
  failing: ['Failing', 'bad'],
  paused: ['Paused', 'warn'],
  unreached: ['Never reached', 'bad'],
};

export const TYPES = {
  TWAP: 'TWAP',
  StopLoss: 'Stop-loss',
  PerpetualSwap: 'Perpetual swap',
  GoodAfterTime: 'Good after time',
  TradeAboveThreshold: 'Trade above threshold',
  CirclesBackingOrder: 'Circles backing',
  SwapOrderHandler: 'Swap order',
  ERC4626CowSwapFeeBurner: 'Vault fee burner',
  CurveCowSwapBurner: 'Curve fee burner',
  BalancerCowSwapFeeBurner: 'Balancer fee burner',
  CowAmmConstantProduct: 'CoW AMM',
  Unknown: 'Unknown type',
};

const LOAN_TYPES = { RepayWithCollateral: 'repay with collateral', CollateralSwap: 'collateral swap', DebtSwap: 'debt swap' };

const REASONS = {
  partially_filled: 'It traded only in part',
  never_posted: 'Nobody posted it',
  posted_not_filled: 'No solver took it',
  parent_removed: 'The whole order was cancelled',
  invalidated: 'Its owner cancelled it on chain',
  cancelled_on_orderbook: 'It was cancelled on the orderbook',
};

export const OBSTACLES = {
  balance: 'Too few funds',
  allowance: 'No approval',
  fallback_handler: 'Safe not set up',
  domain_verifier: 'Safe has no verifier',
  swap_guard: 'Refused by its swap guard',
  signature: 'Signature not accepted',
  condition: 'Condition not met',
  funder_balance: 'Funder has too few funds',
  funder_allowance: 'No approval by the funder',
  not_posted: 'Not posted',
  too_small: 'Too small for the network fee at posting',
  price: 'Limit beyond the market at posting',
  refused: 'Refused by the orderbook',
};

/** Whether an obstacle only makes the order wait, for its condition or its price. The owner has nothing to fix then. */
export const isWaiting = (kind) => kind === 'condition' || kind === 'price';

const CAUSES = { ...OBSTACLES, no_obstacle: 'Nothing was in its way', unobserved: 'The cause was not observed' };

export const typeName = (type) => TYPES[type] ?? type;

export const loanName = (type) => (LOAN_TYPES[type] ? `Flash loan: ${LOAN_TYPES[type]}` : 'Flash loan');

/** Says in whole sentences why a part did not fill. */
export const whyUnfilled = ({ statusReason, cause }) => [REASONS[statusReason], CAUSES[cause]].filter(Boolean).map((text) => `${text}.`).join(' ');

/** For each chain id: the chain's name, its path prefix in CoW's explorer, and the host of its block explorer. */
const CHAINS = {
  1: ['Ethereum', '', 'etherscan.io'],
  56: ['BNB', 'bnb/', 'bscscan.com'],
  100: ['Gnosis', 'gc/', 'gnosis.blockscout.com'],
  137: ['Polygon', 'pol/', 'polygonscan.com'],
  4663: ['Robinhood'],
  8453: ['Base', 'base/', 'basescan.org'],
  9745: ['Plasma', 'plasma/', 'plasmascan.to'],
  42161: ['Arbitrum', 'arb1/', 'arbiscan.io'],
  43114: ['Avalanche', 'avax/', 'snowscan.xyz'],
  57073: ['Ink', 'ink/', 'explorer.inkonchain.com'],
  59144: ['Linea', 'linea/', 'lineascan.build'],
  11155111: ['Sepolia', 'sepolia/', 'sepolia.etherscan.io'],
};

/** The message for an id that was not found. `what` is the kind of thing, such as "order". */
export function notFound(what, chain, chains) {
  const known = chains.find(({ id }) => id === Number(chain));
  if (!known) return `“${chain}” is not the id of a chain that is indexed here. Check the address for a typing mistake`;
  const doubt = known.health === 'live' ? '' : '. That chain is not up to date, so it may also be too new';
  return `there is no ${what} with this id on ${chainName(known.id, known.name)}. Check the address for a typing mistake${doubt}`;
}

export const chainName = (id, configured) => CHAINS[id]?.[0] ?? configured ?? `Chain ${id}`;

export const onCowExplorer = (id, path) => (CHAINS[id]?.[1] === undefined ? null : `https://explorer.cow.fi/${CHAINS[id][1]}${path}`);

export const onChainExplorer = (id, path) => CHAINS[id]?.[2] && `https://${CHAINS[id][2]}/${path}`;
