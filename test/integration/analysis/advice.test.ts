/** Tests the setting changes that `advise` recommends, and their estimated savings. All amounts are in USD. */
import { describe, expect, test } from 'vitest';
import { buildAdvice, publishAdvice } from '../../../analysis/advice/advise';
import { expandSql } from '../../../dashboards/viewer/expand';
import type { Call } from '../../../instrumentation/call';
import { createCall, DAY_MS, HOUR_MS, REFERENCE_TIME, type CallOverrides } from '../../support/calls';
import { PANELS } from '../../support/grafana-files';
import { matchUsd } from '../../support/matchers';
import {
  createAdvisorIteration,
  createAdvisorResponse,
  createConsultationBlocks,
  createExecutorIteration,
  createMessage,
  createTextBlock,
  createTextResponse,
} from '../../support/messages';
import { useStore } from '../../support/store';

const fixture = useStore();

interface ConversationPattern extends CallOverrides {
  /** The advisor's prompt size in each call of the conversation, in thousands of tokens. */
  promptKilotokens: number[];
  /** The time between the starts of consecutive calls. */
  intervalMs?: number;
  /** If true, advisor caching is enabled, and every prompt is written to the cache in full and never read. */
  isCachingEnabled?: boolean;
  advisorOutputTokens?: number;
  executorModel?: string;
}

/**
 * Creates the calls of `conversationCount` conversations. Each call has one consultation.
 *
 * The advisor is Opus 4.8. Per million tokens it costs 5 for input, 25 for output, 0.50 for cache reads, and 6.25
 * (5 minutes) or 10 (1 hour) for cache writes. After a consultation, the default executor rereads 100,000 cached tokens
 * at 0.20 per million = 0.02.
 */
function createConversations(conversationCount: number, pattern: ConversationPattern) {
  const {
    promptKilotokens,
    intervalMs = 1000,
    isCachingEnabled,
    advisorOutputTokens = 1000,
    executorModel = 'claude-sonnet-5',
    ...callOverrides
  } = pattern;

  function createResponse(promptTokens: number) {
    const advisorIteration = isCachingEnabled
      ? createAdvisorIteration(0, advisorOutputTokens, 0, promptTokens)
      : createAdvisorIteration(promptTokens, advisorOutputTokens);
    return createMessage(
      [createExecutorIteration(0, 0), advisorIteration, createExecutorIteration(0, 0, 100_000)],
      [...createConsultationBlocks(), createTextBlock()],
      { model: executorModel },
    );
  }

  return Array.from({ length: conversationCount }, (_, conversationIndex) =>
    promptKilotokens.map((kilotokens, turnIndex) =>
      createCall(createResponse(kilotokens * 1000), {
        startTime: REFERENCE_TIME + turnIndex * intervalMs,
        conversation: `${conversationIndex}/${promptKilotokens.length}/${advisorOutputTokens}`,
        advisor: { model: 'claude-opus-4-8', caching: isCachingEnabled ? '5m' : 'off' },
        ...callOverrides,
      }),
    ),
  ).flat();
}

/** Stores `calls` under a new service name, and returns the advice for that service. */
async function buildServiceAdvice(calls: Call[]) {
  const service = await fixture.addCalls(calls);
  return (await buildAdvice(fixture.store, { service })).services[0]!;
}

async function findAdviceItems(calls: Call[], ...itemIds: string[]) {
  const { items } = await buildServiceAdvice(calls);
  return items.filter(({ id }) => itemIds.includes(id));
}

