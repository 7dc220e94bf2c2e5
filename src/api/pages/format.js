// Amounts, times and ids as people read them.
import { h } from './dom.js';

const SIGNIFICANT_DIGITS = 6;
const MOST_SYMBOL_CHARS = 20;

export const count = (number) => Number(number).toLocaleString('en-US');

export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? '' : 's'}`;

export const short = (id) => (id.length > 14 ? `${id.slice(0, 6)}…${id.slice(-6)}` : id);

/** Decimal text with its whole part in groups, and no more digits than tell something. */
export function decimal(text) {
  const [whole, fraction = ''] = text.replace('-', '').split('.');
  const digits = whole === '0' ? fraction.search(/[1-9]|$/) + SIGNIFICANT_DIGITS : Math.max(2, SIGNIFICANT_DIGITS - whole.length);
  const rest = fraction.slice(0, digits).replace(/0+$/, '');
  return (text.startsWith('-') ? '-' : '') + BigInt(whole).toLocaleString('en-US') + (rest && `.${rest}`);
}

export function symbol(token) {
  if (!token?.symbol) return token?.address ? `token ${short(token.address)}` : 'an unknown token';
  const chars = [...token.symbol];
  // The isolates keep right-to-left text from rearranging the words around it.
  const shown = chars.slice(0, MOST_SYMBOL_CHARS).join('') + (chars.length > MOST_SYMBOL_CHARS ? '…' : '');
  return /^[ -~]*$/.test(shown) ? shown : `\u2068${shown}\u2069`;
}

/** The tokens that a generator trades, if its input fixes them. `token` looks one up by its chain and address. */
export function pairName({ chainId, summary, decodedParams }, token) {
  const [{ sellToken, buyToken }, { tokenA, tokenB }] = [summary ?? {}, decodedParams ?? {}];
  if (sellToken && buyToken) return `${symbol(sellToken)} → ${symbol(buyToken)}`;
  return tokenA && tokenB && `${symbol(token(chainId, tokenA))} ⇄ ${symbol(token(chainId, tokenB))}`;
}

export function figure(units, token) {
  const decimals = token?.decimals ?? 0;
  const digits = String(units).replace('-', '').padStart(decimals + 1, '0');
  const point = digits.length - decimals;
  return decimal(`${BigInt(units) < 0n ? '-' : ''}${digits.slice(0, point)}.${digits.slice(point)}`);
}

/** Without decimals, nobody knows how many tokens that is. */
export function amount(units, token) {
  if (units === null || units === undefined) return null;
  return `${figure(units, token)} ${Number.isInteger(token?.decimals) ? '' : 'units of '}${symbol(token)}`;
}

export const amountOutOf = (units, whole, token) => `${figure(units ?? 0, token)} of ${amount(whole, token)}`;

export const percent = (fraction) => `${(100 * fraction).toLocaleString('en-US', { maximumSignificantDigits: Math.abs(fraction) < 0.1 ? 2 : 3 })}%`;

const TIME = new Intl.DateTimeFormat('en-GB', {
  year: 'numeric', month: 'short', day: 'numeric', hour: '2-digit', minute: '2-digit', second: '2-digit', timeZoneName: 'short',
});

export const time = (seconds) => (seconds ? TIME.format(1000 * Number(seconds)) : null);

/** The server's sentences give times in UTC. The rest of the page uses the reader's own zone. */
export const inLocalTime = (text) => text.replace(/\d{1,2} [A-Z][a-z]{2} \d{4}, \d\d:\d\d:\d\d UTC/g, (utc) => time(Date.parse(utc) / 1000) ?? utc);

export function duration(seconds) {
  const units = [['year', 31_536_000], ['day', 86_400], ['hour', 3600], ['minute', 60]];
  const [unit, size] = units.find(([, size]) => seconds >= 2 * size) ?? ['second', 1];
  return counted(Math.max(0, Math.floor(seconds / size)), unit);
}

export const copyable = (id) =>
  id && h('button', { type: 'button', class: 'id', 'data-copy': id, title: id, 'aria-label': `Copy ${id}` }, short(id));

export const outLink = (href, label) => href && h('a', { href, target: '_blank', rel: 'noreferrer', class: 'out' }, label);
