// Requests to the indexer. Each has a deadline, so that a server that hangs shows as one.
const PATIENCE_MS = 5000;
const PASSING_FAILURES = ['SERVICE_UNAVAILABLE', 'TOO_MANY_REQUESTS'];

/** The server has read the request and will not have it, so asking again is no use. */
export class Refusal extends Error {}

async function request(path, options, patience = PATIENCE_MS) {
  let reply, text;
  try {
    reply = await fetch(path, { ...options, signal: AbortSignal.timeout(patience) });
    text = await reply.text();
  } catch (error) {
    throw new Error(error.name === 'TimeoutError' ? 'the server does not answer' : 'the server cannot be reached');
  }
  const type = reply.headers.get('content-type') ?? '';
  // A proxy in front of the server answers with a whole page of HTML, which is no use in a sentence.
  const body = type.startsWith('application/json') ? JSON.parse(text) : { message: type.startsWith('text/plain') ? text : undefined };
  const issues = body.error?.issues?.map(({ path, message }) => `${path}: ${message}`).join('; ');
  if (!reply.ok) throw new Error(body.errors?.[0].message ?? issues ?? body.message ?? `the server answered ${reply.status} ${reply.statusText}`.trim());
  // A proxy that asks for a login may send its page with the status 200.
  if (!type.startsWith('application/json')) throw new Error('the response is not JSON, so it may come from a proxy');
  return body;
}

export const rest = (path) => request(`/api/${path}`);

const asJson = (body) => ({ method: 'POST', headers: { 'content-type': 'application/json' }, body: JSON.stringify(body) });

export const post = (path, body, patience) => request(`/api/${path}`, asJson(body), patience);

export async function graphql(query, variables = {}) {
  const { data, errors } = await request('/graphql', asJson({ query, variables }));
  if (!errors) return data;
  const [{ message, extensions }] = errors;
  throw PASSING_FAILURES.includes(extensions?.code) ? new Error(message) : new Refusal(message);
}

/** The tokens that these rows sell, buy or swap between, as a function of a chain and an address. */
export async function tokensOf(rows) {
  const addresses = [...new Set(rows.flatMap((row) => [row.sellToken, row.buyToken, row.decodedParams?.tokenA, row.decodedParams?.tokenB]))].filter(Boolean);
  const query = 'query ($addresses: [String]) { tokens(where: { address_in: $addresses }, limit: 1000) { items { chainId address symbol decimals } } }';
  const known = addresses.length ? (await graphql(query, { addresses })).tokens.items : [];
  return (chainId, address) => known.find((token) => token.chainId === chainId && token.address === address) ?? { address };
}
