/** Tests how `compare` attributes the change in cost between two periods to the `CHANGE_FACTORS`. */
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { buildComparison, CHANGE_FACTORS } from '../../../analysis/report/compare';
import { createCall, DAY_MS, REFERENCE_TIME } from '../../support/calls';
import { matchUsd } from '../../support/matchers';
import {
  createAdvisorIteration,
  createAdvisorResponse,
  createExecutorIteration,
  createMessage,
  createTextResponse,
} from '../../support/messages';
import { useStore } from '../../support/store';

const fixture = useStore();

/**
 * Stores the responses as versions 1 and 2 of a new service, one day apart, and returns the change between them.
 * Also asserts that comparing by date gives the same change as comparing by version.
 */
async function computeChange(beforeBodies: any[], afterBodies: any[]) {
  const beforeCalls = beforeBodies.map((body) => createCall(body));
  const afterCalls = afterBodies.map((body) => createCall(body, { startTime: REFERENCE_TIME + DAY_MS }));
  const service = await fixture.addCalls(beforeCalls, undefined, { 'service.version': '1' });
  await fixture.addCalls(afterCalls, service, { 'service.version': '2' });

  const byVersion = await buildComparison(fixture.store, { service, before: '1', after: '2' });
  const byDate = await buildComparison(fixture.store, { service, before: '..2026-12-15', after: '2026-12-16..' });
  expect(byDate.change).toEqual(byVersion.change);
  return byVersion.change;
}

function createExecutorResponse(...tokenCounts: Parameters<typeof createExecutorIteration>) {
  return createMessage([createExecutorIteration(...tokenCounts)]);
}

describe('buildComparison', () => {
  test.each([
    {
      factor: 'volume',
      before: [createTextResponse()],
      after: [createTextResponse(), createTextResponse()],
      changeUsd: 0.003,
    },
    {
      factor: 'promptSize',
      before: [createExecutorResponse(1000, 0)],
      after: [createExecutorResponse(3000, 0)],
      changeUsd: 0.004,
    },
    {
      factor: 'caching',
      before: [createExecutorResponse(1000, 0)],
      after: [createExecutorResponse(0, 0, 1000)],
      changeUsd: -0.0018,
    },
    {
      factor: 'price',
      before: [createTextResponse()],
      after: [createTextResponse({ model: 'claude-opus-4-8' })],
      changeUsd: 0.0045,
    },
    {
      factor: 'consultationRate',
      before: [createExecutorResponse(1000, 300)],
      after: [createAdvisorResponse()],
      changeUsd: 0.0226,
    },
  ])('attributes a change in only $factor to that factor', async ({ factor, before, after, changeUsd }) => {
    expect(await computeChange(before, after)).toEqual({
      ...Object.fromEntries(CHANGE_FACTORS.map((otherFactor) => [otherFactor, matchUsd(0)])),
      [factor]: matchUsd(changeUsd),
      total: matchUsd(changeUsd),
    });
  });

  test('the factors sum to the total change', async () => {
    const tokenCountsArbitrary = fc.tuple(fc.nat(90_000), fc.nat(900), fc.nat(90_000), fc.nat(9000));
    const bodyArbitrary = fc
      .record(
        {
          executorTokens: tokenCountsArbitrary,
          advisorTokens: fc.option(tokenCountsArbitrary, { freq: 2 }),
          model: fc.constantFrom('claude-sonnet-5', 'claude-haiku-4-5', 'claude-new-1'),
          webSearchCount: fc.nat(2),
        },
        { noNullPrototype: true },
      )
      .map(({ executorTokens, advisorTokens, model, webSearchCount }) => {
        const iterations = [createExecutorIteration(...executorTokens)];
        if (advisorTokens) {
          iterations.push(createAdvisorIteration(...advisorTokens), createExecutorIteration(...executorTokens));
        }
        const usage = { server_tool_use: { web_search_requests: webSearchCount } };
        return createMessage(iterations, undefined, { model, usage });
      });
    const bodiesArbitrary = fc.array(bodyArbitrary, { minLength: 1, maxLength: 4 });
    const property = fc.asyncProperty(bodiesArbitrary, bodiesArbitrary, async (beforeBodies, afterBodies) => {
      const change = await computeChange(beforeBodies, afterBodies);
      if (change === null) return;
      expect(CHANGE_FACTORS.reduce((sum, factor) => sum + change[factor], 0)).toEqual(matchUsd(change.total));
    });
    await fc.assert(property, { seed: 4, numRuns: 10, endOnFailure: true });
  });
});
