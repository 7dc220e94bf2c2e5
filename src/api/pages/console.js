// The GraphQL console: runs a query or a subscription, and browses the schema.
import { graphql } from './api.js';
import { h, update } from './dom.js';

const CHANGES_SHOWN = 50;
const SCHEMA = `{ __schema { types {
  name description
  fields { name description type { ...Type } args { name description type { ...Type } } }
  inputFields { name description type { ...Type } }
  enumValues { name description }
} } }
fragment Type on __Type { kind name ofType { kind name ofType { kind name ofType { kind name } } } }`;

const [form, answer, schema] = ['request', 'answer', 'schema'].map((id) => document.getElementById(id));
const pretty = (value) => JSON.stringify(value, null, 2);
let socket;

function subscribe(payload) {
  const changes = [];
  const own = (socket = new WebSocket(`${location.origin.replace('http', 'ws')}/graphql`, 'graphql-transport-ws'));
  const show = (text) => {
    changes.splice(CHANGES_SHOWN);
    if (own === socket) answer.textContent = [text, ...changes].join('\n\n');
  };
  own.onopen = () => own.send(JSON.stringify({ type: 'connection_init' }));
  own.onclose = ({ reason }) => show(`The socket has closed. ${reason}`);
  own.onmessage = ({ data }) => {
    const message = JSON.parse(data);
    if (message.type === 'connection_ack') own.send(JSON.stringify({ type: 'subscribe', id: '1', payload }));
    if (message.payload) changes.unshift(pretty(message.payload));
    show(message.type === 'complete' ? 'The subscription has ended.' : 'Listening. The newest change is first.');
  };
}

async function run() {
  socket?.close();
  socket = null;
  answer.textContent = 'Running…';
  const payload = { query: form.elements.query.value, variables: JSON.parse(form.elements.variables.value || '{}') };
  if (/^\s*subscription\b/m.test(payload.query)) return subscribe(payload);
  const reply = await fetch('/graphql', { method: 'POST', headers: { 'content-type': 'application/json' }, body: JSON.stringify(payload) });
  const text = await reply.text();
  answer.textContent = text.startsWith('{') ? pretty(JSON.parse(text)) : text;
}

function typeLink({ kind, name, ofType }) {
  if (kind === 'NON_NULL') return [typeLink(ofType), '!'];
  return kind === 'LIST' ? ['[', typeLink(ofType), ']'] : h('a', { href: `#${name}` }, name);
}

const member = ({ name, description, type, args = [] }) =>
  h('li', {}, h('code', {}, name, type && [': ', typeLink(type)]), h('p', { class: 'faint' }, description),
    args.length > 0 && h('details', {}, h('summary', {}, 'Arguments'), h('ul', {}, args.map(member))));

function showType(types) {
  const type = types.find(({ name }) => `#${name}` === location.hash) ?? types.find(({ name }) => name === 'Query');
  update(schema, [
    h('p', {}, h('a', { href: '#Query' }, 'Query'), ' · ', h('a', { href: '#Subscription' }, 'Subscription')),
    h('h2', {}, type.name),
    h('p', {}, type.description),
    h('ul', { key: type.name }, (type.fields ?? type.inputFields ?? type.enumValues ?? []).map(member)),
  ]);
}

form.elements.query.value = new URLSearchParams(location.search).get('query') ?? form.elements.query.value;
form.onkeydown = (event) => void (event.key === 'Enter' && (event.ctrlKey || event.metaKey) && form.requestSubmit());
form.onsubmit = (event) => {
  event.preventDefault();
  run().catch((error) => (answer.textContent = error.message));
};
graphql(SCHEMA).then(
  ({ __schema: { types } }) => (window.onhashchange = () => showType(types))(),
  (error) => (schema.textContent = `The schema could not be read: ${error.message}`),
);
