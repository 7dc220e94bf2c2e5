// Parses the values that people type or paste into the URL or the search field.
import { Refusal } from './api.js';

const normalise = (text) => text.toLowerCase().replace(/[^a-z0-9]/g, '');

/**
 * Reads the URL parameter `name`, and returns the option that it means, or undefined if it is absent.
 * Each option is a value followed by its aliases. Case and punctuation are ignored, so "stop-loss" means `StopLoss`.
 * Any other text throws a `Refusal` that lists the accepted values.
 */
export function chosenOption(parameters, name, options) {
  const text = parameters.get(name);
  if (!text) return undefined;
  const found = options.find((names) => names.some((known) => normalise(known) === normalise(text)));
  if (found) return found[0];
  throw new Refusal(`“${text}” is not a known ${name}. These are accepted: ${options.map(([value]) => value).join(', ')}`);
}

/** Parses a chain id from the URL. Invalid text gives 0, which matches no chain. */
export const chainIdIn = (text) => (/^\d{1,9}$/.test(text) ? Number(text) : 0);

export const hexWordsIn = (text) => text.toLowerCase().replaceAll('0x', ' ').split(/[^0-9a-f]+/);

/** Finds an order UID (112 hex digits) or a hash (64) in pasted text. Returns it in lower case with `0x`, as the API does. */
export function uidOrHashIn(text) {
  const words = hexWordsIn(text);
  const word = words.find(({ length }) => length === 112) ?? words.find(({ length }) => length === 64);
  return word && `0x${word}`;
}
