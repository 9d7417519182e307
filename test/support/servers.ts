/** Mock HTTP servers on loopback: a generic server, the Messages API, and an OTLP collector. */
import { once } from 'node:events';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { buffer } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { createAdvisorResponse, formatSseEvent, isAdvisorResultEvent, toStreamEvents } from './messages';

/** The delay before an `inPause` failure if `pauseMs` is not set. */
const DEFAULT_FAILURE_DELAY_MS = 50;
const OVERLOADED_EVENT = { type: 'error', error: { type: 'overloaded_error', message: 'Overloaded' } };

/** `bytes` is the raw request body. `body` is the parsed body if that is uncompressed JSON. */
export type RecordedRequest = IncomingMessage & { bytes: Buffer; body: any };
export type RequestHandler = (request: RecordedRequest, response: ServerResponse) => unknown;

/** Starts a server that records each request in `requests`. The server does not keep the event loop alive. */
export async function startMockServer(handler: RequestHandler, port = 0) {
  const requests: RecordedRequest[] = [];
  const server = createServer(async (incomingMessage, response) => {
    const { headers } = incomingMessage;
    const bytes = await buffer(incomingMessage).catch(() => Buffer.alloc(0));
    const isJson = headers['content-type']?.includes('json') && bytes.length > 0 && !headers['content-encoding'];
    const request = Object.assign(incomingMessage, { bytes, body: isJson ? JSON.parse(bytes.toString()) : undefined });
    requests.push(request);
    await handler(request, response);
  });
  await once(server.listen(port, '127.0.0.1').unref(), 'listening');
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    requests,
    close() {
      server.closeAllConnections();
      return new Promise((resolve) => server.close(resolve));
    },
  };
}

/** Replaces `Promise.withResolvers`, which Node 20 does not have. */
export function createDeferred() {
  let resolve!: () => void;
  const promise = new Promise<void>((resolvePromise) => {
    resolve = resolvePromise;
  });
  return { promise, resolve };
}

export function sendJson(response: ServerResponse, body: unknown, status = 200, headers = {}) {
  response
    .writeHead(status, { 'content-type': 'application/json', 'request-id': `req_${Math.random()}`, ...headers })
    .end(JSON.stringify(body));
}

export interface StreamOptions {
  /** The delay before each advisor result. */
  pauseMs?: number;
  /** The number of delta events per text block. */
  deltaCount?: number;
  /**
   * A failure that replaces the advisor result: `disconnect` destroys the connection, `hang` leaves it open without sending
   * more, and `error` ends the stream with an error event.
   */
  failureDuringPause?: 'disconnect' | 'hang' | 'error';
}

/**
 * Sends `body` as the Messages API would: as an event stream if the request sets `stream`, and otherwise as JSON.
 *
 * @returns The measured duration of the last pause in milliseconds, or undefined if no complete stream was sent.
 */
export async function sendMessageResponse(
  request: RecordedRequest,
  response: ServerResponse,
  body: any,
  { pauseMs = 0, deltaCount = 1, failureDuringPause }: StreamOptions = {},
) {
  if (!request.body.stream) {
    sendJson(response, body);
    return undefined;
  }
  response.writeHead(200, { 'content-type': 'text/event-stream', 'request-id': 'req_stream' });
  let measuredPauseMs = 0;
  for (const event of toStreamEvents(body, deltaCount)) {
    if (isAdvisorResultEvent(event)) {
      const pauseStartTime = performance.now();
      if (pauseMs || failureDuringPause) await sleep(pauseMs || DEFAULT_FAILURE_DELAY_MS);
      if (failureDuringPause === 'disconnect') {
        response.destroy();
        return undefined;
      }
      if (failureDuringPause === 'error') {
        response.end(formatSseEvent(OVERLOADED_EVENT));
        return undefined;
      }
      if (failureDuringPause === 'hang') return undefined;
      measuredPauseMs = performance.now() - pauseStartTime;
    }
    response.write(formatSseEvent(event));
  }
  response.end();
  return measuredPauseMs;
}

/** Starts a mock Messages API that responds to each request with `createBody(request)`. */
export function startMockApi(
  createBody: (request: RecordedRequest) => any = () => createAdvisorResponse(),
  streamOptions?: StreamOptions,
) {
  return startMockServer((request, response) =>
    sendMessageResponse(request, response, createBody(request), streamOptions),
  );
}

/** Starts an OTLP/JSON endpoint. In the spans that it lists, `attributes` and `resource` are plain objects. */
export async function startMockCollector(port = 0) {
  const server = await startMockServer((_, response) => sendJson(response, {}), port);
  const listSpans = () =>
    server.requests.flatMap(({ body }) => body?.resourceSpans ?? []).flatMap(flattenResourceSpans);
  const listStepSpans = () => listSpans().filter((span) => 'advisorscope.step.index' in span.attributes);
  return { ...server, listSpans, listStepSpans };
}

function flattenResourceSpans({ resource, scopeSpans }: any): any[] {
  return scopeSpans
    .flatMap(({ spans }: any) => spans)
    .map((span: any) => ({
      ...span,
      resource: toAttributeObject(resource.attributes),
      attributes: toAttributeObject(span.attributes),
    }));
}

/** Converts a list of OTLP `KeyValue` messages to an object. */
function toAttributeObject(keyValues: any[]) {
  return Object.fromEntries(
    keyValues.map(({ key, value }) => [key, 'intValue' in value ? Number(value.intValue) : Object.values(value)[0]]),
  );
}
