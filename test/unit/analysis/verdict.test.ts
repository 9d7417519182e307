import { describe, expect, test } from 'vitest';
import type { Difference } from '../../../analysis/experiment/statistics';
import { describeVerdict, type VerdictInput } from '../../../analysis/experiment/verdict';

/** Two-sided normal quantiles by significance level. */
const Z_SCORES = new Map([
  [0.05, 1.96],
  [0.025, 2.241],
  [0.0125, 2.498],
]);

function createDifference(mean: number, standardError: number): Difference {
  return {
    estimate: mean,
    computeInterval(alpha) {
      const zScore = Z_SCORES.get(alpha);
      if (zScore === undefined) throw new Error(`Unexpected alpha ${alpha}`);
      return [mean - zScore * standardError, mean + zScore * standardError];
    },
  };
}

function getVerdict(overrides: Partial<VerdictInput>) {
  return describeVerdict({ taskCount: 100, comparisonCount: 1, isCostUnknown: false, ...overrides });
}

describe('success rate', () => {
  test.each([
    [0.123, 0.01, /^Better by 12 points/],
    [-0.2, 0.01, /^Worse by 20 points/],
    [0.01, 0.001, /^Better by 1 point\b/],
    [-0.02, 0.001, /^Worse by 2 points/],
  ])('reports a significant difference of %d with standard error %d', (mean, standardError, expected) => {
    expect(getVerdict({ successRate: createDifference(mean, standardError) })).toMatch(expected);
  });

  // The lower 95% bounds are -0.0235, -0.049, -0.051 and +0.001.
  test.each([
    [0, 0.012, /^As good within 3 points/],
    [0, 0.025, /^As good within 5 points/],
    [0, 0.026, /^Inconclusive/],
    [0.0206, 0.01, /^As good within 1 point\b/],
  ])('applies the 5-point non-inferiority margin to %d with standard error %d', (mean, standardError, expected) => {
    expect(getVerdict({ successRate: createDifference(mean, standardError) })).toMatch(expected);
  });

  test('divides the significance level by the number of comparisons', () => {
    // z = 2.4 lies between the critical values for one comparison (2.241) and for two (2.498).
    const difference = createDifference(0.12, 0.05);
    expect(getVerdict({ successRate: difference, comparisonCount: 1 })).toMatch(/^Better/);
    expect(getVerdict({ successRate: difference, comparisonCount: 2 })).toMatch(/^As good/);
  });

  test.each([
    // 100 * ((0.11205 / 0.05)^2 - 1) = 402.2, rounded up to a multiple of 10.
    [0, 0.05, '410'],
    // 100 * ((0.2241 / 0.1)^2 - 1) = 402.2: the distance to zero is the larger one.
    [-0.1, 0.1, '410'],
    // 100 * ((0.2241 / 0.15)^2 - 1) = 123.2: the distance to the margin is the larger one.
    [0.1, 0.1, '130'],
    // 100 * ((0.2241 / 0.05)^2 - 1) = 1908.8, rounded to two significant digits.
    [0, 0.1, '1,900'],
  ])('estimates the additional sample size for %d with standard error %d as %s', (mean, standardError, expected) => {
    expect(getVerdict({ successRate: createDifference(mean, standardError) })).toContain(` ${expected} more tasks`);
  });

  test('takes precedence over the score', () => {
    expect(getVerdict({ successRate: createDifference(-0.2, 0.01), score: createDifference(3, 0.1) })).toMatch(
      /^Worse/,
    );
  });
});

describe('score', () => {
  test.each([
    [0.256, /^Scores 0\.26 higher/],
    [-1.5, /^Scores 1\.5 lower/],
    [0.02, /^Inconclusive.*scores/],
  ])('reports a difference of %d with standard error 0.01', (mean, expected) => {
    expect(getVerdict({ score: createDifference(mean, 0.01) })).toMatch(expected);
  });

  test('is inconclusive without a success rate or a score', () => {
    expect(getVerdict({})).toMatch(/^Inconclusive.*results/);
  });
});

describe('cost', () => {
  const equalRate = createDifference(0, 0.012);

  test('prefers cost per success to cost per conversation', () => {
    expect(
      getVerdict({
        successRate: equalRate,
        costPerSuccess: createDifference(-0.31, 0.01),
        costPerConversation: createDifference(0.5, 0.01),
      }),
    ).toBe('As good within 3 points, and 31% cheaper per success.');
  });

  test('falls back to cost per conversation', () => {
    expect(getVerdict({ successRate: equalRate, costPerConversation: createDifference(0.5, 0.01) })).toMatch(
      /50% more expensive per conversation/,
    );
  });

  test('omits a difference that is not significant', () => {
    const verdict = getVerdict({ successRate: equalRate, costPerSuccess: createDifference(-0.21, 0.1) });
    expect(verdict).toMatch(/no significant difference.*per success/);
    expect(verdict).not.toContain('%');
  });

  test('ignores a difference caused by floating-point error', () => {
    expect(getVerdict({ successRate: equalRate, costPerSuccess: createDifference(1e-12, 0) })).not.toContain('%');
  });

  test('reports a missing price', () => {
    expect(getVerdict({ successRate: equalRate, isCostUnknown: true })).toMatch(/unknown.*price/);
  });

  test('reports a significant difference when quality is inconclusive', () => {
    expect(getVerdict({ costPerConversation: createDifference(-0.4, 0.01) })).toMatch(
      /^Inconclusive.*40% cheaper per conversation/,
    );
  });
});
