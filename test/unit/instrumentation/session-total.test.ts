import { describe, expect, it } from 'vitest';
import type { Call, Tokens } from '../../../instrumentation/call';
import { parseSessionTotalLine } from '../../../instrumentation/claude-code/session-total';
import { TranscriptReader } from '../../../instrumentation/claude-code/transcript-reader';
import type { JsonObject } from '../../../instrumentation/util/json';

const SONNET = 'claude-sonnet-5';
const OPUS = 'claude-opus-4-8';
const FALLBACK_TIME = 999;

const createUsage = (inputTokens: number, outputTokens: number) => ({ inputTokens, outputTokens });

function createCostStateLine(modelUsage: unknown, fields: JsonObject = {}): JsonObject {
  return { type: 'cost-state', sessionId: 'session', modelUsage, ...fields };
}

/** The top-level `usage` of a result line covers the main agent in this run only. */
function createResultLine(modelUsage: unknown, input: number, output: number, advisors: string[] = []): JsonObject {
  const iterations = [
    { type: 'message', model: SONNET },
    ...advisors.map((model) => ({ type: 'advisor_message', model })),
  ];
  return {
    type: 'result',
    session_id: 'session',
    modelUsage,
    usage: { input_tokens: input, output_tokens: output, iterations },
  };
}

const parseTotal = (line: JsonObject, parentId?: string) => parseSessionTotalLine(line, parentId)!;

/** The order is input, output, cache read, 5-minute cache write, 1-hour cache write. */
function listTokenCounts(tokens: Tokens | undefined) {
  return tokens && [tokens.input, tokens.output, tokens.cacheRead, tokens.cacheWrite5m, tokens.cacheWrite1h];
}

const listSteps = (line: JsonObject) =>
  parseTotal(line).response.steps.map((step) => [step.kind, step.model, listTokenCounts(step.tokens)]);

function getLineageValues(total: Pick<Call, 'lineage'>, prefix: string) {
  const tokens = total.lineage!.split(' ').filter((token) => token.startsWith(prefix));
  return tokens.map((token) => token.slice(prefix.length));
}

describe('parsing', () => {
  it('returns one step per model, the session ID and the sum of web searches', () => {
    const line = createCostStateLine({
      [SONNET]: {
        ...createUsage(10, 20),
        cacheReadInputTokens: 30,
        cacheCreationInputTokens: 100,
        cacheCreationEphemeral1hInputTokens: 40,
        webSearchRequests: 2,
      },
      [OPUS]: { ...createUsage(5, 6), webSearchRequests: 3 },
    });
    expect(listSteps(line)).toEqual([
      ['tally', SONNET, [10, 20, 30, 60, 40]],
      ['tally', OPUS, [5, 6, 0, 0, 0]],
    ]);
    const total = parseTotal(line);
    expect(total.response.webSearchCount).toBe(5);
    expect([total.conversation?.id, total.conversation?.inferred]).toEqual(['session', false]);
    expect([total.source, total.client]).toEqual(['transcript', 'claude-code']);
  });

  it('caps 1-hour cache writes at the cache write total', () => {
    const usage = { cacheCreationInputTokens: 50, cacheCreationEphemeral1hInputTokens: 80 };
    expect(listSteps(createCostStateLine({ [SONNET]: usage }))).toEqual([['tally', SONNET, [0, 0, 0, 0, 50]]]);
  });

  it('reads invalid counts as zero, and skips an entry that is not an object', () => {
    const line = createCostStateLine({
      [SONNET]: { inputTokens: -1, outputTokens: 7, cacheReadInputTokens: 'many' },
      [OPUS]: 3,
    });
    expect(listSteps(line)).toEqual([['tally', SONNET, [0, 7, 0, 0, 0]]]);
  });

  it.each([
    { name: 'no session ID', line: createCostStateLine({ [SONNET]: createUsage(1, 1) }, { sessionId: undefined }) },
    { name: 'no modelUsage', line: createCostStateLine(undefined) },
    { name: 'an empty modelUsage', line: createCostStateLine({}) },
    { name: 'a string as modelUsage', line: createCostStateLine('text') },
  ])('ignores a line with $name', ({ line }) => {
    expect(parseTotal(line)).toBeUndefined();
  });

  it('derives the total before this run from model_usage_since_last_result, with a minimum of zero', () => {
    const line = createCostStateLine(
      { [SONNET]: createUsage(100, 50), [OPUS]: createUsage(8, 9) },
      { model_usage_since_last_result: { [SONNET]: createUsage(30, 70) } },
    );
    expect(listSteps(line).slice(2)).toEqual([
      ['tally_before', SONNET, [70, 0, 0, 0, 0]],
      ['tally_before', OPUS, [8, 9, 0, 0, 0]],
    ]);
  });

  it('derives the fallback ID from the session and its usage', () => {
    const getId = (output: number, fields?: JsonObject) =>
      parseTotal(createCostStateLine({ [SONNET]: createUsage(1, output) }, fields)).fallbackId;
    expect(getId(2, { uuid: 'another-line' })).toBe(getId(2));
    expect(getId(3)).not.toBe(getId(2));
    expect(getId(2, { sessionId: 'other' })).not.toBe(getId(2));
  });

  it('computes the same hashes as storage format 3, so that stored totals are still matched', () => {
    const modelUsage = { [SONNET]: createUsage(130, 55), [OPUS]: createUsage(200, 10) };
    expect(parseTotal(createResultLine(modelUsage, 30, 50, [OPUS]), 'parent')).toMatchObject({
      fallbackId: 'bcc27e0e03724959c25e3647b20ffd41',
      lineage: 'fork:parent at:98c6ad58693c at:36453eac9a21 from:9cc154a0b352',
    });
  });
});

