/** Summarizes in words how an experiment arm compares with the control in quality and in cost. */
import { formatCount, formatQuantity, roundToTwoSignificantDigits } from '../../common/format';
import { DEFAULT_ALPHA, type Difference } from './statistics';

/** An arm counts as "as good" if its success rate is, with 95% confidence, at most this far below the control's. */
const NON_INFERIORITY_MARGIN = 0.05;
/** A verdict tests one hypothesis about quality and one about cost. */
const TESTS_PER_VERDICT = 2;
/** An interval bound this close to zero is treated as floating-point error. */
const EPSILON = 1e-9;
/** The number of additional tasks is rounded up to a positive multiple of this. */
const TASK_COUNT_INCREMENT = 10;

/** A `Difference` is absent if it could not be estimated. Those for costs are relative changes. */
export interface VerdictInput {
  successRate?: Difference;
  score?: Difference;
  costPerSuccess?: Difference;
  costPerConversation?: Difference;
  /** The number of success rate samples in the smaller of the two arms. */
  taskCount: number;
  /** The number of arms that are compared with the control. */
  comparisonCount: number;
  /** True if either arm used a model that has no price. */
  isCostUnknown: boolean;
}

interface Claim {
  isConclusive: boolean;
  /** The conclusion, or the reason why there is none. */
  text: string;
}

/** Uses a Bonferroni correction, so that all verdicts of an experiment together have a 5% false positive rate. */
export function describeVerdict(input: VerdictInput): string {
  const alpha = DEFAULT_ALPHA / (TESTS_PER_VERDICT * input.comparisonCount);
  const quality = input.successRate
    ? evaluateSuccessRate(input.successRate, input.taskCount, alpha)
    : evaluateScore(input.score, alpha);
  const cost = evaluateCost(input, alpha);
  if (quality.isConclusive) {
    return cost.isConclusive ? `${quality.text}, and ${cost.text}.` : `${quality.text}; ${cost.text}.`;
  }
  const costSentence = cost.isConclusive ? ` So far it is ${cost.text}.` : '';
  return `Inconclusive: ${quality.text}.${costSentence}`;
}

/** Returns 1 or -1 if the confidence interval lies entirely above or below zero, and 0 otherwise. */
function getSignificantSign(difference: Difference, alpha: number): -1 | 0 | 1 {
  const [low, high] = difference.computeInterval(alpha);
  if (low > EPSILON) return 1;
  if (high < -EPSILON) return -1;
  return 0;
}

function evaluateSuccessRate(difference: Difference, taskCount: number, alpha: number): Claim {
  const sign = getSignificantSign(difference, alpha);
  if (sign !== 0) {
    // A significant difference that rounds to zero is shown as half a point.
    const points = Math.round(Math.abs(difference.estimate) * 100) || 0.5;
    return { isConclusive: true, text: `${sign > 0 ? 'Better' : 'Worse'} by ${formatQuantity(points, 'point')}` };
  }
  const [lowerBound] = difference.computeInterval(DEFAULT_ALPHA);
  if (lowerBound >= -NON_INFERIORITY_MARGIN) {
    const points = Math.max(1, Math.ceil(-lowerBound * 100));
    return { isConclusive: true, text: `As good within ${formatQuantity(points, 'point')}` };
  }
  const additionalTaskCount = estimateAdditionalTasks(difference, taskCount, alpha);
  return { isConclusive: false, text: `about ${formatCount(additionalTaskCount)} more tasks per arm are needed` };
}

/**
 * Estimates how many more tasks per arm would make the success rate conclusive if the estimate stayed the same. The
 * width of the interval is inversely proportional to the square root of the task count.
 */
function estimateAdditionalTasks(difference: Difference, taskCount: number, alpha: number): number {
  const [low, high] = difference.computeInterval(alpha);
  const halfWidth = (high - low) / 2;
  // At this half-width, the interval excludes either zero or the non-inferiority margin.
  const requiredHalfWidth = Math.max(Math.abs(difference.estimate), NON_INFERIORITY_MARGIN + difference.estimate);
  const missingTaskCount = Math.max(TASK_COUNT_INCREMENT, taskCount * ((halfWidth / requiredHalfWidth) ** 2 - 1));
  return roundToTwoSignificantDigits(Math.ceil(missingTaskCount / TASK_COUNT_INCREMENT) * TASK_COUNT_INCREMENT);
}

function evaluateScore(difference: Difference | undefined, alpha: number): Claim {
  if (!difference) return { isConclusive: false, text: 'too few results to compare' };
  const sign = getSignificantSign(difference, alpha);
  if (sign === 0) return { isConclusive: false, text: 'the scores do not differ significantly' };
  const magnitude = Math.abs(difference.estimate).toPrecision(2);
  return { isConclusive: true, text: `Scores ${magnitude} ${sign > 0 ? 'higher' : 'lower'}` };
}

/** Compares the cost per success if it is available, and otherwise the cost per conversation. */
function evaluateCost({ costPerSuccess, costPerConversation, isCostUnknown }: VerdictInput, alpha: number): Claim {
  const relativeChange = costPerSuccess ?? costPerConversation;
  const unit = costPerSuccess ? 'success' : 'conversation';
  const sign = relativeChange ? getSignificantSign(relativeChange, alpha) : 0;
  if (relativeChange && sign !== 0) {
    const percent = formatCount(Math.round(Math.abs(relativeChange.estimate) * 100));
    return { isConclusive: true, text: `${percent}% ${sign < 0 ? 'cheaper' : 'more expensive'} per ${unit}` };
  }
  if (isCostUnknown) return { isConclusive: false, text: 'the cost is unknown because a model has no price' };
  return { isConclusive: false, text: `no significant difference in cost per ${unit}` };
}
