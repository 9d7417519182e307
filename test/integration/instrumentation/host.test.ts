/* Runs instrumented applications (hosts) as child processes, and checks their behaviour and the spans they export. */
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import { buildSync } from 'esbuild';
import { expect, test } from 'vitest';
import { expectUnchangedHostBehaviour } from '../../support/host-view';
import {
  createAdvisorIteration,
  createConsultationBlocks,
  createExecutorIteration,
  createMessage,
  createTextBlock,
} from '../../support/messages';
import { CACHE_DIRECTORY, createTempDirectory, writeFileTree } from '../../support/paths';
import { findFreePort, runAgent, startProcess } from '../../support/processes';
import { createDeferred, sendJson, startMockApi, startMockCollector, startMockServer } from '../../support/servers';

const SEND_REQUEST_SOURCE = 'await client.beta.messages.create(request);';

/** Makes a `NodeSDK` export only traces, in the JSON encoding that the mock collector reads. */
const NODE_SDK_ENV = {
  OTEL_EXPORTER_OTLP_PROTOCOL: 'http/json',
  OTEL_METRICS_EXPORTER: 'none',
  OTEL_LOGS_EXPORTER: 'none',
};

test('the host gets the same results and errors with and without instrumentation', () =>
  expectUnchangedHostBehaviour());

test.each(['unreachable', 'unresponsive', 'returning 401', 'not a URL'])(
  'a collector endpoint that is %s causes a warning, and the host still exits',
  async (state) => {
    const server = await startMockServer((_, response) => {
      if (state === 'returning 401') sendJson(response, { message: 'no' }, 401);
    });
    let collectorUrl = server.url;
    if (state === 'unreachable') collectorUrl = `http://127.0.0.1:${await findFreePort()}`;
    if (state === 'not a URL') collectorUrl = 'nonsense';

    const api = await startMockApi();
    const agentSource = `await client.messages.create(request);
      await new Promise((resolve) => setTimeout(resolve, 400));
      console.log('done');`;
    const result = await runAgent(agentSource, { apiUrl: api.url, collectorUrl });
    expect(result).toMatchObject({ code: 0, stdout: 'done\n' });
    expect(result.stderr).toContain('has not confirmed 1 call');
  },
);

test.each([true, false])(
  'the sum of gen_ai.usage.* over a trace counts every billed token once (SDK tracing: %s)',
  async (isSdkTracingEnabled) => {
    const message = createMessage(
      [
        { ...createExecutorIteration(7, 11), type: 'compaction' },
        createExecutorIteration(100, 10, 1000, 30, 40),
        createAdvisorIteration(2000, 400, 5, 6),
        createExecutorIteration(300, 20, 1100),
      ],
      [...createConsultationBlocks(), createTextBlock()],
    );
    for (const setupMethod of ['register', 'NodeSDK']) {
      const collector = await startMockCollector();
      const api = await startMockApi(() => message);
      const instrumentationsSource = setupMethod === 'NodeSDK' ? '[new AdvisorInstrumentation()]' : '[]';
      const agentSource = `const { NodeSDK } = await import('@opentelemetry/sdk-node');
        const { AdvisorInstrumentation } = await import('advisorscope/instrumentation');
        const sdk = new NodeSDK({ autoDetectResources: false, instrumentations: ${instrumentationsSource} });
        sdk.start();
        await client.beta.messages.create(request);
        await client.beta.messages.stream(request).finalMessage();
        await sdk.shutdown();`;
      const result = await runAgent(agentSource, {
        apiUrl: api.url,
        collectorUrl: collector.url,
        register: setupMethod === 'register',
        env: { ANTHROPIC_OPEN_TELEMETRY: String(isSdkTracingEnabled), ...NODE_SDK_ENV },
      });
      expect(result.stderr).toBe('');

      const uniqueSpans = [...new Map(collector.listSpans().map((span) => [span.spanId, span])).values()];
      const traceIds = [...new Set(uniqueSpans.map((span) => span.traceId))];
      expect(traceIds).toHaveLength(2);
      for (const traceId of traceIds) {
        const traceSpans = uniqueSpans.filter((span) => span.traceId === traceId);
        const sumTokens = (tokenKind: string) =>
          traceSpans.reduce((total, span) => total + (span.attributes[`gen_ai.usage.${tokenKind}_tokens`] ?? 0), 0);
        expect(sumTokens('input')).toBe(7 + 1170 + 2011 + 1400);
        expect(sumTokens('output')).toBe(441);
        expect(sumTokens('cache_read.input')).toBe(2105);
        expect(sumTokens('cache_write.input')).toBe(76);

        const rootSpanNames = traceSpans.filter((span) => !span.parentSpanId).map((span) => span.name);
        expect(rootSpanNames).toEqual([isSdkTracingEnabled ? 'anthropic.messages.create' : 'chat claude-sonnet-5']);
      }
    }
  },
);

test("ADVISORSCOPE_ENDPOINT overrides the OTEL_* endpoint, and does not receive that endpoint's headers", async () => {
  const collector = await startMockCollector();
  const otelBackend = await startMockCollector();
  const api = await startMockApi();
  const env = {
    ADVISORSCOPE_ENDPOINT: collector.url,
    ADVISORSCOPE_TOKEN: 'collector-token',
    OTEL_EXPORTER_OTLP_HEADERS: 'x-key=backend-key',
    OTEL_RESOURCE_ATTRIBUTES: 'service.name=a%2Cb, service.version=1+2',
  };
  await runAgent('await client.messages.create(request);', { apiUrl: api.url, collectorUrl: otelBackend.url, env });
  expect(otelBackend.requests).toEqual([]);
  expect(collector.requests[0]!.headers).toMatchObject({ authorization: 'Bearer collector-token' });
  expect(collector.requests[0]!.headers).not.toHaveProperty('x-key');
  expect(collector.listSpans()[0].resource).toEqual({ 'service.name': 'a,b', 'service.version': '1+2' });
});