describe('role inference', () => {
  const modelUsage = { [SONNET]: createUsage(100, 50), [OPUS]: createUsage(200, 10) };

  it.each([
    { name: 'one model covers the run', output: 50, advisors: [], expected: ['tally_executor', 'tally'] },
    { name: 'an advisor is named', output: 50, advisors: [OPUS], expected: ['tally_executor', 'tally_advisor'] },
    { name: 'both models cover the run', output: 10, advisors: [], expected: ['tally', 'tally'] },
    { name: 'no model covers the run', output: 51, advisors: [], expected: ['tally', 'tally'] },
    { name: 'the executor is also the advisor', output: 50, advisors: [SONNET], expected: ['tally', 'tally'] },
  ])('returns $expected when $name', ({ output, advisors, expected }) => {
    expect(listSteps(createResultLine(modelUsage, 100, output, advisors)).map(([kind]) => kind)).toEqual(expected);
  });
});

describe('lineage', () => {
  it('contains the start time and the parent ID only where they are known', () => {
    const modelUsage = { [SONNET]: createUsage(1, 1) };
    expect(parseTotal(createCostStateLine(modelUsage)).lineage).toMatch(/^at:[0-9a-f]{12}$/);
    const forkTotal = parseTotal(createCostStateLine(modelUsage, { startTime: 1234 }), 'parent');
    expect(forkTotal.lineage).toMatch(/^start:1234 fork:parent at:[0-9a-f]{12}$/);
  });

  it('links a run to the total that it started from', () => {
    const getHashes = (model: string, output: number) =>
      getLineageValues(parseTotal(createCostStateLine({ [model]: createUsage(100, output) })), 'at:');
    const startHashes = getLineageValues(
      parseTotal(createResultLine({ [SONNET]: createUsage(130, 55) }, 30, 5)),
      'from:',
    );
    expect(startHashes).toEqual(getHashes(SONNET, 50));
    expect(startHashes).not.toEqual(getHashes(SONNET, 51));
    expect(startHashes).not.toEqual(getHashes(OPUS, 50));
  });

  it('links at most 12 models, and keeps the usage of all', () => {
    const modelUsage = Object.fromEntries(
      Array.from({ length: 13 }, (_, index) => [`model-${index}`, createUsage(5, 5)]),
    );
    const total = parseTotal(createResultLine(modelUsage, 1, 1));
    expect(getLineageValues(total, 'at:')).toHaveLength(12);
    expect(getLineageValues(total, 'from:')).toHaveLength(12);
    expect(total.response.steps).toHaveLength(13);
  });
});

