// Which advisor configurations count as still in use.
import { expect, test } from 'vitest';
import { selectCurrentPeriods, type ConfigurationPeriod } from '../../../analysis/advice/current-settings';
import { SeededRandom } from '../../../demo/random';
import { DAY_MS, HOUR_MS } from '../../support/calls';

const BASE_PERIOD = { service: 'a', executor: 'a', advisor: 'a', caching: '', maxTokens: 0, maxUses: 0, callCount: 10 };

/** The definition, for one pair of periods. */
function isReplacedBy(period: ConfigurationPeriod, candidate: ConfigurationPeriod) {
  const isNewer = candidate.service === period.service && candidate.firstCallMs > period.firstCallMs;
  const isIdle = candidate.lastCallMs > period.lastCallMs + DAY_MS;
  const isRollout =
    candidate.callCount >= 10 &&
    candidate.executor === period.executor &&
    candidate.lastCallMs > period.lastCallMs &&
    period.lastCallMs < candidate.firstCallMs + HOUR_MS;
  return isNewer && (isIdle || isRollout);
}

test('the result equals that of comparing all pairs', () => {
  const random = new SeededRandom('periods');
  // These times produce ties and exact boundaries.
  const drawTimeMs = () => random.nextInteger([0, 2]) * DAY_MS + random.nextInteger([0, 2]) * HOUR_MS;
  for (let round = 0; round < 300; round++) {
    const periods = Array.from({ length: 8 }, (_, maxTokens) => {
      const timesMs = [drawTimeMs(), drawTimeMs()];
      return {
        ...BASE_PERIOD,
        maxTokens,
        service: String(random.nextInteger([0, 1])),
        executor: String(random.nextInteger([0, 1])),
        callCount: random.nextInteger([9, 10]),
        firstCallMs: Math.min(...timesMs),
        lastCallMs: Math.max(...timesMs),
      };
    });
    const expected = periods.filter((period) => !periods.some((candidate) => isReplacedBy(period, candidate)));
    expect(selectCurrentPeriods(periods)).toEqual(expected);
  }
});

test('2,000 configurations of one service are not compared pairwise', () => {
  let readCount = 0;
  const periods = Array.from({ length: 2000 }, (_, maxTokens) => ({
    ...BASE_PERIOD,
    maxTokens,
    lastCallMs: DAY_MS,
    get firstCallMs() {
      readCount++;
      return maxTokens;
    },
  }));
  expect(selectCurrentPeriods(periods)).toHaveLength(2000);
  expect(readCount).toBeLessThan(100 * periods.length);
});