test.each([false, true])('an application that is bundled as ESM is traced (minified: %s)', async (minify) => {
  const source = `import Anthropic from '@anthropic-ai/sdk';
    import { instrument } from 'advisorscope/instrumentation';
    await instrument(new Anthropic()).messages.create({ model: 'claude-sonnet-5', max_tokens: 9, messages: [] });`;
  const sourceDirectory = writeFileTree({ 'app.mjs': source }, createTempDirectory(join(CACHE_DIRECTORY, 'agents')));
  const bundlePath = join(createTempDirectory(), 'app.mjs');
  buildSync({
    entryPoints: [join(sourceDirectory, 'app.mjs')],
    bundle: true,
    platform: 'node',
    format: 'esm',
    minify,
    outfile: bundlePath,
    logLevel: 'silent',
  });

  const collector = await startMockCollector();
  const api = await startMockApi();
  const env = { ANTHROPIC_BASE_URL: api.url, ADVISORSCOPE_ENDPOINT: collector.url };
  expect(await startProcess(process.execPath, [bundlePath], { env }).done).toMatchObject({ code: 0, stderr: '' });
  expect(collector.listStepSpans()).toHaveLength(3);
});

test("calls that are exported to ADVISORSCOPE_ENDPOINT have the NodeSDK's resource attributes", async () => {
  const collector = await startMockCollector();
  const otelBackend = await startMockCollector();
  const api = await startMockApi();
  const resourceAttributes = { 'service.name': 'shop', 'service.version': '7', 'deployment.environment.name': 'prod' };
  const agentSource = `const { NodeSDK, resources } = await import('@opentelemetry/sdk-node');
    const { AdvisorInstrumentation } = await import('advisorscope/instrumentation');
    const sdk = new NodeSDK({
      autoDetectResources: false,
      resource: resources.resourceFromAttributes(${JSON.stringify(resourceAttributes)}),
      instrumentations: [new AdvisorInstrumentation()],
    });
    sdk.start();
    ${SEND_REQUEST_SOURCE}
    await sdk.shutdown();`;
  const env = { ADVISORSCOPE_ENDPOINT: collector.url, ...NODE_SDK_ENV };
  await runAgent(agentSource, { apiUrl: api.url, collectorUrl: otelBackend.url, register: false, env });
  expect(collector.listStepSpans()[0].resource).toMatchObject(resourceAttributes);
});

test.each([{ OTEL_SDK_DISABLED: 'TRUE' }, { OTEL_TRACES_EXPORTER: 'none' }])('%j disables exporting', async (env) => {
  const collector = await startMockCollector();
  const api = await startMockApi();
  const result = await runAgent(SEND_REQUEST_SOURCE, { apiUrl: api.url, collectorUrl: collector.url, env });
  expect(result).toMatchObject({ code: 0, stderr: '' });
  expect(collector.requests).toEqual([]);
});

test('the call span has the request model, the response model, the finish reason and the server address', async () => {
  const collector = await startMockCollector();
  const api = await startMockApi(() =>
    createMessage([createExecutorIteration(1, 1)], undefined, { model: 'claude-sonnet-5-20261001' }),
  );
  await runAgent(SEND_REQUEST_SOURCE, { apiUrl: api.url, collectorUrl: collector.url });
  const callSpan = collector.listSpans().find(({ name }) => name.startsWith('chat'));
  expect(callSpan.attributes).toMatchObject({
    'gen_ai.request.model': 'claude-sonnet-5',
    'gen_ai.response.model': 'claude-sonnet-5-20261001',
    'gen_ai.response.finish_reasons': { values: [{ stringValue: 'end_turn' }] },
    'server.address': '127.0.0.1',
  });
});

test('an export batch is compressed if configured, retried after a 429, and split after a 413', async () => {
  const callCount = 9;
  const maxCallsPerBatch = 2;
  const acceptedMessageIds = new Set<string>();
  const responseStatuses: number[] = [];
  const callsFinished = createDeferred();
  const callsAccepted = createDeferred();

  const chooseStatus = (batchSize: number) => {
    if (responseStatuses.length === 0) return 429;
    return batchSize > maxCallsPerBatch ? 413 : 200;
  };
  const collector = await startMockServer(async ({ bytes }, response) => {
    const messageIds = new Set(String(gunzipSync(bytes)).match(/msg_\w+/g));
    // Delays the first response until all calls are queued, so that a later batch is too large.
    await callsFinished.promise;
    const status = chooseStatus(messageIds.size);
    responseStatuses.push(status);
    if (status === 200) messageIds.forEach((id) => acceptedMessageIds.add(id));
    sendJson(response, {}, status, status === 429 ? { 'retry-after': '1' } : {});
    if (acceptedMessageIds.size === callCount) callsAccepted.resolve();
  });
  // Keeps the agent running, so that the retry delivers the calls and the flush at exit does not.
  const barrierServer = await startMockServer(async (_, response) => {
    callsFinished.resolve();
    await callsAccepted.promise;
    sendJson(response, {});
  });

  const api = await startMockApi();
  const agentSource = `for (let i = 0; i < ${callCount}; i++) ${SEND_REQUEST_SOURCE}
    await fetch('${barrierServer.url}');`;
  const env = { OTEL_EXPORTER_OTLP_COMPRESSION: 'gzip' };
  await runAgent(agentSource, { apiUrl: api.url, collectorUrl: collector.url, env });
  expect(acceptedMessageIds.size).toBe(callCount);
  expect([...new Set(responseStatuses)].toSorted()).toEqual([200, 413, 429]);
});
