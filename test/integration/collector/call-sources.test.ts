/** Tests that calls from gateways, saved responses and Claude Code transcripts are counted and priced correctly. */
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { findFiringAlerts } from '../../../analysis/alerts/evaluate';
import { decodeJson } from '../../../collector/otlp/json';
import { DataDirectoryEngine } from '../../../collector/store/engine/data-directory';
import { Store } from '../../../collector/store/store';
import { REFERENCE_TIME } from '../../support/calls';
import { matchUsd } from '../../support/matchers';
import {
  createAdvisorCallBlock,
  createAdvisorIteration,
  createAdvisorResponse,
  createConsultationBlocks,
  createExecutorIteration,
  createMessage,
  createTextBlock,
  createTextResponse,
  formatSseEvent,
  generateId,
  toStreamEvents,
} from '../../support/messages';
import { createTempDirectory, writeFileTree } from '../../support/paths';
import { runAgent, runCli } from '../../support/processes';
import { sendJson, startMockCollector, startMockServer } from '../../support/servers';
import { useStore } from '../../support/store';
import { createTranscriptLines, createUserLine } from '../../support/transcripts';

// In this file, `unknownOfferCalls` counts the calls for which it is unknown whether the advisor was enabled.

const dataDirectory = createTempDirectory();
const fixture = useStore(async () => Store.open(await DataDirectoryEngine.open(dataDirectory)));

/** A record that is a string is already serialized. */
function toJsonLines(records: unknown[]) {
  return `${records.map((record) => (typeof record === 'string' ? record : JSON.stringify(record))).join('\n')}\n`;
}

/** Runs `advisorscope import` on `files` under a new service name, and adds that service's report to the result. */
async function importFiles(files: Record<string, string>, ...extraArgs: string[]) {
  const service = generateId('service');
  const options = ['--data', dataDirectory, '--service', service, '--date', '2026-12-15T12:00Z'];
  const result = await runCli(['import', writeFileTree(files), ...options, ...extraArgs]);
  return { ...result, service, report: await fixture.buildReport({ service, by: 'conversation' }) };
}

interface GatewayCase {
  /** JSON bodies as objects, or event streams as strings. */
  responses: any[];
  callCount: number;
  totalCostUsd: number;
}

/** Ways in which a gateway's responses differ from those of the Anthropic API. */
const GATEWAY_CASES: Record<string, () => GatewayCase> = {
  "omits the executor's iterations": () => {
    const body = createAdvisorResponse();
    body.usage.iterations = [createAdvisorIteration(2000, 400)];
    return { responses: [body], callCount: 1, totalCostUsd: 0.0276 };
  },
  'reuses one message ID for three calls': () => {
    const id = generateId('relay');
    const responses = [1000, 2000, 3000].map((inputTokens) =>
      createMessage([createExecutorIteration(inputTokens, 100)], undefined, { id }),
    );
    return { responses, callCount: 3, totalCostUsd: 0.015 };
  },
  'returns an empty message ID': () => {
    const responses = [1000, 2000].map((inputTokens) =>
      createMessage([createExecutorIteration(inputTokens, 100)], [createTextBlock(), createTextBlock()], { id: '' }),
    );
    return { responses, callCount: 2, totalCostUsd: 0.008 };
  },
  'reports zero input tokens in message_delta': () => {
    const events = toStreamEvents(createTextResponse());
    const messageDelta = events.at(-2);
    messageDelta.usage = {
      input_tokens: 0,
      cache_read_input_tokens: 0,
      cache_creation_input_tokens: 0,
      output_tokens: 100,
    };
    return { responses: [events.map(formatSseEvent).join('')], callCount: 1, totalCostUsd: 0.003 };
  },
  'returns aliases of a model ID': () => {
    const aliases = ['anthropic/claude-opus-4.8', 'claude-opus-4-8-thinking', 'claude-opus-4-8-fast'];
    return { responses: aliases.map((model) => createTextResponse({ model })), callCount: 3, totalCostUsd: 0.03 };
  },
};

describe.each(Object.entries(GATEWAY_CASES))('with a gateway that %s', (caseName, createCase) => {
  test('import records the correct call count and cost', async () => {
    const { responses, callCount, totalCostUsd } = createCase();
    const isStream = typeof responses[0] === 'string';
    const files = isStream ? { 'stream.sse': responses[0] } : { 'log.jsonl': toJsonLines(responses) };
    const { report } = await importFiles(files);
    expect(report).toMatchObject({ calls: callCount, cost: { total: matchUsd(totalCostUsd) } });
  });

  test('the SDK instrumentation records the correct call count and cost', async () => {
    const { responses, callCount, totalCostUsd } = createCase();
    const isStream = typeof responses[0] === 'string';
    const api = await startMockServer((_, response) =>
      isStream
        ? response.writeHead(200, { 'content-type': 'text/event-stream' }).end(responses.shift())
        : sendJson(response, responses.shift()),
    );
    const collector = await startMockCollector();
    const callStatement = isStream
      ? 'for await (const _ of await client.messages.create({ ...request, stream: true }));'
      : 'await client.messages.create(request);';
    await runAgent(callStatement.repeat(callCount), {
      apiUrl: api.url,
      collectorUrl: collector.url,
      env: { ADVISORSCOPE_SERVICE: caseName },
    });
    for (const { bytes } of collector.requests) await fixture.store.write(decodeJson(bytes));
    await fixture.store.refreshRollups();
    expect(await fixture.buildReport({ service: caseName })).toMatchObject({
      calls: callCount,
      cost: { total: matchUsd(totalCostUsd) },
    });
  });
});

