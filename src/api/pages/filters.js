// Reads what people type or paste into the page's address.
import { Refusal } from './api.js';

const plain = (text) => text.toLowerCase().replace(/[^a-z0-9]/g, '');

/**
 * The value that the parameter `name` stands for, or undefined if it is not given.
 * Each option is a value followed by other names for it, and case makes no difference.
 * Any other text is refused, with a list of what is accepted.
 */
export function chosen(parameters, name, options) {
  const text = parameters.get(name);
  if (!text) return undefined;
  const found = options.find((names) => names.some((known) => plain(known) === plain(text)));
  if (found) return found[0];
  throw new Refusal(`“${text}” is not a known ${name}. These are accepted: ${options.map(([value]) => value).join(', ')}`);
}

/** The chain id in a page's address, or 0, which no chain has. */
export const chainIdIn = (text) => (/^\d{1,9}$/.test(text) ? Number(text) : 0);

export const hexWordsIn = (text) => text.toLowerCase().replaceAll('0x', ' ').split(/[^0-9a-f]+/);

/** The order UID or 32-byte hash in some pasted text, as the API writes it. */
export function idOfPartIn(text) {
  const words = hexWordsIn(text);
  const word = words.find(({ length }) => length === 112) ?? words.find(({ length }) => length === 64);
  return word && `0x${word}`;
}
