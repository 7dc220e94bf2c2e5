// The GraphQL console: runs a query or a subscription, and browses the schema.
import { graphql } from './api.js';
import { h, update } from './dom.js';

const MAX_CHANGES_SHOWN = 50;
const PING_MS = 3000;
const RETRY_MS = 3000;
const SCHEMA_QUERY = `{ __schema { types {
  name description
  fields { name description type { ...Type } args { name description type { ...Type } } }
  inputFields { name description type { ...Type } }
  enumValues { name description }
} } }
fragment Type on __Type { kind name ofType { kind name ofType { kind name ofType { kind name } } } }`;

const [form, output, schema] = ['request', 'answer', 'schema'].map((id) => document.getElementById(id));
const pretty = (value) => JSON.stringify(value, null, 2);
/** The AbortController of the query or subscription that is running, or null if there is none. */
let running = null;

/** Formats a GraphQL result. Error messages come first as plain text, because JSON would show their line breaks as `\n`. */
function formatResult(result) {
  const errors = Array.isArray(result) ? result : result.errors ?? [];
  return [...errors.map(({ message }) => message), pretty(result.data ? result : { errors: errors.map(({ message, ...rest }) => rest) })].join('\n\n');
}

/** Runs a subscription and shows each change. The promise resolves when the subscription ends. */
function subscribe(payload, signal) {
  const socket = new WebSocket(`${location.origin.replace('http', 'ws')}/graphql`, 'graphql-transport-ws');
  const send = (message) => socket.send(JSON.stringify(message));
  let [changes, lastMessageAt] = [[], Date.now()];
  // Every pong redraws the output. `update` replaces only text that differs, so the reader's selection survives that.
  const show = (status) => update(output, [status, ...changes].join('\n\n'));
  // A server that hangs leaves its socket open, so ping it, and warn the reader when no pong comes.
  const pings = setInterval(() => {
    if (Date.now() - lastMessageAt > 2 * PING_MS) show('The server does not answer. Changes may be missing until it does.');
    if (socket.readyState === WebSocket.OPEN) send({ type: 'ping' });
  }, PING_MS);
  return new Promise((resolve) => {
    const end = (status) => {
      clearInterval(pings);
      socket.onmessage = socket.onclose = signal.onabort = null;
      socket.close();
      show(status);
      resolve();
    };
    signal.onabort = () => end('Stopped.');
    socket.onopen = () => send({ type: 'connection_init' });
    socket.onclose = ({ reason }) => end(`The socket has closed. ${reason}`);
    socket.onmessage = ({ data }) => {
      const { type, payload: result } = JSON.parse(data);
      lastMessageAt = Date.now();
      if (type === 'connection_ack') send({ type: 'subscribe', id: '1', payload });
      if (type === 'ping') send({ type: 'pong' });
      if (type === 'next' || type === 'error') changes = [formatResult(result), ...changes].slice(0, MAX_CHANGES_SHOWN);
      if (type === 'complete' || type === 'error') end('The subscription has ended.');
      else show('Listening. The newest change is first.');
    };
  });
}

async function runQuery(payload, signal) {
  signal.onabort = () => (output.textContent = 'Stopped.');
  const response = await fetch('/graphql', { method: 'POST', headers: { 'content-type': 'application/json' }, body: JSON.stringify(payload), signal });
  const [text, type] = [await response.text(), response.headers.get('content-type') ?? ''];
  if (type.includes('json')) output.textContent = formatResult(JSON.parse(text));
  else output.textContent = type.startsWith('text/plain') ? text : `The server answered ${response.status} ${response.statusText}`;
}

function readVariables() {
  try {
    return JSON.parse(form.elements.variables.value.trim() || '{}');
  } catch (error) {
    throw new Error(`The variables are not valid JSON: ${error.message}`);
  }
}

async function run() {
  running?.abort();
  const controller = (running = new AbortController());
  output.textContent = 'Running…';
  form.elements.stop.hidden = false;
  try {
    const payload = { query: form.elements.query.value, variables: readVariables() };
    await (/^\s*subscription\b/m.test(payload.query) ? subscribe : runQuery)(payload, controller.signal);
  } catch (error) {
    if (!controller.signal.aborted) output.textContent = error.message;
  }
  if (running === controller) [running, form.elements.stop.hidden] = [null, true];
}

function typeLink({ kind, name, ofType }) {
  if (kind === 'NON_NULL') return [typeLink(ofType), '!'];
  return kind === 'LIST' ? ['[', typeLink(ofType), ']'] : h('a', { href: `#${name}` }, name);
}

const schemaEntry = ({ name, description, type, args = [] }) =>
  h('li', {}, h('code', {}, name, type && [': ', typeLink(type)]), h('p', { class: 'faint' }, description),
    args.length > 0 && h('details', {}, h('summary', {}, 'Arguments'), h('ul', {}, args.map(schemaEntry))));

function showType(types) {
  const type = types.find(({ name }) => `#${name}` === location.hash) ?? types.find(({ name }) => name === 'Query');
  update(schema, [
    h('p', {}, h('a', { href: '#Query' }, 'Query'), ' · ', h('a', { href: '#Subscription' }, 'Subscription')),
    h('h2', {}, type.name),
    h('p', {}, type.description),
    h('ul', { key: type.name }, (type.fields ?? type.inputFields ?? type.enumValues ?? []).map(schemaEntry)),
  ]);
  schema.scrollTop = 0;
}

// Save what is typed in the tab's storage, so that a reload keeps it. The storage key includes the URL's parameters, so that a
// link with `?query=` still shows its own query.
for (const field of [form.elements.query, form.elements.variables]) {
  const key = `${field.name} ${location.search}`;
  field.value = sessionStorage.getItem(key) ?? new URLSearchParams(location.search).get(field.name) ?? field.value;
  field.oninput = () => sessionStorage.setItem(key, field.value);
}
form.elements.stop.onclick = () => running?.abort();
form.onkeydown = (event) => void (event.key === 'Enter' && (event.ctrlKey || event.metaKey) && form.requestSubmit());
form.onsubmit = (event) => {
  event.preventDefault();
  run();
};

async function loadSchema() {
  try {
    const { __schema: { types } } = await graphql(SCHEMA_QUERY);
    window.onhashchange = () => {
      showType(types);
      // In a short browser window, the page itself may be scrolled past the start of the type.
      schema.firstChild.scrollIntoView({ block: 'nearest' });
    };
    showType(types);
  } catch (error) {
    schema.textContent = `The schema could not be read: ${error.message}. Trying again…`;
    setTimeout(loadSchema, RETRY_MS);
  }
}
loadSchema();
