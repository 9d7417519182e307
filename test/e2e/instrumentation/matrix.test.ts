// The compatibility matrix: Node versions, module formats, SDK versions, frameworks and other instrumentations.
// The packages under test are installed in test/matrix.
import { cpSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { crc32 } from 'node:zlib';
import { buildSync } from 'esbuild';
import { beforeAll, describe, expect, test } from 'vitest';
import { DAY_MS } from '../../support/calls';
import { expectUnchangedHostBehaviour } from '../../support/host-view';
import { ADVISOR_RESPONSE_COST, createAdvisorResponse, toStreamEvents } from '../../support/messages';
import { createTempDirectory, findProgram, isMissingPrerequisite, MATRIX_DIRECTORY, ROOT } from '../../support/paths';
import { runAgent, startCollector, startProcess, type AgentOptions } from '../../support/processes';
import { sendJson, sendMessageResponse, startMockServer } from '../../support/servers';

// In this file, `losses` lists the data that did not reach the store.

const BATCH_ENDED_AT = new Date(Date.now() - 3 * DAY_MS).toISOString();
/** An agent that is written under this directory resolves packages from test/matrix/node_modules. */
const MATRIX_AGENTS_DIRECTORY = join(MATRIX_DIRECTORY, '.cache');
/** The path of the built package as a string literal, for imports in agent scripts. */
const INSTRUMENTATION_SPECIFIER = JSON.stringify(join(ROOT, 'instrumentation/dist/index.mjs'));

/** Makes one non-streaming and one streaming call with `testClient`, which the enclosing script declares. */
const TWO_CALLS_SCRIPT = `
  await testClient.beta.messages.create(request);
  for await (const _ of await testClient.beta.messages.create({ ...request, stream: true })) {}`;
const TWO_CALLS_REPORT = {
  calls: 2,
  consultations: 2,
  incompleteCalls: 0,
  cost: { total: expect.closeTo(2 * ADVISOR_RESPONSE_COST.total, 9) },
  pauseMs: { measured: 1 },
};

/**
 * Declares a `testClient` whose fetch removes the anthropic-version header. The patched global fetch does not
 * recognize its requests, so only the SDK patch can observe them.
 */
const CUSTOM_FETCH_CLIENT_SCRIPT = `
  const testClient = new Anthropic({
    fetch: (url, init) => {
      const headers = [...new Headers(init.headers)].filter(([name]) => name !== 'anthropic-version');
      return fetch(url, { ...init, headers });
    },
  });`;

function buildImportExpression(format: string, specifier: string) {
  return format === 'mjs' ? `await import('${specifier}')` : `require('${specifier}')`;
}

function encodeUint32(value: number) {
  const bytes = Buffer.alloc(4);
  bytes.writeUInt32BE(value);
  return bytes;
}

/** Encodes a header of the AWS event stream format. `value` must be shorter than 256 bytes. */
function encodeEventStreamHeader(name: string, value: string) {
  const stringValueType = 7;
  return Buffer.concat([
    Buffer.from([name.length]),
    Buffer.from(name),
    Buffer.from([stringValueType, 0, value.length]),
    Buffer.from(value),
  ]);
}

/** Encodes a stream event as one frame of the AWS binary event stream format, which Bedrock uses. */
function encodeBedrockFrame(event: object) {
  // The total length, the headers' length and two CRC-32 checksums take four bytes each.
  const overheadBytes = 16;
  const headers = Buffer.concat([
    encodeEventStreamHeader(':message-type', 'event'),
    encodeEventStreamHeader(':event-type', 'chunk'),
    encodeEventStreamHeader(':content-type', 'application/json'),
  ]);
  const payload = Buffer.from(JSON.stringify({ bytes: btoa(JSON.stringify(event)) }));
  const totalBytes = overheadBytes + headers.length + payload.length;
  const prelude = Buffer.concat([encodeUint32(totalBytes), encodeUint32(headers.length)]);
  const message = Buffer.concat([prelude, encodeUint32(crc32(prelude)), headers, payload]);
  return Buffer.concat([message, encodeUint32(crc32(message))]);
}

let api: Awaited<ReturnType<typeof startMockServer>>;
let collector: Awaited<ReturnType<typeof startCollector>>;
let runCount = 0;

/** All tests share one collector, so each run of an agent needs a unique service name. */
function generateServiceName() {
  runCount++;
  return `run-${runCount}`;
}

function formatBatchResults() {
  const results = [
    { type: 'succeeded', message: createAdvisorResponse() },
    { type: 'errored', error: { error: { type: 'overloaded_error' } } },
    { type: 'expired' },
  ];
  return results.map((result, index) => JSON.stringify({ custom_id: `${runCount}-${index}`, result })).join('\n');
}

beforeAll(async () => {
  collector = await startCollector();
  api = await startMockServer((request, response) => {
    const url = request.url!;
    if (url.includes('/results')) return response.end(formatBatchResults());
    if (url.includes('/batches/')) {
      const resultsUrl = `${api.url}/v1/messages/batches/b/results`;
      return sendJson(response, { id: 'b', ended_at: BATCH_ENDED_AT, results_url: resultsUrl });
    }
    if (url.endsWith('invoke-with-response-stream')) {
      const frames = toStreamEvents(createAdvisorResponse()).map(encodeBedrockFrame);
      response.writeHead(200, { 'content-type': 'application/vnd.amazon.eventstream' });
      return response.end(Buffer.concat(frames));
    }
    return sendMessageResponse(request, response, createAdvisorResponse(), { pauseMs: 30 });
  });
});

/**
 * Runs `script` as an agent with a new service name, and expects exit code 0.
 * @returns The service's report, plus the service name, the agent's stderr and the number of accepted spans.
 */
async function runTracedAgent(script: string, options: Partial<AgentOptions> = {}) {
  const serviceName = generateServiceName();
  const initialSpanCount = await collector.fetchMetric('spans_accepted');
  const { code, stderr } = await runAgent(script, {
    apiUrl: api.url,
    collectorUrl: collector.url,
    parentDirectory: MATRIX_AGENTS_DIRECTORY,
    ...options,
    env: { OTEL_SERVICE_NAME: serviceName, OTEL_METRICS_EXPORTER: 'none', OTEL_LOGS_EXPORTER: 'none', ...options.env },
  });
  expect(code, stderr).toBe(0);
  const report = await collector.fetchReport(`service=${serviceName}`);
  const spanCount = (await collector.fetchMetric('spans_accepted')) - initialSpanCount;
  return { ...report, serviceName, stderr, spanCount };
}

describe.each(['current', '22', '24'])('Node %s', (version) => {
  const nodePath = version === 'current' ? process.execPath : findProgram(`node${version}`);
  const versionTest = test.skipIf(version !== 'current' && isMissingPrerequisite('the tests on Node 22 and 24'));

  describe.each(['mjs', 'cjs'] as const)('%s', (format) => {
    versionTest.each(['sdk-oldest', '@anthropic-ai/sdk'])(
      '%s is traced by the SDK patch alone',
      async (sdkSpecifier) => {
        const report = await runTracedAgent(CUSTOM_FETCH_CLIENT_SCRIPT + TWO_CALLS_SCRIPT, {
          nodePath,
          format,
          sdkSpecifier,
        });
        expect(report).toMatchObject({ ...TWO_CALLS_REPORT, stderr: '' });
      },
    );

    versionTest('LangChain is traced', async () => {
      const script = `
        const { ChatAnthropic } = ${buildImportExpression(format, '@langchain/anthropic')};
        const model = new ChatAnthropic({ model: request.model });
        await model.invoke('Go.');
        for await (const _ of await model.stream('Go.')) {}`;
      expect(await runTracedAgent(script, { nodePath, format })).toMatchObject(TWO_CALLS_REPORT);
    });

    versionTest('the AI SDK is traced', async () => {
      const script = `
        const { createAnthropic } = ${buildImportExpression(format, '@ai-sdk/anthropic')};
        const { generateText, streamText } = ${buildImportExpression(format, 'ai')};
        const model = createAnthropic({ baseURL: process.env.ANTHROPIC_BASE_URL + '/v1' })(request.model);
        await generateText({ model, prompt: 'Go.' });
        await streamText({ model, prompt: 'Go.' }).consumeStream();`;
      expect(await runTracedAgent(script, { nodePath, format })).toMatchObject(TWO_CALLS_REPORT);
    });

    versionTest('the Bedrock, Vertex and Foundry clients are traced, with a warning about list prices', async () => {
      const script = `
        const { AnthropicBedrock } = ${buildImportExpression(format, '@anthropic-ai/bedrock-sdk')};
        const { AnthropicVertex } = ${buildImportExpression(format, '@anthropic-ai/vertex-sdk')};
        const { AnthropicFoundry } = ${buildImportExpression(format, '@anthropic-ai/foundry-sdk')};
        const baseURL = process.env.ANTHROPIC_BASE_URL;
        const authClient = { getRequestHeaders: async () => new Headers(), projectId: 'p' };
        const platformClients = [
          new AnthropicBedrock({ baseURL, awsRegion: 'us-east-1', skipAuth: true }),
          new AnthropicVertex({ baseURL, region: 'global', projectId: 'p', authClient }),
          new AnthropicFoundry({ baseURL, apiKey: 'dummy' }),
        ];
        for (const testClient of platformClients) {
          ${TWO_CALLS_SCRIPT}
        }`;
      expect(await runTracedAgent(script, { nodePath, format })).toMatchObject({
        calls: 6,
        cost: { total: expect.closeTo(6 * ADVISOR_RESPONSE_COST.total, 9) },
        caveats: ['Anthropic list prices are used for 6 calls on cloud platforms.'],
      });
    });

    versionTest("an SDK copy in another package's node_modules is traced", async () => {
      const projectDirectory = createTempDirectory(MATRIX_AGENTS_DIRECTORY);
      const frameworkDirectory = join(projectDirectory, 'node_modules/framework');
      const nestedSdkDirectory = join(frameworkDirectory, 'node_modules/@anthropic-ai/sdk');
      cpSync(join(MATRIX_DIRECTORY, 'node_modules/sdk-oldest'), nestedSdkDirectory, {
        recursive: true,
        filter: (path) => !/\.(map|ts|mts)$/.test(path),
      });
      writeFileSync(join(frameworkDirectory, 'index.mjs'), "export { Anthropic } from '@anthropic-ai/sdk';");
      writeFileSync(
        join(frameworkDirectory, 'index.cjs'),
        "exports.Anthropic = require('@anthropic-ai/sdk').Anthropic;",
      );
      // The block scope lets the nested copy shadow the agent's top-level `Anthropic`.
      const script = `{
        const { Anthropic } = ${buildImportExpression(format, `framework/index.${format}`)};
        ${CUSTOM_FETCH_CLIENT_SCRIPT}
        ${TWO_CALLS_SCRIPT}
      }`;
      expect(await runTracedAgent(script, { nodePath, format, parentDirectory: projectDirectory })).toMatchObject(
        TWO_CALLS_REPORT,
      );
    });
  });

  // The root package has OpenTelemetry JS 2, and test/matrix has version 3.
  describe.each([
    ['2', join(ROOT, '.cache/agents')],
    ['3', MATRIX_AGENTS_DIRECTORY],
  ])('with OpenTelemetry JS %s sampling 1 percent of traces', (_, agentsDirectory) => {
    versionTest.each([
      ['register', 'parentbased_traceidratio'],
      ['NodeSDK', 'parentbased_traceidratio'],
      ['NodeSDK', 'traceidratio'],
    ])('%s with the %s sampler gives exact totals', async (setupMethod, sampler) => {
      const script = `
        const { NodeSDK } = await import('@opentelemetry/sdk-node');
        const { AdvisorInstrumentation } = await import(${INSTRUMENTATION_SPECIFIER});
        const instrumentations = ${setupMethod === 'NodeSDK' ? '[new AdvisorInstrumentation()]' : '[]'};
        const sdk = new NodeSDK({ instrumentations });
        sdk.start();
        for (let index = 0; index < 100; index++) await client.beta.messages.create(request);
        await sdk.shutdown();`;
      const report = await runTracedAgent(script, {
        nodePath,
        parentDirectory: agentsDirectory,
        env: { OTEL_TRACES_SAMPLER: sampler, OTEL_TRACES_SAMPLER_ARG: '0.01' },
        register: setupMethod === 'register',
      });
      expect(report).toMatchObject({
        calls: 100,
        cost: { total: expect.closeTo(100 * ADVISOR_RESPONSE_COST.total, 9) },
        losses: [],
      });
    });
  });
});

test('calls that a custom sampler drops are reported as data loss', async () => {
  const script = `
    const { NodeSDK } = await import('@opentelemetry/sdk-node');
    const { AdvisorInstrumentation } = await import(${INSTRUMENTATION_SPECIFIER});
    const NOT_RECORD = 0;
    const RECORD_AND_SAMPLED = 2;
    let isFirstCall = true;
    const sampler = {
      shouldSample: (context, traceId, spanName) => ({
        decision: isFirstCall || !spanName.includes('claude') ? RECORD_AND_SAMPLED : NOT_RECORD,
      }),
    };
    const sdk = new NodeSDK({ sampler, instrumentations: [new AdvisorInstrumentation()] });
    sdk.start();
    for (let index = 0; index < 4; index++) {
      await client.beta.messages.create(request);
      isFirstCall = false;
    }
    await sdk.shutdown();`;
  expect(await runTracedAgent(script, { register: false })).toMatchObject({
    calls: 1,
    losses: [{ kind: 'dropped', reason: 'sampled out', count: 3 }],
    stderr: expect.stringContaining('sampler is dropping calls'),
  });
});

test('with every setup method at once, from two copies of the package, each call is counted and exported once', async () => {
  const copyDirectory = createTempDirectory(MATRIX_AGENTS_DIRECTORY);
  cpSync(join(ROOT, 'instrumentation/dist'), copyDirectory, { recursive: true });
  const script = `
    const { instrument, instrumentFetch, AdvisorInstrumentation, register, flush } =
      await import(${JSON.stringify(join(copyDirectory, 'index.mjs'))});
    register();
    new AdvisorInstrumentation();
    const tracedFetch = instrumentFetch((...args) => fetch(...args));
    const testClient = instrument(instrument(new Anthropic({ fetch: tracedFetch })));
    ${TWO_CALLS_SCRIPT}
    await flush();`;
  expect(await runTracedAgent(script)).toMatchObject({ ...TWO_CALLS_REPORT, spanCount: 8 });
});

test("instrumentFetch records a client's call while a call of a patched client is pending", async () => {
  const script = `
    const { instrument, instrumentFetch } = await import(${INSTRUMENTATION_SPECIFIER});
    let unblockFetch;
    const unblocked = new Promise((resolve) => {
      unblockFetch = resolve;
    });
    const blockedClient = instrument(new Anthropic({ fetch: (...args) => unblocked.then(() => fetch(...args)) }));
    const pendingCall = blockedClient.messages.create(request);
    await new Anthropic({ fetch: instrumentFetch(fetch) }).messages.create(request);
    unblockFetch();
    await pendingCall;`;
  const report = await runTracedAgent(script, { register: false });
  expect(report).toMatchObject({ ...TWO_CALLS_REPORT, pauseMs: { measured: 0 } });
});

test('fetch is traced with a Request as its first or second argument', async () => {
  const script = `
    const url = process.env.ANTHROPIC_BASE_URL + '/v1/messages';
    const headers = { 'anthropic-version': '2023-06-01', 'content-type': 'application/json' };
    const createRequest = () => new Request(url, { method: 'POST', headers, body: JSON.stringify(request) });
    await (await fetch(createRequest())).json();
    await (await fetch(url, createRequest())).json();`;
  expect(await runTracedAgent(script)).toMatchObject({ ...TWO_CALLS_REPORT, pauseMs: { measured: 0 } });
});

test("with Sentry's instrumentation, each call is counted once", async () => {
  const script = `
    const Sentry = await import('@sentry/node');
    Sentry.init({
      dsn: 'http://key@127.0.0.1:1/1',
      tracesSampleRate: 1,
      transport: () => ({ send: async () => ({}), flush: async () => true }),
    });
    const testClient = Sentry.instrumentAnthropicAiClient(client);
    ${TWO_CALLS_SCRIPT}`;
  expect(await runTracedAgent(script)).toMatchObject(TWO_CALLS_REPORT);
});

test('with OpenInference exporting to the same collector, each call is counted once', async () => {
  const script = `
    const { NodeSDK } = await import('@opentelemetry/sdk-node');
    const { AnthropicInstrumentation } = await import('@arizeai/openinference-instrumentation-anthropic');
    const sdk = new NodeSDK();
    sdk.start();
    new AnthropicInstrumentation().manuallyInstrument(Anthropic);
    const testClient = client;
    ${TWO_CALLS_SCRIPT}
    await sdk.shutdown();`;
  const initialIgnoredCount = await collector.fetchMetric('spans_ignored');
  expect(await runTracedAgent(script)).toMatchObject({ ...TWO_CALLS_REPORT, uninstrumentedServices: [] });
  expect((await collector.fetchMetric('spans_ignored')) - initialIgnoredCount).toBe(4);
});

test('batch results are counted at batch prices, on the day that the batch ended', async () => {
  const script = `
    for await (const result of await client.messages.batches.results('b')) {
      console.log(result.custom_id);
    }`;
  const report = await runTracedAgent(script);
  expect(report).toMatchObject({
    calls: 2,
    failedCalls: 1,
    cost: { total: expect.closeTo(ADVISOR_RESPONSE_COST.total / 2, 9) },
  });
  const dailyReport = await collector.fetchReport(`service=${report.serviceName}&by=day`);
  expect(dailyReport.groups).toMatchObject([{ key: BATCH_ENDED_AT.slice(0, 10) }]);
});

test.each(['instrument(new Anthropic())', 'new Anthropic({ fetch: instrumentFetch(fetch) })'])(
  'a minified bundle is traced with %s',
  async (clientExpression) => {
    const bundlePath = join(createTempDirectory(), 'bundle.cjs');
    const source = `
      import Anthropic from '@anthropic-ai/sdk';
      import { instrument, instrumentFetch } from ${INSTRUMENTATION_SPECIFIER};
      const testClient = ${clientExpression};
      const request = { model: 'claude-sonnet-5', max_tokens: 9, messages: [] };
      (async () => {
        ${TWO_CALLS_SCRIPT}
      })();`;
    buildSync({
      stdin: { contents: source, resolveDir: MATRIX_DIRECTORY },
      bundle: true,
      minify: true,
      platform: 'node',
      outfile: bundlePath,
      logLevel: 'error',
    });
    const serviceName = generateServiceName();
    const env = { ANTHROPIC_BASE_URL: api.url, ADVISORSCOPE_ENDPOINT: collector.url, OTEL_SERVICE_NAME: serviceName };
    expect(await startProcess(process.execPath, [bundlePath], { env }).done).toMatchObject({ code: 0, stderr: '' });
    expect(await collector.fetchReport(`service=${serviceName}`)).toMatchObject(TWO_CALLS_REPORT);
  },
);

test.each(['mjs', 'cjs'] as const)('an SDK that cannot be patched causes exactly one warning (%s)', async (format) => {
  const projectDirectory = createTempDirectory();
  const sdkDirectory = join(projectDirectory, 'node_modules/@anthropic-ai/sdk');
  mkdirSync(sdkDirectory, { recursive: true });
  writeFileSync(
    join(sdkDirectory, 'package.json'),
    JSON.stringify({ exports: { import: './client.mjs', require: './client.js' } }),
  );
  writeFileSync(join(sdkDirectory, 'client.mjs'), 'export default class Anthropic {}');
  writeFileSync(join(sdkDirectory, 'client.js'), 'exports.Anthropic = class {};');
  const { stderr } = await runTracedAgent('new Anthropic();', { parentDirectory: projectDirectory, format });
  expect(stderr.match(/cannot patch .*client\.m?js/g)).toHaveLength(1);
});

test('on SDK 0.87, the host gets the same results and errors with and without instrumentation', async () => {
  await expectUnchangedHostBehaviour({ sdkSpecifier: 'sdk-oldest', parentDirectory: MATRIX_AGENTS_DIRECTORY });
});