test('responses without their requests give no consultation rate, savings or alerts unless --advisor is set', async () => {
  function createResponseFiles() {
    const bodies = Array.from({ length: 400 }, (_, index) =>
      index % 20 === 0 ? createAdvisorResponse() : createTextResponse(),
    );
    return { 'saved.jsonl': toJsonLines(bodies) };
  }

  const { report, service } = await importFiles(createResponseFiles());
  expect(report).toMatchObject({ calls: 400, consultationsPer100Calls: null, savings: null, unknownOfferCalls: 400 });
  const alerts = await findFiringAlerts(fixture.store, { minLossUsd: 0 }, REFERENCE_TIME + 60_000);
  expect(alerts.filter((alert) => alert.service === service)).toEqual([]);

  const { report: reportWithAdvisor } = await importFiles(createResponseFiles(), '--advisor', 'claude-opus-4-8');
  expect(reportWithAdvisor).toMatchObject({
    consultationsPer100Calls: 5,
    savings: matchUsd(380 * 0.0045 - 20 * 0.0151),
  });
});

describe('transcript import', () => {
  test('a call that appears only inside progress lines is counted once', async () => {
    const sessionId = generateId('session');
    const wrapInProgressLine = (line: string) => ({
      type: 'progress',
      sessionId,
      timestamp: new Date(REFERENCE_TIME).toISOString(),
      data: { type: 'agent_progress', agentId: 'a', message: JSON.parse(line) },
    });
    const lines = createTranscriptLines(createAdvisorResponse(), REFERENCE_TIME, { sessionId });
    const { report, stdout } = await importFiles({ 's.jsonl': toJsonLines(lines.map(wrapInProgressLine)) });
    expect(report.calls).toBe(1);
    expect(report.cost.total).toBe(0.0276);
    expect(stdout).toContain('1 call');
  });

  test('calls that a forked session copied are attributed to the parent session', async () => {
    const parentSessionId = generateId('session');
    const forkSessionId = generateId('session');
    const parentResponse = createTextResponse();
    const copiedLines = createTranscriptLines(parentResponse, REFERENCE_TIME, {
      sessionId: forkSessionId,
      forkedFrom: { sessionId: parentSessionId },
    });
    const { report } = await importFiles({
      'a.jsonl': toJsonLines([
        ...copiedLines,
        ...createTranscriptLines(createAdvisorResponse(), REFERENCE_TIME + 9000, { sessionId: forkSessionId }),
      ]),
      'b.jsonl': toJsonLines(createTranscriptLines(parentResponse, REFERENCE_TIME, { sessionId: parentSessionId })),
    });
    expect(report.groups).toMatchObject([
      { key: forkSessionId, cost: { total: 0.0276 } },
      { key: parentSessionId, cost: { total: 0.003 } },
    ]);
  });

  test('a consultation without a result is interrupted, and a failed consultation has no measured pause', async () => {
    const sessionId = generateId('session');
    const interruptedResponse = createMessage(
      [createExecutorIteration(1000, 1)],
      [createAdvisorCallBlock(generateId('srvtoolu'))],
    );
    const advisorErrorResponse = createMessage(
      [createExecutorIteration(1, 1), createExecutorIteration(1, 1)],
      createConsultationBlocks({ type: 'advisor_tool_result_error', error_code: 'overloaded' }),
    );
    const { report } = await importFiles({
      's.jsonl': toJsonLines([
        ...createTranscriptLines(interruptedResponse, REFERENCE_TIME, { sessionId, partialLineCount: 1 }),
        createUserLine('Stop.', REFERENCE_TIME + 5000, sessionId),
        ...createTranscriptLines(advisorErrorResponse, REFERENCE_TIME + 9000, { sessionId }),
      ]),
    });
    expect(report).toMatchObject({ outcomes: { interrupted: 1, overloaded: 1 }, transcriptPauseMs: { measured: 0 } });
  });

  test('a file without calls is named on stderr, and the exit code is 1', async () => {
    const filePath = join(writeFileTree({ 'empty.jsonl': toJsonLines([{ hello: 'world' }]) }), 'empty.jsonl');
    expect(await runCli(['import', filePath, '--data', dataDirectory])).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('empty.jsonl'),
    });
  });
});
