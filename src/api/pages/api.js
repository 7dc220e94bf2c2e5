// Requests to the indexer's API. Each has a timeout, so that the page can report a server that hangs.
const TIMEOUT_MS = 5000;
const TEMPORARY_ERROR_CODES = ['SERVICE_UNAVAILABLE', 'TOO_MANY_REQUESTS'];

/** An error that a retry cannot cure, such as an unknown id or an invalid filter. The page shows it in place of the view. */
export class Refusal extends Error {}

async function request(path, options, timeoutMs = TIMEOUT_MS) {
  let response, text;
  try {
    response = await fetch(path, { ...options, signal: AbortSignal.timeout(timeoutMs) });
    text = await response.text();
  } catch (error) {
    throw new Error(error.name === 'TimeoutError' ? 'the server does not answer' : 'the server cannot be reached');
  }
  const type = response.headers.get('content-type') ?? '';
  // A proxy in front of the server may respond with a page of HTML. Drop that, since it would be unreadable in an error
  // message.
  const body = type.startsWith('application/json') ? JSON.parse(text) : { message: type.startsWith('text/plain') ? text : undefined };
  const issues = body.error?.issues?.map(({ path, message }) => `${path}: ${message}`).join('; ');
  if (!response.ok) throw new Error(body.errors?.[0].message ?? issues ?? body.message ?? `the server answered ${response.status} ${response.statusText}`.trim());
  // A proxy that asks for a login may send its page with the status 200.
  if (!type.startsWith('application/json')) throw new Error('the response is not JSON, so it may come from a proxy');
  return body;
}

export const rest = (path) => request(`/api/${path}`);

const asJson = (body) => ({ method: 'POST', headers: { 'content-type': 'application/json' }, body: JSON.stringify(body) });

export const post = (path, body, timeoutMs) => request(`/api/${path}`, asJson(body), timeoutMs);

export async function graphql(query, variables = {}) {
  const { data, errors } = await request('/graphql', asJson({ query, variables }));
  if (!errors) return data;
  const [{ message, extensions }] = errors;
  throw TEMPORARY_ERROR_CODES.includes(extensions?.code) ? new Error(message) : new Refusal(message);
}

/** Loads the tokens that these rows mention. Returns a function that finds one by its chain id and address. */
export async function loadTokens(rows) {
  const addresses = [...new Set(rows.flatMap((row) => [row.sellToken, row.buyToken, row.decodedParams?.tokenA, row.decodedParams?.tokenB]))].filter(Boolean);
  const query = 'query ($addresses: [String]) { tokens(where: { address_in: $addresses }, limit: 1000) { items { chainId address symbol decimals } } }';
  const known = addresses.length ? (await graphql(query, { addresses })).tokens.items : [];
  return (chainId, address) => known.find((token) => token.chainId === chainId && token.address === address) ?? { address };
}
