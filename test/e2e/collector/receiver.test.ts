// The collector's OTLP/HTTP receiver: encodings, validation, limits, durability and authentication.
import { once } from 'node:events';
import { request as httpRequest } from 'node:http';
import { gzipSync } from 'node:zlib';
import protobuf from 'protobufjs';
import { beforeAll, describe, expect, test } from 'vitest';
import { createCall, encodeOtlpJson, REFERENCE_TIME } from '../../support/calls';
import { buildExpectedReport } from '../../support/matchers';
import { ADVISOR_RESPONSE_COST, createAdvisorResponse, createTextResponse } from '../../support/messages';
import { CLI_PATH, createTempDirectory } from '../../support/paths';
import { runCli, runCliJson, startCollector, startProcess, waitForCollector } from '../../support/processes';
import { OTLP_MESSAGE_TYPES, toProtobuf } from '../../support/protobuf';
import { createSelfSignedCertificate, startClickHouseAdapter } from '../../support/services';
import { generateConversation } from '../../support/workload';

// In this file, `losses` lists the data that did not reach the store.

const GZIP_HEADERS = { 'content-encoding': 'gzip' };
const JSON_HEADERS = { 'content-type': 'application/json' };

/** Returns the message of an OTLP error response, which is a `google.rpc.Status` in JSON or protobuf. */
async function readStatusMessage(response: Response) {
  const isJson = response.headers.get('content-type')!.includes('json');
  const status: any = isJson ? await response.json() : OTLP_MESSAGE_TYPES.status.decode(await response.bytes());
  return status.message;
}

/** Creates an export request with one span attribute whose value is `depth` nested arrays. */
function createNestedProtobuf(depth: number) {
  // The tags of resource_spans, scope_spans, spans, attributes and value.
  const attributeValueTags = [10, 18, 18, 74, 18];
  // The tags of array_value and values.
  const arrayElementTags = [42, 10];
  const fieldTags = [...attributeValueTags, ...Array.from({ length: depth }, () => arrayElementTags).flat()];
  const writer = protobuf.Writer.create();
  for (const fieldTag of fieldTags) writer.uint32(fieldTag).fork();
  for (const _ of fieldTags) writer.ldelim();
  return Buffer.from(writer.finish());
}

/** Creates an export request with one resource attribute whose value is `depth` nested arrays. */
function createNestedJson(depth: number) {
  const value = '{"arrayValue":{"values":['.repeat(depth) + ']}}'.repeat(depth);
  return `{"resourceSpans":[{"resource":{"attributes":[{"value":${value}}]}}]}`;
}

/** Creates 100 concatenated gzip members that decompress to 20 MB each. */
function createGzipBomb() {
  return Buffer.concat(Array(100).fill(gzipSync(Buffer.alloc(20_000_000))));
}