describe('TranscriptReader', () => {
  const totalLine = createCostStateLine({ [SONNET]: createUsage(100, 50) });

  function createAssistantLine(fields: JsonObject = {}): JsonObject {
    const usage = { input_tokens: 1, output_tokens: 2 };
    const message = { id: 'msg_1', model: SONNET, content: [{ type: 'text' }], stop_reason: 'end_turn', usage };
    return { type: 'assistant', sessionId: 'session', cwd: '/home/user/shop', message, ...fields };
  }

  /** Returns the emitted session totals. The test-only field `timeMs` is passed as the line's timestamp. */
  function readTotals(lines: JsonObject[]) {
    const totals: Array<{ total: Call; service: string }> = [];
    const reader = new TranscriptReader(FALLBACK_TIME, (total, service) => {
      if (total.lineage !== undefined) totals.push({ total, service });
    });
    for (const line of lines) reader.readLine(line, line.timeMs as number | undefined);
    reader.end();
    return totals;
  }

  it("emits cost-state and result lines only, under the session's service", () => {
    const resultLine = createResultLine({ [SONNET]: createUsage(200, 60) }, 100, 10);
    const totals = readTotals([
      createAssistantLine(),
      totalLine,
      { ...totalLine, type: 'system' },
      createCostStateLine({}),
      resultLine,
    ]);
    expect(totals.map(({ total, service }) => [total.response.steps[0]?.tokens?.input, service])).toEqual([
      [100, 'claude-code/shop'],
      [200, 'claude-code/shop'],
    ]);
  });

  it.each([
    { name: 'its own timestamp', messageMs: 5000, totalMs: 7000, expected: [7000, 7000, false] },
    { name: 'the timestamp of the last message', messageMs: 5000, expected: [5000, 5000, false] },
    { name: 'the fallback time, marked as estimated', expected: [FALLBACK_TIME, FALLBACK_TIME, true] },
  ])('dates a total by $name', ({ messageMs, totalMs, expected }) => {
    const { total } = readTotals([createAssistantLine({ timeMs: messageMs }), { ...totalLine, timeMs: totalMs }])[0]!;
    expect([total.startTime, total.endTime, total.timeEstimated]).toEqual(expected);
  });

  it.each([
    { name: 'forkedFrom', lines: [createAssistantLine({ forkedFrom: { sessionId: 'parent' } })], expected: ['parent'] },
    {
      name: 'another requestSessionId',
      lines: [createAssistantLine({ requestSessionId: 'parent' })],
      expected: ['parent'],
    },
    { name: 'its own requestSessionId', lines: [createAssistantLine({ requestSessionId: 'session' })], expected: [] },
    { name: 'a requestRef without its request', lines: [createAssistantLine({ requestRef: 'r1' })], expected: [''] },
    {
      name: 'a requestRef with its request',
      lines: [{ type: 'api-request', id: 'r1' }, createAssistantLine({ requestRef: 'r1' })],
      expected: [],
    },
  ])('records the fork parent $expected after a message with $name', ({ lines, expected }) => {
    expect(getLineageValues(readTotals([...lines, totalLine])[0]!.total, 'fork:')).toEqual(expected);
  });

  it('does not skip a cost-state line when filtering raw lines', () => {
    const reader = new TranscriptReader(FALLBACK_TIME, () => {});
    expect(reader.canSkip(Buffer.from(JSON.stringify(totalLine)))).toBe(false);
    expect(reader.canSkip(Buffer.from(JSON.stringify({ type: 'user', sessionId: 'session' })))).toBe(true);
  });
});
