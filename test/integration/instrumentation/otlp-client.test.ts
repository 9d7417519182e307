import { gunzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { OtlpClient } from '../../../instrumentation/export/otlp-client';
import { readDestination } from '../../../instrumentation/export/settings';
import { sendJson, startMockServer, type RequestHandler } from '../../support/servers';

const REQUEST_BODY = Buffer.from('{"resourceSpans":[]}');

/** Posts one request to a mock server that `handler` implements, with the settings that `env` gives an agent. */
async function postToMockServer(handler: RequestHandler, env = {}) {
  const server = await startMockServer(handler);
  const client = new OtlpClient(readDestination({ ADVISORSCOPE_ENDPOINT: server.url, ...env }));
  return { response: await client.postRequest(REQUEST_BODY), request: server.requests[0]! };
}

test('posts the body with the token, and returns the response', async () => {
  const { request, response } = await postToMockServer((_, reply) => sendJson(reply, { partialSuccess: {} }), {
    ADVISORSCOPE_TOKEN: 'dummy',
  });
  expect(request.url).toBe('/v1/traces');
  expect(request.headers.authorization).toBe('Bearer dummy');
  expect(request.headers['user-agent']).toMatch(/^advisorscope\/\d/);
  expect(request.bytes).toEqual(REQUEST_BODY);
  expect([response.status, response.body.toString()]).toEqual([200, '{"partialSuccess":{}}']);
});

test.each(['OTEL_EXPORTER_OTLP_COMPRESSION', 'OTEL_EXPORTER_OTLP_TRACES_COMPRESSION'])(
  'compresses the body if %s is gzip',
  async (variable) => {
    const { request } = await postToMockServer((_, reply) => reply.end(), { [variable]: 'gzip' });
    expect(request.headers['content-encoding']).toBe('gzip');
    expect(gunzipSync(request.bytes)).toEqual(REQUEST_BODY);
  },
);

test.each([
  { status: 429, header: '3', expectedMs: 3000 },
  { status: 503, header: '0', expectedMs: undefined },
  { status: 503, header: 'Thu, 01 Jan 1970 00:00:00 GMT', expectedMs: undefined },
  { status: 503, header: 'later', expectedMs: undefined },
  { status: 401, header: '3', expectedMs: undefined },
])('reads Retry-After: $header of status $status as $expectedMs', async ({ status, header, expectedMs }) => {
  const { response } = await postToMockServer((_, reply) => sendJson(reply, {}, status, { 'retry-after': header }));
  expect([response.status, response.retryAfterMs]).toEqual([status, expectedMs]);
});

test('returns the status of a response whose body is interrupted', async () => {
  const { response } = await postToMockServer((_, reply) => {
    reply.writeHead(200, { 'content-length': 100 }).write('{', () => reply.destroy());
  });
  expect(response.status).toBe(200);
});

test('fails if the server does not respond within the timeout', async () => {
  await expect(postToMockServer(() => {}, { OTEL_EXPORTER_OTLP_TIMEOUT: '50' })).rejects.toThrow(/timed out after/);
});

test('fails if the URL has no HTTP scheme', async () => {
  const client = new OtlpClient(readDestination({ ADVISORSCOPE_ENDPOINT: '127.0.0.1:1' }));
  await expect(client.postRequest(REQUEST_BODY)).rejects.toThrow('must start with http:// or https://');
});