describe('OTLP/HTTP with a heap limit of 200 MB', () => {
  let collector: Awaited<ReturnType<typeof startCollector>>;

  beforeAll(async () => {
    collector = await startCollector([], { env: { NODE_OPTIONS: '--max-old-space-size=200' } });
  });

  test.each([
    ['JSON', (json: string) => json, { 'content-type': 'application/json; charset=utf-8' }, '{}'],
    ['gzipped JSON', (json: string) => gzipSync(json), { ...GZIP_HEADERS, ...JSON_HEADERS }, '{}'],
    ['protobuf', toProtobuf, {}, ''],
    ['gzipped protobuf', (json: string) => gzipSync(toProtobuf(json)), GZIP_HEADERS, ''],
  ])(
    'a %s request gets a response in the same format, and is included in the next report',
    async (service, encodeBody, headers, expectedBody) => {
      const body = encodeBody(encodeOtlpJson([createCall(createAdvisorResponse())], service));
      const response = await collector.sendTraces(body, headers);
      expect(response.status).toBe(200);
      expect(await response.text()).toBe(expectedBody);
      expect((await collector.fetchReport(`service=${service}`)).cost).toEqual(ADVISOR_RESPONSE_COST);
    },
  );

  test('an empty request succeeds', async () => {
    for (const body of ['{}', Buffer.alloc(0)]) expect((await collector.sendTraces(body)).status).toBe(200);
  });

  test.each([
    [
      'a negative count',
      (json: string) => json.replace(/(tokens.input"\D+)1000/, '$1-1'),
      'advisorscope.tokens.input must be an integer',
    ],
    [
      'a long attribute',
      (json: string) => json.replaceAll('"first"', `"${'x'.repeat(1025)}"`),
      'at most 1024 characters',
    ],
  ])(
    'a span with %s is rejected with the reason, and the other spans of the request are stored',
    async (service, corruptFirstCall, expectedMessage) => {
      const calls = [createCall(createTextResponse(), { conversation: 'first' }), createCall(createAdvisorResponse())];
      const body = corruptFirstCall(encodeOtlpJson(calls, service));
      const partialSuccess = { rejectedSpans: '1', errorMessage: expect.stringContaining(expectedMessage) };

      const jsonResponse = await collector.sendTraces(body);
      expect(await jsonResponse.json()).toEqual({ partialSuccess });
      const protobufResponse = await collector.sendTraces(toProtobuf(body));
      expect(OTLP_MESSAGE_TYPES.response.decode(await protobufResponse.bytes()).toJSON()).toEqual({ partialSuccess });

      expect(await collector.fetchReport(`service=${service}`)).toMatchObject({
        calls: 1,
        cost: ADVISOR_RESPONSE_COST,
        losses: [{ kind: 'rejected', count: 1 }],
      });
    },
  );

  test.each([
    ['truncated JSON', () => '{"resourceSpans":[', {}, 400, 'not valid JSON'],
    ['JSON with the wrong schema', () => '{"resourceSpans":7}', {}, 400, 'resourceSpans must be a list'],
    [
      'truncated protobuf',
      () => toProtobuf(encodeOtlpJson([createCall(createTextResponse())])).subarray(0, 99),
      {},
      400,
      'not OTLP protobuf',
    ],
    ['invalid gzip', () => '{}', GZIP_HEADERS, 400, 'not valid gzip'],
    ['an unsupported content type', () => '{}', { 'content-type': 'text/plain' }, 415, 'Content-Type'],
    ['an unsupported content encoding', () => '{}', { 'content-encoding': 'br' }, 415, 'Content-Encoding'],
    ['a body over the size limit', () => Buffer.alloc(21 * 2 ** 20), {}, 413, 'larger than 20971520 bytes'],
    ['a 2 GB gzip bomb', createGzipBomb, GZIP_HEADERS, 413, 'after decompression'],
    ['JSON of only opening brackets', () => '['.repeat(19e6), {}, 413, 'too many'],
    ['deeply nested JSON', () => createNestedJson(9999), {}, 400, 'nested more than 64'],
    ['JSON with millions of empty objects', () => `{"resourceSpans":[${'{},'.repeat(6e6)}{}]}`, {}, 413, 'too many'],
    ['deeply nested protobuf', () => createNestedProtobuf(100_000), {}, 400, 'nested more than 64'],
  ])(
    '%s is rejected with the cause, and the collector stays ready',
    async (_, createBody, headers, expectedStatus, expectedMessage) => {
      const response = await collector.sendTraces(createBody(), headers);
      expect(response.status).toBe(expectedStatus);
      expect(await readStatusMessage(response)).toContain(expectedMessage);
      expect((await fetch(`${collector.url}/readyz`)).status).toBe(200);
    },
  );

  test('a GET request returns 405', async () => {
    expect((await fetch(`${collector.url}/v1/traces`)).status).toBe(405);
  });

  test('with no token configured, a non-local Host header returns 403', async () => {
    const request = httpRequest(`${collector.url}/api/report`, { headers: { host: 'evil.example' } });
    const [response] = await once(request.end(), 'response');
    expect(response.statusCode).toBe(403);
  });
});

test('SIGKILL immediately after a 200 loses no calls, and resent calls are deduplicated', async () => {
  const dataDirectory = createTempDirectory();
  const conversations = [0, 1, 2].map((index) => generateConversation(`kill-${index}`, REFERENCE_TIME));
  for (const [index, calls] of conversations.entries()) {
    const collector = await startCollector(['--data', dataDirectory]);
    if (index > 0) await collector.sendTraces(encodeOtlpJson(conversations[0]!));
    expect((await collector.sendTraces(encodeOtlpJson(calls))).status).toBe(200);
    await collector.stop('SIGKILL');
  }
  const report = await runCliJson(['report', '--data', dataDirectory]);
  expect(report).toMatchObject(buildExpectedReport(conversations.flat()));
});

test('processes share a data directory, and a client process takes over when the owner process is killed', async () => {
  // The path is longer than the limit for a Unix socket path.
  const dataDirectory = `${createTempDirectory()}/${'long '.repeat(30)}`;
  const ownerProcess = await startCollector(['--data', dataDirectory]);
  const clientProcess = await startCollector(['--data', dataDirectory]);
  await clientProcess.sendTraces(encodeOtlpJson([createCall(createTextResponse())]));
  expect((await runCliJson(['report', '--data', dataDirectory])).calls).toBe(1);

  await ownerProcess.stop('SIGKILL');
  expect((await clientProcess.sendTraces(encodeOtlpJson([createCall(createTextResponse())]))).status).toBe(200);
  expect(await clientProcess.stop()).toMatchObject({ code: 0 });
  const reports = await Promise.all([0, 1, 2].map(() => runCliJson(['report', '--data', dataDirectory])));
  expect(reports.map(({ calls }) => calls)).toEqual([2, 2, 2]);
});

test('SIGABRT, as raised on running out of memory, terminates the process so that it can be restarted', async () => {
  const collector = await startCollector();
  await collector.sendTraces(encodeOtlpJson([createCall(createTextResponse())]));
  await collector.fetchReport();
  expect((await collector.stop('SIGABRT')).signal).toBe('SIGABRT');
});

test('a write that fails on a full disk returns 503, never 200', async () => {
  const dataDirectory = createTempDirectory();
  await runCli(['report', '--data', dataDirectory]);
  // A file size limit makes a write fail part-way, as a full disk does, and needs no mount.
  const fileSizeLimitScript = `trap '' XFSZ; ulimit -f 64; exec "$@"`;
  const serveCommand = [process.execPath, CLI_PATH, 'serve', '--port', '0', '--data', dataDirectory];
  const collector = await waitForCollector(startProcess('bash', ['-c', fileSizeLimitScript, '-', ...serveCommand]));
  const smallBatch = generateConversation('small', REFERENCE_TIME);
  const largeBatch = Array.from({ length: 300 }, (_, index) =>
    generateConversation(`large-${index}`, REFERENCE_TIME),
  ).flat();

  const response = await collector.sendTraces(toProtobuf(encodeOtlpJson(largeBatch)));
  expect(response.status).toBe(503);
  expect(response.headers.get('retry-after')).toBe('2');
  expect((await collector.sendTraces(encodeOtlpJson(smallBatch))).status).toBe(200);
  await collector.stop('SIGKILL');
  expect(await runCliJson(['report', '--data', dataDirectory])).toMatchObject(buildExpectedReport(smallBatch));
});

test('ingest and read endpoints require separate tokens, and health checks require none', async () => {
  expect(await runCli(['serve', '--host', '0.0.0.0'])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('needs a token'),
  });
  const collector = await startCollector([], { env: { ADVISORSCOPE_TOKEN: 'send', ADVISORSCOPE_READ_TOKEN: 'read' } });

  async function fetchStatus(path: string, authorization = '') {
    const response = await fetch(collector.url + path, { headers: { authorization } });
    return response.status;
  }

  for (const path of ['/', '/api/report', '/api/alerts', '/metrics', '/api/viewer/status']) {
    expect(await fetchStatus(path), path).toBe(401);
    expect(await fetchStatus(path, 'Bearer send'), path).toBe(401);
    expect(await fetchStatus(path, 'Bearer read'), path).toBe(200);
    expect(await fetchStatus(path, `Basic ${btoa('any:read')}`), path).toBe(200);
  }
  expect(await fetchStatus('/healthz')).toBe(200);
  expect(await fetchStatus('/readyz')).toBe(200);
  expect((await collector.sendTraces('{}')).status).toBe(401);
  expect((await collector.sendTraces('{}', { authorization: 'Bearer send' })).status).toBe(200);
  expect((await runCliJson(['report', '--url', collector.url, '--token', 'read'])).calls).toBe(0);
});

test('with a ClickHouse server over TLS, requests return 503 during an outage, and the password is never logged', async () => {
  const password = 's3cr3t/p@ss';
  const { keyPath, certPath } = createSelfSignedCertificate();
  const clickhouse = await startClickHouseAdapter([password, keyPath, certPath]);
  const buildUrlFlags = (urlPassword: string) => [
    '--clickhouse',
    clickhouse.url.replace('//', `//me:${encodeURIComponent(urlPassword)}@`),
  ];
  const caFlags = ['--clickhouse-ca', certPath];
  const collector = await startCollector([...buildUrlFlags(password), ...caFlags]);
  const body = encodeOtlpJson([createCall(createAdvisorResponse())]);

  await clickhouse.kill();
  expect((await collector.sendTraces(body)).status).toBe(503);
  expect((await fetch(`${collector.url}/readyz`)).status).toBe(503);
  await clickhouse.start();
  await expect.poll(async () => (await collector.sendTraces(body)).status).toBe(200);
  expect((await collector.fetchReport()).cost).toEqual(ADVISOR_RESPONSE_COST);

  const wrongPasswordResult = await runCli(['serve', '--port', '0', ...buildUrlFlags('s3cr3t-wrong'), ...caFlags]);
  expect(wrongPasswordResult).toMatchObject({ code: 2, stderr: expect.stringContaining('Authentication failed') });
  const missingCaResult = await runCli(['report', ...buildUrlFlags(password)]);
  expect(missingCaResult).toMatchObject({ code: 2, stderr: expect.stringContaining('certificate') });

  const collectorResult = await collector.stop();
  expect(JSON.stringify([collectorResult, wrongPasswordResult, missingCaResult])).not.toContain('s3cr3t');
  const logLines = collectorResult.stderr.trim().split('\n');
  expect(logLines.map((line) => JSON.parse(line).msg)).toContain('responded with 503');
});
