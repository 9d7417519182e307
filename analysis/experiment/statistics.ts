/**
 * Confidence intervals for the difference between a treatment arm and the control. Every metric is a ratio of sums,
 * such as successes per result or cost per success.
 */
import { jStat } from 'jstat';
import { sumBy } from '../../common/collections';

/** The significance level of a 95% confidence interval. */
export const DEFAULT_ALPHA = 0.05;
/** The jackknife needs at least this many samples in each arm. */
const MIN_JACKKNIFE_SAMPLES = 3;
/** The kurtosis of a normal distribution. */
const NORMAL_KURTOSIS = 3;

export type Interval = [low: number, high: number];

/** The contribution of one conversation or task to a ratio of sums. */
export interface RatioSample {
  numerator: number;
  denominator: number;
}

export interface Samples {
  treatment: RatioSample[];
  control: RatioSample[];
  /** If true, `treatment[i]` and `control[i]` belong to the same task. */
  isPaired: boolean;
}

export interface Difference {
  estimate: number;
  /** Returns the confidence interval at level `1 - alpha`. */
  computeInterval(alpha: number): Interval;
}

export function sumSamples(samples: RatioSample[]): RatioSample {
  return {
    numerator: sumBy(samples, (sample) => sample.numerator),
    denominator: sumBy(samples, (sample) => sample.denominator),
  };
}

function toRatio({ numerator, denominator }: RatioSample): number {
  return numerator / denominator;
}

/** Computes the Wilson score interval for `numerator` successes in `denominator` trials. */
export function computeWilsonInterval(total: RatioSample, alpha = DEFAULT_ALPHA): Interval {
  const { numerator: successCount, denominator: trialCount } = total;
  const zScore = jStat.normal.inv(1 - alpha / 2, 0, 1);
  const center = successCount + zScore ** 2 / 2;
  const margin = zScore * Math.sqrt((successCount * (trialCount - successCount)) / trialCount + zScore ** 2 / 4);
  const toRate = (count: number): number => Math.min(1, Math.max(0, count / (trialCount + zScore ** 2)));
  return [toRate(center - margin), toRate(center + margin)];
}

/**
 * Estimates the treatment's success rate minus the control's. Unpaired samples use Newcombe's hybrid score interval,
 * which remains valid for rates near 0 and 1.
 *
 * @returns undefined if there are too few samples.
 */
export function computeRateDifference(samples: Samples): Difference | undefined {
  const treatmentTotal = sumSamples(samples.treatment);
  const controlTotal = sumSamples(samples.control);
  if (treatmentTotal.denominator === 0 || controlTotal.denominator === 0) return undefined;
  if (samples.isPaired) {
    // Adds the variance of one more discordant task, so that arms that agree on every task still get a nonzero width.
    return computeJackknifeDifference(samples, { extraVariance: 1 / samples.treatment.length ** 2 });
  }

  const treatmentRate = toRatio(treatmentTotal);
  const controlRate = toRatio(controlTotal);
  const estimate = treatmentRate - controlRate;
  return {
    estimate,
    computeInterval(alpha) {
      const [treatmentLow, treatmentHigh] = computeWilsonInterval(treatmentTotal, alpha);
      const [controlLow, controlHigh] = computeWilsonInterval(controlTotal, alpha);
      return [
        estimate - Math.hypot(treatmentRate - treatmentLow, controlHigh - controlRate),
        estimate + Math.hypot(treatmentHigh - treatmentRate, controlRate - controlLow),
      ];
    },
  };
}

/** Estimates the treatment's mean minus the control's. */
export function computeMeanDifference(samples: Samples): Difference | undefined {
  return computeJackknifeDifference(samples);
}

/** Estimates `treatment / control - 1`. The interval is computed on a log scale, which suits heavy-tailed values. */
export function computeRelativeChange(samples: Samples): Difference | undefined {
  const logDifference = computeJackknifeDifference(samples, { transformRatio: Math.log });
  if (!logDifference) return undefined;
  return {
    estimate: Math.expm1(logDifference.estimate),
    computeInterval: (alpha) => logDifference.computeInterval(alpha).map(Math.expm1) as Interval,
  };
}

interface JackknifeOptions {
  /** Applied to the ratio of each arm before subtracting. */
  transformRatio?: (ratio: number) => number;
  /** Added to the estimated variance. */
  extraVariance?: number;
}

/**
 * Estimates the difference between the ratios of the arms, with a Student's t interval from the leave-one-out variance.
 *
 * @returns undefined if an arm has too few samples, or if a ratio is not finite.
 */
function computeJackknifeDifference(
  { treatment, control, isPaired }: Samples,
  { transformRatio = (ratio) => ratio, extraVariance = 0 }: JackknifeOptions = {},
): Difference | undefined {
  if (treatment.length < MIN_JACKKNIFE_SAMPLES || control.length < MIN_JACKKNIFE_SAMPLES) return undefined;
  const estimate = transformRatio(toRatio(sumSamples(treatment))) - transformRatio(toRatio(sumSamples(control)));
  const treatmentReplicates = computeLeaveOneOutRatios(treatment).map((ratio) => transformRatio(ratio));
  const controlReplicates = computeLeaveOneOutRatios(control).map((ratio) => transformRatio(ratio));
  if (![estimate, ...treatmentReplicates, ...controlReplicates].every(Number.isFinite)) return undefined;

  const replicateSets = isPaired
    ? [treatmentReplicates.map((replicate, index) => replicate - controlReplicates[index]!)]
    : [treatmentReplicates, controlReplicates];
  const components = replicateSets.map(computeJackknifeVariance);
  const variance = sumBy(components, (component) => component.variance);
  // The Welch-Satterthwaite equation, which gives NaN if the variance is zero.
  const welchDegreesOfFreedom =
    variance ** 2 / sumBy(components, (component) => component.variance ** 2 / component.degreesOfFreedom);
  const degreesOfFreedom = welchDegreesOfFreedom || treatment.length - 1;
  return {
    estimate,
    computeInterval(alpha) {
      const margin = jStat.studentt.inv(1 - alpha / 2, degreesOfFreedom) * Math.sqrt(variance + extraVariance);
      return [estimate - margin, estimate + margin];
    },
  };
}

/** Returns, for each sample, the ratio of sums over all other samples. */
function computeLeaveOneOutRatios(samples: RatioSample[]): number[] {
  const total = sumSamples(samples);
  return samples.map((sample) => (total.numerator - sample.numerator) / (total.denominator - sample.denominator));
}

/**
 * The variance estimate is itself uncertain if a few samples dominate it. The degrees of freedom are therefore derived
 * from the kurtosis of `replicates`, and not only from their number.
 */
function computeJackknifeVariance(replicates: number[]): { variance: number; degreesOfFreedom: number } {
  const sampleCount = replicates.length;
  const mean = jStat.mean(replicates);
  const squaredDeviations = replicates.map((replicate) => (replicate - mean) ** 2);
  const sumOfSquares = sumBy(squaredDeviations, (square) => square);
  const sumOfFourthPowers = sumBy(squaredDeviations, (square) => square ** 2);
  const kurtosis = sumOfSquares === 0 ? NORMAL_KURTOSIS : (sampleCount * sumOfFourthPowers) / sumOfSquares ** 2;
  return {
    variance: (sumOfSquares * (sampleCount - 1)) / sampleCount,
    degreesOfFreedom: Math.min(sampleCount - 1, (2 * sampleCount) / (Math.max(NORMAL_KURTOSIS, kurtosis) - 1)),
  };
}
