/** Tests the costs, baselines and savings that a report computes from stored calls. All amounts are in USD. */
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { createFailedResponse } from '../../../instrumentation/parse/batch-results';
import { createCall, REFERENCE_TIME } from '../../support/calls';
import { matchUsd } from '../../support/matchers';
import {
  ADVISOR_RESPONSE_COST,
  createAdvisorError,
  createAdvisorIteration,
  createAdvisorResponse,
  createConsultationBlocks,
  createExecutorIteration,
  createMessage,
  createTextBlock,
  createTextResponse,
} from '../../support/messages';
import { useStore } from '../../support/store';

/** The arguments of `createExecutorIteration`: input, output, cache read, 5-minute and 1-hour cache write tokens. */
type TokenCounts = Parameters<typeof createExecutorIteration>;

const { addCalls, addCallsAndReport, buildReport } = useStore();

/** Creates a response with one executor iteration, by default of one million input tokens. */
function createSingleIterationResponse(overrides = {}, tokenCounts: TokenCounts = [1e6, 0]) {
  return createMessage([createExecutorIteration(...tokenCounts)], undefined, overrides);
}

test('a call with a consultation reports its cost by role, and its savings can be negative', async () => {
  expect(await addCallsAndReport([createCall(createAdvisorResponse(), { pauseMs: 500 })])).toMatchObject({
    calls: 1,
    conversations: 1,
    consultations: 1,
    cost: ADVISOR_RESPONSE_COST,
    comparedCost: 0.0276,
    baseline: { model: 'opus', cost: 0.0125 },
    savings: -0.0151,
    pauseMs: { measured: 1, p50: 500, p95: 500 },
  });
});

test('a metric without data is null, not zero', async () => {
  const emptyMetrics = { savings: null, pauseMs: { measured: 0, p50: null, p95: null } };
  expect(await addCallsAndReport([])).toMatchObject({
    ...emptyMetrics,
    calls: 0,
    cacheHitRate: { executor: null, advisor: null },
  });
  expect(await addCallsAndReport([createCall(createTextResponse(), { advisor: undefined })])).toMatchObject({
    ...emptyMetrics,
    cost: { total: 0.003 },
    comparedCost: null,
  });
  expect((await addCallsAndReport([createCall(createAdvisorResponse())])).pauseMs).toEqual(emptyMetrics.pauseMs);
});

const HAIKU_MODEL_ALIASES = [
  'claude-haiku-4-5-20251001',
  'us.anthropic.claude-haiku-4-5-20251001-v1:0',
  'claude-haiku-4-5@20251001',
  'claude-haiku-4-5[1m]',
  'anthropic/claude-haiku-4.5',
  'openrouter/anthropic/claude-4.5-haiku',
];

test.each([
  // 2 + 10 + 0.2 + 2.5 + 4 on Sonnet 5.
  ['each kind of token', createSingleIterationResponse({}, [1e6, 1e6, 1e6, 1e6, 1e6]), 18.7],
  ['the batch service tier', createSingleIterationResponse({ usage: { service_tier: 'batch' } }), 1],
  ['US-only inference', createSingleIterationResponse({ usage: { inference_geo: 'us' } }), 2.2],
  ['web searches', createSingleIterationResponse({ usage: { server_tool_use: { web_search_requests: 3 } } }), 2.03],
  ['fast mode', createSingleIterationResponse({ model: 'claude-opus-4-8', usage: { speed: 'fast' } }), 10],
  [
    'a prompt at the long-context threshold',
    createSingleIterationResponse({ model: 'claude-sonnet-4-5' }, [200_000, 1000]),
    0.615,
  ],
  [
    'a prompt above the threshold of an expired long-context tier',
    createSingleIterationResponse({ model: 'claude-sonnet-4-5' }, [200_001, 1000]),
    0.615003,
  ],
  ['a retired model', createSingleIterationResponse({ model: 'claude-3-haiku-20240307' }), 0.25],
  [
    'two iterations that exceed the long-context threshold only in sum',
    createMessage([createExecutorIteration(150_000, 0), createExecutorIteration(150_000, 0)], undefined, {
      model: 'claude-sonnet-4-5',
    }),
    0.9,
  ],
  [
    'a cache_creation breakdown that exceeds cache_creation_input_tokens',
    {
      ...createTextResponse(),
      usage: { ...createExecutorIteration(0, 0, 0, 0, 2e6), cache_creation_input_tokens: 1e6 },
    },
    4,
  ],
  ['a refusal before any output', createMessage([createExecutorIteration(1e6, 0)], [], { stop_reason: 'refusal' }), 0],
  ...HAIKU_MODEL_ALIASES.map((model) => [model, createSingleIterationResponse({ model }), 1] as const),
])('the report prices %s', async (_, body, expectedCost) => {
  expect(await addCallsAndReport([createCall(body)])).toMatchObject({
    cost: { total: matchUsd(expectedCost) },
    unpricedCalls: 0,
  });
});

