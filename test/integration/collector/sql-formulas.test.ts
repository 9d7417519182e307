// Grafana needs these formulas in SQL, and the commands need them in TypeScript. The two versions must agree.
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { computeWilsonInterval } from '../../../analysis/experiment/statistics';
import { buildWilsonBound } from '../../../analysis/query/results';
import { findPrice, LIST_PRICES } from '../../../collector/pricing/table';
import { PROMPT_TOKEN_KINDS, TOKEN_KINDS } from '../../../collector/pricing/token-kinds';
import { computeUsageCost } from '../../../collector/pricing/usage-cost';
import { sumBy } from '../../../common/collections';
import { createCall } from '../../support/calls';
import { createExecutorIteration, createMessage } from '../../support/messages';
import { useStore } from '../../support/store';

const SEED = 1;
const DAYS = ['2025-06-01', '2026-03-01', '2026-12-15'];
const fixture = useStore();

const tokenCountArbitrary = fc.integer({ min: 1, max: 120_000 });
const usageArbitrary = fc.record({
  day: fc.constantFrom(...DAYS),
  model: fc.constantFrom(...new Set(LIST_PRICES.models.map(({ model }) => model)), 'unlisted-model'),
  isBatch: fc.boolean(),
  isFast: fc.boolean(),
  isUsOnly: fc.boolean(),
  tokenCounts: fc.record(Object.fromEntries(TOKEN_KINDS.map((kind) => [kind, tokenCountArbitrary]))),
});
const usages = fc.sample(usageArbitrary, { seed: SEED, numRuns: 300, unbiased: true });

function toCall({ day, model, isBatch, isFast, isUsOnly, tokenCounts }: (typeof usages)[number], index: number) {
  const { input, output, cache_read, cache_write_5m, cache_write_1h } = tokenCounts;
  const iteration = createExecutorIteration(input!, output!, cache_read, cache_write_5m, cache_write_1h);
  const usage = {
    ...iteration,
    service_tier: isBatch ? 'batch' : 'standard',
    speed: isFast ? 'fast' : 'standard',
    inference_geo: isUsOnly ? 'us' : 'global',
  };
  const message = createMessage([iteration], undefined, { model, usage });
  return createCall(message, { startTime: Date.parse(day), conversation: String(index), advisor: undefined });
}

function computeExpectedCost({ tokenCounts, ...rate }: (typeof usages)[number]) {
  const longContext = findPrice(LIST_PRICES.models, rate.model, rate.day)?.longContext;
  const isLongContext = sumBy(PROMPT_TOKEN_KINDS, (kind) => tokenCounts[kind]!) > (longContext?.above ?? Infinity);
  const costs = TOKEN_KINDS.map((kind) =>
    computeUsageCost({ ...rate, kind, quantity: tokenCounts[kind], isLongContext }, LIST_PRICES),
  );
  return costs.includes(null) ? null : expect.closeTo(sumBy(costs, Number), 6);
}

test('the views and computeUsageCost give every call the same cost', async () => {
  const { groups } = await fixture.addCallsAndReport(usages.map(toCall), { by: 'conversation' });
  const costByIndex = new Map(groups.map(({ key, cost }) => [Number(key), cost.total]));
  expect(usages.map((usage, index) => ({ usage, cost: costByIndex.get(index) }))).toEqual(
    usages.map((usage) => ({ usage, cost: computeExpectedCost(usage) })),
  );
});

test.each([
  { successCount: 0, trialCount: 1 },
  { successCount: 7, trialCount: 7 },
  { successCount: 81, trialCount: 263 },
])('both Wilson intervals are equal for $successCount of $trialCount', async ({ successCount, trialCount }) => {
  const { data } = await fixture.store.query<{ low: number; high: number }>(
    `SELECT ${buildWilsonBound('-')} AS low, ${buildWilsonBound('+')} AS high
    FROM (SELECT number < ${successCount} AS success FROM numbers(${trialCount})) AS c`,
  );
  const [low, high] = computeWilsonInterval({ numerator: successCount, denominator: trialCount });
  expect(data).toEqual([{ low: expect.closeTo(low, 6), high: expect.closeTo(high, 6) }]);
});
