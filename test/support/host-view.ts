/* Checks that instrumentation changes nothing that the host (the instrumented application) can observe. */
import { expect, vi } from 'vitest';
import { createAdvisorResponse } from './messages';
import { runAgent } from './processes';
import { sendJson, sendMessageResponse, startMockCollector, startMockServer } from './servers';

/**
 * An agent that uses the SDK in many ways, and prints each result or error. The `system` field of a request selects the
 * behaviour of the mock API.
 */
const AGENT_SOURCE = `
  const printOutcome = async (label, operation) => {
    const outcome = await operation().catch((error) => [error.constructor.name, error.message]);
    console.log(label, JSON.stringify(outcome));
  };
  const collectItems = async (stream) => {
    const items = [];
    for await (const item of stream) items.push(item);
    return items;
  };
  const sendRequest = (apiMode, bodyFields, options) =>
    client.beta.messages.create({ ...request, system: apiMode, ...bodyFields }, { maxRetries: 0, ...options });
  const describeResponse = (response) => [
    response.status,
    response.ok,
    response.url,
    response.type,
    response.redirected,
    response.bodyUsed,
    response instanceof Response,
    response.headers.get('content-type'),
  ];

  await printOutcome('create', () => sendRequest());
  await printOutcome('non-beta', () => client.messages.create(request));
  await printOutcome('parse', () => client.beta.messages.parse(request));
  await printOutcome('stream helper', () => client.beta.messages.stream(request).finalMessage());
  await printOutcome('non-beta stream helper', () => client.messages.stream(request).finalMessage());
  await printOutcome('withResponse', async () => {
    const { data, response } = await sendRequest().withResponse();
    return [data, describeResponse(response), await response.text().catch((error) => error.name)];
  });

  for (const stream of [false, true]) {
    const fetchRawResponse = () => sendRequest(undefined, { stream }).asResponse();
    await printOutcome('text', async () => {
      const response = await fetchRawResponse();
      return [describeResponse(response), await response.text(), response.bodyUsed];
    });
    await printOutcome('body', async () => {
      const response = await fetchRawResponse();
      return Buffer.concat(await collectItems(response.body)).toString();
    });
    await printOutcome('clone', async () => {
      const response = await fetchRawResponse();
      const clone = response.clone();
      return [await response.text(), await clone.text(), clone.url];
    });
    await printOutcome('byob', async () => {
      const response = await fetchRawResponse();
      const { value } = await response.body.getReader({ mode: 'byob' }).read(new Uint8Array(5));
      return value.join();
    });
    await printOutcome('400', () => sendRequest('400', { stream }));
  }

  await printOutcome('invalid json', () => sendRequest('invalid json'));
  await printOutcome('tee', async () => {
    const stream = await sendRequest(undefined, { stream: true });
    return Promise.all(stream.tee().map(collectItems));
  });
  await printOutcome('error event', async () => collectItems(await sendRequest('error', { stream: true })));
  await printOutcome('connection reset', async () => collectItems(await sendRequest('disconnect', { stream: true })));
  await printOutcome('abort', async () => {
    const controller = new AbortController();
    const events = [];
    for await (const event of await sendRequest('hang', { stream: true }, { signal: controller.signal })) {
      events.push(event);
      const hasAdvisorCall = events.some((item) => item.content_block?.type === 'server_tool_use');
      if (hasAdvisorCall && event.type === 'content_block_stop') setImmediate(() => controller.abort());
    }
    return events;
  });
  await printOutcome('break', async () => {
    for await (const event of await sendRequest('hang', { stream: true })) return event.type;
  });
  await printOutcome('closed sockets', async () => {
    const response = await fetch(client.baseURL + '/closed');
    return response.json();
  });
`;

/** The agent's "abort" and "break" cases must each close their connection. */
const EXPECTED_CLOSED_SOCKET_COUNT = 2;

/**
 * Runs the agent without and then with instrumentation, and expects identical output and identical API requests.
 *
 * @param agentOptions Additional options for `runAgent`, such as the SDK package to load.
 */
export async function expectUnchangedHostBehaviour(agentOptions = {}) {
  let closedSocketCount = 0;
  const message = createAdvisorResponse();
  const api = await startMockServer(async (request, response) => {
    if (request.url === '/closed') {
      // A timeout is ignored here, because the count that the agent then prints fails the test.
      await vi.waitUntil(() => closedSocketCount >= EXPECTED_CLOSED_SOCKET_COUNT, { timeout: 30_000 }).catch(() => {});
      return sendJson(response, closedSocketCount);
    }

    const apiMode = request.body?.system;
    if (apiMode === '400') {
      const errorBody = { type: 'error', error: { type: 'invalid_request_error', message: 'No.' } };
      return sendJson(response, errorBody, 400, { 'request-id': 'req_1' });
    }
    if (apiMode === 'invalid json') {
      return response.writeHead(200, { 'content-type': 'application/json' }).end('{"id":');
    }
    if (apiMode === 'hang') response.on('close', () => closedSocketCount++);
    return sendMessageResponse(request, response, message, { failureDuringPause: apiMode });
  });
  const collector = await startMockCollector();
  const urls = { apiUrl: api.url, collectorUrl: collector.url };
  const takeApiRequests = () =>
    api.requests.splice(0).map(({ headers, bytes }) => ({ headers, body: bytes.toString() }));

  const untracedResult = await runAgent(AGENT_SOURCE, { ...urls, register: false, ...agentOptions });
  expect(untracedResult.stdout).toContain(`closed sockets ${EXPECTED_CLOSED_SOCKET_COUNT}`);
  const untracedRequests = takeApiRequests();

  closedSocketCount = 0;
  const tracedResult = await runAgent(AGENT_SOURCE, { ...urls, ...agentOptions });
  expect(tracedResult).toEqual(untracedResult);
  expect(takeApiRequests()).toEqual(untracedRequests);

  // Every request except the one to /closed is a call.
  const callSpans = collector.listSpans().filter((span) => span.name.startsWith('chat'));
  expect(callSpans).toHaveLength(untracedRequests.length - 1);
}
