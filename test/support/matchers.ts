import { expect } from 'vitest';
import type { Call } from '../../instrumentation/call';
import { computeExpectedTotals } from './workload';

/** Matches a number that equals `amountUsd` to 8 decimal places. */
export const matchUsd = (amountUsd: number) => expect.closeTo(amountUsd, 8);

/** Matches to 6 decimal places, because a large floating-point sum accumulates rounding error. */
const matchUsdSum = (amountUsd: number) => expect.closeTo(amountUsd, 6);

/** Builds the `toMatchObject` expectation for the report on `workload`, whose calls are from `generateConversation`. */
export function buildExpectedReport(workload: Call[]) {
  const { calls, consultations, executor, advisor, baseline } = computeExpectedTotals(workload);
  return {
    calls,
    consultations,
    incompleteCalls: 0,
    cost: { executor: matchUsdSum(executor), advisor: matchUsdSum(advisor) },
    baseline: { cost: matchUsdSum(baseline) },
  };
}