test('a long-context tier that is in effect applies to one long prompt, and not to a sum of prompts', async () => {
  const startTime = Date.UTC(2026, 2, 1);
  const model = 'claude-sonnet-4-5';
  const queryCost = async (body: any) => (await addCallsAndReport([createCall(body, { startTime })])).cost.total;

  // 200,001 input tokens at 6 USD per million, and 1,000 output tokens at 22.5.
  expect(await queryCost(createSingleIterationResponse({ model }, [200_001, 1000]))).toEqual(matchUsd(1.222506));

  // Without `iterations`, the usage of a response with a consultation is the sum of several prompts.
  const body = createMessage(
    [createExecutorIteration(300_000, 0)],
    [...createConsultationBlocks(createAdvisorError('overloaded')), createTextBlock()],
    { model },
  );
  expect(await queryCost({ ...body, usage: { ...body.usage, iterations: undefined } })).toEqual(matchUsd(0.9));
});

test('fast mode raises the price of the executor only', async () => {
  const { cost } = await addCallsAndReport([
    createCall(createAdvisorResponse({ model: 'claude-opus-4-8', usage: { speed: 'fast' } })),
  ]);
  expect(cost).toMatchObject({ executor: matchUsd(0.038), advisor: 0.02 });
});

test('a call uses the price in effect at its start time, to the millisecond', async () => {
  const priceChangeTime = Date.UTC(2026, 9, 7);
  const calls = [priceChangeTime - 1, priceChangeTime].map((startTime) =>
    createCall(createSingleIterationResponse({ model: 'claude-sonnet-5-5' }, [0, 0, 1e6]), { startTime }),
  );
  const { groups } = await addCallsAndReport(calls, { by: 'day' });
  expect(groups.map(({ key, cost }) => [key, cost.total])).toEqual([
    ['2026-10-06', 0.2],
    ['2026-10-07', 0.1],
  ]);
});

test.each([
  // The baseline counts 1,000 input and 300 output tokens of the call.
  ['opus', 'claude-sonnet-5', 'claude-fable-5', 0.01],
  ['opus', 'claude-opus-5', 'claude-fable-5', 0.0125],
  ['advisor', 'claude-sonnet-5', 'claude-fable-5', 0.025],
  ['executor', 'claude-sonnet-5', 'claude-fable-5', 0.005],
  ['claude-haiku-4-5', 'claude-sonnet-5', 'claude-fable-5', 0.0025 / 1.3],
  ['opus', 'claude-haiku-4-5', 'claude-opus-4-8', 0.0125 * 1.3],
])(
  'the report prices baseline %s for executor %s and advisor %s',
  async (baseline, executorModel, advisorModel, expectedCost) => {
    const body = createAdvisorResponse({ model: executorModel });
    body.usage.iterations[1].model = advisorModel;
    const report = await addCallsAndReport([createCall(body, { advisor: { model: advisorModel } })], { baseline });
    expect(report.baseline.cost).toEqual(matchUsd(expectedCost));
  },
);

test('a model without a price is reported as unpriced, and its calls are excluded from savings', async () => {
  const body = createAdvisorResponse();
  body.usage.iterations[1].model = 'claude-opus-4-9';
  expect(await addCallsAndReport([createCall(body), createCall(createTextResponse())])).toMatchObject({
    unpricedCalls: 1,
    unpricedModels: ['claude-opus-4-9'],
    cost: { total: matchUsd(0.0106) },
    tokens: { input: 5300 },
    comparedCost: 0.003,
    savings: 0.0045,
    caveats: [expect.stringContaining('No price for claude-opus-4-9')],
  });
});