describe('caching advice for ten identical conversations', () => {
  const CONVERSATION_COUNT = 10;
  const DAYS_PER_MONTH = 30;

  /** `ttl` is the recommended cache TTL, or null for the recommendation to disable caching. */
  const buildExpectedItem = (ttl: string | null, savingPerConversation: number) => ({
    tool: { caching: ttl && { type: 'ephemeral', ttl } },
    saving: matchUsd(CONVERSATION_COUNT * savingPerConversation),
    monthlySaving: Number((DAYS_PER_MONTH * CONVERSATION_COUNT * savingPerConversation).toPrecision(2)),
  });

  test.each<[string, ConversationPattern, object[]]>([
    // The prompt costs 0.50 uncached, and 0.625 as a cache write.
    ['leaves caching off for a single consultation', { promptKilotokens: [100] }, []],
    [
      'disables caching for a single consultation',
      { promptKilotokens: [100], isCachingEnabled: true },
      [buildExpectedItem(null, 0.125)],
    ],
    // Uncached: 0.50 + 0.55 = 1.05. Cached: 0.625 + (0.05 + 0.0625) = 0.7375.
    [
      'recommends a 5m TTL for two consultations five minutes apart',
      { promptKilotokens: [100, 110], intervalMs: 300_000 },
      [buildExpectedItem('5m', 0.3125)],
    ],
    // 5m TTL: 1.3125. 1h TTL: 1 + (0.05 + 0.10) = 1.15. Both exceed the uncached cost.
    [
      'leaves caching off for two consultations just over five minutes apart',
      { promptKilotokens: [100, 110], intervalMs: 300_001 },
      [],
    ],
    // Uncached: 1.65. 1h TTL: 1 + 0.15 + (0.055 + 0.10) = 1.305.
    [
      'recommends a 1h TTL for three consultations one hour apart',
      { promptKilotokens: [100, 110, 120], intervalMs: HOUR_MS },
      [buildExpectedItem('1h', 0.345)],
    ],
    [
      'leaves caching off for three consultations just over one hour apart',
      { promptKilotokens: [100, 110, 120], intervalMs: HOUR_MS + 1 },
      [],
    ],
    ['leaves caching off if the second prompt is shorter than the first', { promptKilotokens: [100, 90] }, []],
    // Actual cost: 1.3125. With cache hits: 0.7375. Uncached: 1.05.
    [
      'reports cache misses if caching is enabled and has no hits',
      { promptKilotokens: [100, 110], isCachingEnabled: true },
      [{ saving: matchUsd(5.75), setting: expect.stringContaining('clear_thinking') }, buildExpectedItem(null, 0.2625)],
    ],
    [
      'recommends nothing for Claude Code, which has no caching setting',
      { promptKilotokens: [100, 110], client: 'claude-code' },
      [],
    ],
  ])('%s', async (_, pattern, expectedItems) => {
    const calls = createConversations(CONVERSATION_COUNT, pattern);
    expect(await findAdviceItems(calls, 'caching', 'cache-misses')).toMatchObject(expectedItems);
  });
});

test('max_tokens saves the cost of the output tokens above the limit', async () => {
  // 3 × (5,000 − 1,024) tokens at 25 per million.
  const calls = [
    ...createConversations(3, { promptKilotokens: [10], advisorOutputTokens: 5000 }),
    ...createConversations(7, { promptKilotokens: [10] }),
  ];
  expect(await findAdviceItems(calls, 'max-tokens')).toMatchObject([
    { saving: matchUsd(0.2982), tool: { max_tokens: 1024 }, evidence: expect.stringContaining('30%') },
  ]);
});

test('max_uses saves the consultations above the limit, and a cheaper advisor saves the price difference', async () => {
  // Each consultation costs 0.525, and 10 of the 30 come after the third of their conversation.
  // Sonnet 5.5 is a valid advisor for Sonnet 5, and costs 60% less than Opus 4.8.
  const calls = [
    ...createConversations(5, { promptKilotokens: [100, 100, 100, 100, 100], userTurn: 1 }),
    ...createConversations(5, { promptKilotokens: [100] }),
  ];
  expect(await findAdviceItems(calls, 'cap', 'advisor-model')).toMatchObject([
    { saving: matchUsd(9.45), tool: { model: 'claude-sonnet-5-5' } },
    { saving: matchUsd(5.25), tool: { max_uses: 3 }, evidence: expect.stringContaining('50%') },
  ]);
});

test("disabling the advisor saves the consultations and the executor's rereading of its prompt", async () => {
  // 4 × (0.525 + 0.02).
  const callsWithSubagents = [
    ...createConversations(4, { promptKilotokens: [100], subagent: 'helper' }),
    ...createConversations(6, { promptKilotokens: [100] }),
  ];
  expect(await findAdviceItems(callsWithSubagents, 'subagents')).toMatchObject([{ saving: matchUsd(2.18) }]);

  // 10 × (0.525 + 0.05).
  const opusCalls = createConversations(10, { promptKilotokens: [100], executorModel: 'claude-opus-4-8' });
  expect(await findAdviceItems(opusCalls, 'self-advising')).toMatchObject([{ saving: matchUsd(5.75) }]);
});

