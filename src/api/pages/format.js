// Formats amounts, times and ids for display.
import { h } from './dom.js';

const SIGNIFICANT_DIGITS = 6;
const MAX_SYMBOL_CHARS = 20;

export const count = (number) => Number(number).toLocaleString('en-US');

export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? '' : 's'}`;

export const short = (id) => (id.length > 14 ? `${id.slice(0, 6)}…${id.slice(-6)}` : id);

/**
 * Formats a decimal string with thousands separators, and cuts its fraction to about six significant digits. For example,
 * "1234.56789" becomes "1,234.56".
 */
export function decimal(text) {
  const [whole, fraction = ''] = text.replace('-', '').split('.');
  const digits = whole === '0' ? fraction.search(/[1-9]|$/) + SIGNIFICANT_DIGITS : Math.max(2, SIGNIFICANT_DIGITS - whole.length);
  const rest = fraction.slice(0, digits).replace(/0+$/, '');
  return (text.startsWith('-') ? '-' : '') + BigInt(whole).toLocaleString('en-US') + (rest && `.${rest}`);
}

export function symbol(token) {
  if (!token?.symbol) return token?.address ? `token ${short(token.address)}` : 'an unknown token';
  const chars = [...token.symbol];
  // Anyone can choose a token's symbol. Wrap one that is not ASCII in Unicode isolate marks, so that right-to-left text cannot
  // reorder the words around it.
  const shown = chars.slice(0, MAX_SYMBOL_CHARS).join('') + (chars.length > MAX_SYMBOL_CHARS ? '…' : '');
  return /^[ -~]*$/.test(shown) ? shown : `\u2068${shown}\u2069`;
}

/** Names the tokens that a generator trades, if its input fixes them. `token` finds a token by its chain id and address. */
export function pairName({ chainId, summary, decodedParams }, token) {
  const [{ sellToken, buyToken }, { tokenA, tokenB }] = [summary ?? {}, decodedParams ?? {}];
  if (sellToken && buyToken) return `${symbol(sellToken)} → ${symbol(buyToken)}`;
  return tokenA && tokenB && `${symbol(token(chainId, tokenA))} ⇄ ${symbol(token(chainId, tokenB))}`;
}

/** Converts a token's smallest units to whole tokens. For example, 1500000 with 6 decimals becomes "1.5". */
export function wholeTokens(units, token) {
  const decimals = token?.decimals ?? 0;
  const digits = String(units).replace('-', '').padStart(decimals + 1, '0');
  const point = digits.length - decimals;
  return decimal(`${BigInt(units) < 0n ? '-' : ''}${digits.slice(0, point)}.${digits.slice(point)}`);
}

/** Formats an amount with its symbol. If the token's decimals are unknown, it shows the raw number as "units of" the token. */
export function amount(units, token) {
  if (units === null || units === undefined) return null;
  return `${wholeTokens(units, token)} ${Number.isInteger(token?.decimals) ? '' : 'units of '}${symbol(token)}`;
}

export const amountOutOf = (units, whole, token) => `${wholeTokens(units ?? 0, token)} of ${amount(whole, token)}`;

export const percent = (fraction) => `${(100 * fraction).toLocaleString('en-US', { maximumSignificantDigits: Math.abs(fraction) < 0.1 ? 2 : 3 })}%`;

const TIME = new Intl.DateTimeFormat('en-GB', {
  year: 'numeric', month: 'short', day: 'numeric', hour: '2-digit', minute: '2-digit', second: '2-digit', timeZoneName: 'short',
});

export const time = (seconds) => (seconds ? TIME.format(1000 * Number(seconds)) : null);

/** Rewrites the UTC times in the server's sentences in the reader's time zone, which the rest of the page uses. */
export const inLocalTime = (text) => text.replace(/\d{1,2} [A-Z][a-z]{2} \d{4}, \d\d:\d\d:\d\d UTC/g, (utc) => time(Date.parse(utc) / 1000) ?? utc);

export function duration(seconds) {
  const units = [['year', 31_536_000], ['day', 86_400], ['hour', 3600], ['minute', 60]];
  const [unit, size] = units.find(([, size]) => seconds >= 2 * size) ?? ['second', 1];
  return counted(Math.max(0, Math.floor(seconds / size)), unit);
}

export const copyable = (id) =>
  id && h('button', { type: 'button', class: 'id', 'data-copy': id, title: id, 'aria-label': `Copy ${id}` }, short(id));

export const outLink = (href, label) => href && h('a', { href, target: '_blank', rel: 'noreferrer', class: 'out' }, label);