test('incomplete and failed calls are counted, and are excluded from savings', async () => {
  const incompleteCall = createCall({
    ...createTextResponse(),
    stop_reason: null,
    usage: createExecutorIteration(1000, 1),
  });
  const failedCall = { ...createCall(createTextResponse()), response: createFailedResponse('claude-sonnet-5', '529') };
  expect(await addCallsAndReport([incompleteCall, failedCall])).toMatchObject({
    calls: 2,
    incompleteCalls: 1,
    failedCalls: 1,
    cost: { total: 0.00201 },
    savings: null,
  });
});

test('a service with only failed consultations is listed in neverAnswered, and its pauses are reported separately', async () => {
  const body = createMessage(
    [createExecutorIteration(1000, 100), createExecutorIteration(1300, 200)],
    [...createConsultationBlocks(createAdvisorError('overloaded')), createTextBlock()],
  );
  const service = await addCalls([createCall(body, { pauseMs: 70 })]);
  expect(await buildReport({ service })).toMatchObject({
    consultations: 1,
    failedConsultations: 1,
    outcomes: { overloaded: 1 },
    savings: 0.0049,
    neverAnswered: [service],
    pauseMs: { measured: 0 },
    unansweredPauseMs: { measured: 1, p50: 70 },
  });
});

test('a model with an unconfirmed price is listed in unconfirmedPrices', async () => {
  const report = await addCallsAndReport([createCall(createTextResponse({ model: 'claude-sonnet-5-6' }))]);
  expect(report.unconfirmedPrices).toEqual(['claude-sonnet-5-6']);
});

test("cache hit rates are weighted by tokens, and advisorAfterFirst excludes each conversation's first consultation", async () => {
  function createConsultingCall(startTime: number, advisorTokenCounts: TokenCounts) {
    const iterations = [createExecutorIteration(10, 1, 80, 10), createAdvisorIteration(...advisorTokenCounts)];
    return createCall(createMessage(iterations, createConsultationBlocks()), { startTime });
  }
  const report = await addCallsAndReport([
    createConsultingCall(REFERENCE_TIME, [0, 1, 0, 1000]),
    createConsultingCall(REFERENCE_TIME + 1, [0, 1, 1000, 2000]),
  ]);
  expect(report.cacheHitRate).toEqual({ executor: 0.8, advisor: 0.25, advisorAfterFirst: expect.closeTo(1 / 3) });
});

/** USD per million tokens, in the order of `TokenCounts`. */
const REFERENCE_PRICES: Record<string, number[]> = {
  'claude-sonnet-5': [2, 10, 0.2, 2.5, 4],
  'claude-opus-4-8': [5, 25, 0.5, 6.25, 10],
};
/** The advisor and the baseline of the generated calls. */
const OPUS_MODEL = 'claude-opus-4-8';
const BATCH_PRICE_FACTOR = 0.5;
const US_ONLY_PRICE_FACTOR = 1.1;
const WEB_SEARCH_PRICE = 0.01;

const tokenCountArbitrary = fc.nat(300_000);
const tokenCountsArbitrary = fc.tuple(
  tokenCountArbitrary,
  tokenCountArbitrary,
  tokenCountArbitrary,
  tokenCountArbitrary,
  tokenCountArbitrary,
);
const consultationArbitrary = fc.record(
  {
    /** Null for a failed consultation. */
    advisorTokens: fc.option(tokenCountsArbitrary),
    resumedExecutorTokens: tokenCountsArbitrary,
  },
  { noNullPrototype: true },
);
const callSpecArbitrary = fc.record({
  model: fc.constantFrom(...Object.keys(REFERENCE_PRICES)),
  initialExecutorTokens: tokenCountsArbitrary,
  consultations: fc.array(consultationArbitrary, { maxLength: 3 }),
  isBatch: fc.boolean(),
  isUsOnly: fc.boolean(),
  webSearchCount: fc.nat(3),
  /** How many times the call is sent. The store must count it once. */
  copyCount: fc.constantFrom(1, 2),
  startOffsetMs: fc.nat(200_000_000),
});
type CallSpec = typeof callSpecArbitrary extends fc.Arbitrary<infer Value> ? Value : never;