test('with too little data, the advice has a break-even rate and no items', async () => {
  // One of the 10 calls has a consultation, which adds 0.02 + 0.0026 = 0.0226. Compared with the baseline, the executor
  // saves 9 × 0.0045 + 0.0075 = 0.048, which pays for 2.12 consultations.
  const bodies = [createAdvisorResponse(), ...Array.from({ length: 9 }, () => createTextResponse())];
  expect(await buildServiceAdvice(bodies.map((body) => createCall(body)))).toMatchObject({
    rate: 10,
    breakEvenRate: expect.closeTo(4.8 / 0.226, 6),
    items: [],
    verdict: expect.stringContaining('Too little data'),
  });
});

test('monthly savings are extrapolated from all days with the advisor enabled, not only days with consultations', async () => {
  // Caching saves 1.00 − (0.625 + 0.05) in each of ten conversations, and the calls span 15 days.
  const callsWithoutConsultations = [-10, 5].map((offsetDays) =>
    createCall(createTextResponse(), { startTime: REFERENCE_TIME + offsetDays * DAY_MS }),
  );
  const calls = [...createConversations(10, { promptKilotokens: [100, 100] }), ...callsWithoutConsultations];
  expect(await findAdviceItems(calls, 'caching')).toMatchObject([
    { saving: matchUsd(3.25), observedDays: 15, monthlySaving: matchUsd(6.5) },
  ]);
});

describe('safeguards against misleading advice', () => {
  const fiveConsultations = { promptKilotokens: [100, 100, 100, 100, 100] };

  test('recommends maxConsultations if each request is a new user turn, where max_uses would save nothing', async () => {
    const calls = createConversations(5, fiveConsultations).map((call, index) => ({
      ...call,
      userTurn: 1 + (index % 5),
    }));
    const [capItem] = await findAdviceItems(calls, 'cap');
    expect(capItem!.tool?.max_uses).toBeUndefined();
    expect(capItem!.setting).toContain('maxConsultations');
  });

  test('uses only the current settings, lists each change once, and ignores a call with a future timestamp', async () => {
    const earlierCalls = createConversations(5, { ...fiveConsultations, userTurn: 1 });
    const currentCalls = createConversations(12, { promptKilotokens: [100] }).map((call) => ({
      ...call,
      advisor: { model: 'claude-opus-4-8', caching: 'off', maxUses: 1 },
      startTime: REFERENCE_TIME + 3 * DAY_MS,
      endTime: REFERENCE_TIME + 3 * DAY_MS + 1,
    }));
    const service = await fixture.addCalls([...earlierCalls, ...currentCalls]);
    await fixture.addCalls([createCall(createAdvisorResponse(), { startTime: Date.now() + 365 * DAY_MS })]);

    const { services } = await buildAdvice(fixture.store, {});
    const advice = services.find((serviceAdvice) => serviceAdvice.service === service)!;
    expect(advice.currentSettings).toEqual([expect.stringContaining('max_uses 1')]);
    expect(advice.items.map(({ id }) => id)).toEqual(['advisor-model']);
    expect(advice.items[0]).toMatchObject({
      affectsAnswers: true,
      experiment: expect.stringContaining('experiment --by'),
    });
  });

  test('reports a runaway conversation as an incident, and not as a monthly saving', async () => {
    const normalCalls = Array.from({ length: 40 }, (_, index) =>
      createCall(createAdvisorResponse(), {
        conversation: `normal-${index}`,
        startTime: REFERENCE_TIME - (index * DAY_MS) / 4 - DAY_MS,
      }),
    );
    const runawayCalls = createConversations(1, { promptKilotokens: Array(60).fill(150), userTurn: 1 });
    const advice = await buildServiceAdvice([...normalCalls, ...runawayCalls]);
    expect(advice.incidents).toHaveLength(1);
    expect(advice.items.filter(({ id }) => id === 'cap')).toEqual([]);
  });
});

test("the dashboard's advice panel shows its assumptions and applies the Advisor filter", async () => {
  const service = await fixture.addCalls(createConversations(10, { promptKilotokens: [100] }));
  await publishAdvice(fixture.store);
  const { sql } = PANELS.find(({ title }) => title === 'Recommended changes');

  async function queryPanelRows(advisorModel: string) {
    const variables = { service: [service], advisor: [advisorModel] };
    const result = await fixture.store.query(expandSql(sql, { from: 0, to: 1, intervalSeconds: 1, variables }));
    return result.data;
  }

  expect(await queryPanelRows('claude-opus-4-8')).toMatchObject([
    { Answers: 'May change', Assumption: expect.stringContaining('equally often') },
  ]);
  expect(await queryPanelRows('claude-fable-5')).toEqual([]);
});