function computeTokenCost(tokenCounts: number[], model: string) {
  return tokenCounts.reduce((sum, count, kindIndex) => sum + (count * REFERENCE_PRICES[model]![kindIndex]!) / 1e6, 0);
}

/** A reference implementation of the pricing rules. */
function computeExpectedCosts(specs: CallSpec[]) {
  let total = 0;
  let baseline = 0;
  for (const { model, initialExecutorTokens, consultations, isBatch, isUsOnly, webSearchCount } of specs) {
    const priceFactor = (isBatch ? BATCH_PRICE_FACTOR : 1) * (isUsOnly ? US_ONLY_PRICE_FACTOR : 1);
    const webSearchCost = webSearchCount * WEB_SEARCH_PRICE;
    total += priceFactor * computeTokenCost(initialExecutorTokens, model) + webSearchCost;
    baseline += priceFactor * computeTokenCost(initialExecutorTokens, OPUS_MODEL) + webSearchCost;
    for (const { advisorTokens, resumedExecutorTokens } of consultations) {
      const advisorCost = computeTokenCost(advisorTokens ?? [], OPUS_MODEL);
      total += priceFactor * (advisorCost + computeTokenCost(resumedExecutorTokens, model));
      const [, resumedOutputTokens] = resumedExecutorTokens;
      baseline += priceFactor * computeTokenCost([0, resumedOutputTokens], OPUS_MODEL);
    }
  }
  return { total, baseline };
}

function createCallCopies(spec: CallSpec, caseTag: string) {
  const iterations = [createExecutorIteration(...spec.initialExecutorTokens)];
  const content: object[] = [createTextBlock()];
  for (const { advisorTokens, resumedExecutorTokens } of spec.consultations) {
    if (advisorTokens) iterations.push(createAdvisorIteration(...advisorTokens));
    iterations.push(createExecutorIteration(...resumedExecutorTokens));
    const advisorError = advisorTokens ? undefined : createAdvisorError('overloaded');
    content.push(...createConsultationBlocks(advisorError), createTextBlock());
  }
  const usage = {
    service_tier: spec.isBatch ? 'batch' : 'standard',
    inference_geo: spec.isUsOnly ? 'us' : 'global',
    server_tool_use: { web_search_requests: spec.webSearchCount },
  };
  const call = createCall(createMessage(iterations, content, { model: spec.model, usage }), {
    startTime: REFERENCE_TIME + spec.startOffsetMs,
    conversation: `c${spec.startOffsetMs % 3}`,
    tags: { case: caseTag },
  });
  return Array(spec.copyCount).fill(call);
}

test('generated calls cost what a reference implementation computes, and every grouping sums to the total', async () => {
  const cases = fc.sample(fc.array(callSpecArbitrary, { minLength: 1, maxLength: 8 }), { seed: 3, numRuns: 500 });
  // Each case has its own tag value, so that one query checks all cases.
  const service = await addCalls(
    cases.flatMap((specs, caseIndex) => specs.flatMap((spec) => createCallCopies(spec, `${caseIndex}`))),
  );

  const expectedByCase: Record<string, object> = {};
  let expectedGrandTotal = 0;
  for (const [caseIndex, specs] of cases.entries()) {
    const { total, baseline } = computeExpectedCosts(specs);
    expectedByCase[caseIndex] = { calls: specs.length, total: matchUsd(total), savings: matchUsd(baseline - total) };
    expectedGrandTotal += total;
  }

  const { groups: caseGroups } = await buildReport({ service, by: 'tag:case' });
  const actualByCase = Object.fromEntries(
    caseGroups.map(({ key, calls, cost, savings }) => [key, { calls, total: cost.total, savings }]),
  );
  expect(actualByCase).toEqual(expectedByCase);

  for (const by of ['model', 'day', 'conversation', 'pair,month']) {
    const { groups } = await buildReport({ service, by });
    expect(groups.reduce((sum, group) => sum + group.cost.total!, 0)).toBeCloseTo(expectedGrandTotal, 6);
  }
});
