/** Computes the metrics of an experiment arm from its conversations, and compares them with the control arm's. */
import { groupBy, sumBy } from '../../common/collections';
import type { ConversationSample } from './query';
import {
  computeMeanDifference,
  computeRateDifference,
  computeRelativeChange,
  computeWilsonInterval,
  DEFAULT_ALPHA,
  sumSamples,
  type Difference,
  type Interval,
  type RatioSample,
  type Samples,
} from './statistics';
import { describeVerdict } from './verdict';

/** The metrics of one arm. Costs are in USD, and a value is null if it is unknown. */
export interface ArmSummary {
  /** The arm's value of the `by` dimension. */
  key: string;
  conversations: number;
  /** The number of conversations that have a success flag or a score. */
  results: number;
  successRate: number | null;
  /** The 95% confidence interval of `successRate`. */
  successInterval: Interval | null;
  meanScore: number | null;
  cost: number | null;
  costIsLowerBound: boolean;
  costPerConversation: number | null;
  costPerSuccess: number | null;
  wallMsPerConversation: number | null;
}

/** A point estimate with its 95% confidence interval, or null if the data does not allow an estimate. */
export type Estimate = { estimate: number; interval: Interval } | null;

export interface ControlComparison {
  /** The number of tasks that both arms have, or null if the experiment is not paired. */
  pairedTasks: number | null;
  // Absolute differences: the arm's value minus the control's.
  successRate: Estimate;
  score: Estimate;
  // Relative changes: -0.3 means 30% less than the control.
  costPerConversation: Estimate;
  costPerSuccess: Estimate;
  wallTime: Estimate;
  /**
   * Null unless the control uses only Opus with no advisor. `measured` is the share of the control's cost that the arm
   * saved, and `estimated` is the share that the baseline estimate predicts.
   */
  saving: { measured: Estimate; estimated: number | null } | null;
  verdict: string;
}

type MetricName = 'successRate' | 'score' | 'costPerConversation' | 'costPerSuccess' | 'wallTime';

/** Returns the contribution of `conversation` to a metric, or undefined if it has no data for that metric. */
function getRatioSample(conversation: ConversationSample, metric: MetricName): RatioSample | undefined {
  switch (metric) {
    case 'successRate':
      return createRatioSample(conversation.success, 1);
    case 'score':
      return createRatioSample(conversation.score, 1);
    case 'costPerConversation':
      return createRatioSample(conversation.cost, 1);
    case 'costPerSuccess':
      return createRatioSample(conversation.cost, conversation.success);
    case 'wallTime':
      return createRatioSample(conversation.wallMs, 1);
  }
}

function createRatioSample(numerator: number | null, denominator: number | null): RatioSample | undefined {
  return numerator === null || denominator === null ? undefined : { numerator, denominator };
}

function listRatioSamples(conversations: ConversationSample[], metric: MetricName): RatioSample[] {
  return conversations
    .map((conversation) => getRatioSample(conversation, metric))
    .filter((sample) => sample !== undefined);
}

export function summarizeArm(key: string, conversations: ConversationSample[]): ArmSummary {
  const costIsLowerBound = conversations.some((conversation) => conversation.isLowerBound);
  const sumMetric = (metric: MetricName): RatioSample => sumSamples(listRatioSamples(conversations, metric));
  const computeRatio = ({ numerator, denominator }: RatioSample): number | null =>
    denominator === 0 ? null : numerator / denominator;
  // A lower bound of zero means that the whole cost is unknown.
  const computeCostRatio = (total: RatioSample): number | null =>
    costIsLowerBound && total.numerator === 0 ? null : computeRatio(total);

  const successTotal = sumMetric('successRate');
  const successRate = computeRatio(successTotal);
  const costTotal = sumMetric('costPerConversation');
  const costPerConversation = computeCostRatio(costTotal);
  return {
    key,
    conversations: conversations.length,
    results: conversations.filter(({ success, score }) => success !== null || score !== null).length,
    successRate,
    successInterval: successRate === null ? null : computeWilsonInterval(successTotal),
    meanScore: computeRatio(sumMetric('score')),
    cost: costPerConversation === null ? null : costTotal.numerator,
    costIsLowerBound,
    costPerConversation,
    costPerSuccess: computeCostRatio(sumMetric('costPerSuccess')),
    wallMsPerConversation: computeRatio(sumMetric('wallTime')),
  };
}

/**
 * @param isPaired If true, only tasks that both arms have are compared, task by task.
 * @param comparisonCount The number of arms in the experiment that are compared with the control.
 */
export function compareArms(
  treatment: ConversationSample[],
  control: ConversationSample[],
  isPaired: boolean,
  comparisonCount: number,
): ControlComparison {
  const collectSamples = (metric: MetricName): Samples =>
    isPaired ? collectPairedSamples(treatment, control, metric) : collectUnpairedSamples(treatment, control, metric);
  const isCostUnknown = [...treatment, ...control].some((conversation) => conversation.isUnpriced);
  const successSamples = collectSamples('successRate');
  const costSamples = collectSamples('costPerConversation');
  const differences = {
    successRate: computeRateDifference(successSamples),
    score: computeMeanDifference(collectSamples('score')),
    costPerConversation: isCostUnknown ? undefined : computeRelativeChange(costSamples),
    costPerSuccess: isCostUnknown ? undefined : computeRelativeChange(collectSamples('costPerSuccess')),
  };
  const costChange = toEstimate(differences.costPerConversation);
  const isControlAllOpus = control.every((conversation) => conversation.isAllOpus);
  const taskCount = Math.min(successSamples.treatment.length, successSamples.control.length);
  return {
    pairedTasks: isPaired ? costSamples.treatment.length : null,
    successRate: toEstimate(differences.successRate),
    score: toEstimate(differences.score),
    costPerConversation: costChange,
    costPerSuccess: toEstimate(differences.costPerSuccess),
    wallTime: toEstimate(computeRelativeChange(collectSamples('wallTime'))),
    saving: isControlAllOpus
      ? { measured: toMeasuredSavings(costChange), estimated: estimateSavingsShare(treatment) }
      : null,
    verdict: describeVerdict({ ...differences, taskCount, comparisonCount, isCostUnknown }),
  };
}

/** Returns one sample per conversation that has data for `metric`. */
function collectUnpairedSamples(
  treatment: ConversationSample[],
  control: ConversationSample[],
  metric: MetricName,
): Samples {
  return {
    isPaired: false,
    treatment: listRatioSamples(treatment, metric),
    control: listRatioSamples(control, metric),
  };
}

/** Returns one sample per task that has data for `metric` in both arms. */
function collectPairedSamples(
  treatment: ConversationSample[],
  control: ConversationSample[],
  metric: MetricName,
): Samples {
  const treatmentMeans = computeTaskMeans(treatment, metric);
  const controlMeans = computeTaskMeans(control, metric);
  const commonTasks = [...treatmentMeans.keys()].filter((task) => task !== '' && controlMeans.has(task));
  return {
    isPaired: true,
    treatment: commonTasks.map((task) => treatmentMeans.get(task)!),
    control: commonTasks.map((task) => controlMeans.get(task)!),
  };
}

/** Averages the runs of each task, so that every task has the same weight regardless of how often it was run. */
function computeTaskMeans(conversations: ConversationSample[], metric: MetricName): Map<string, RatioSample> {
  const conversationsWithData = conversations.filter((conversation) => getRatioSample(conversation, metric));
  const meansByTask = new Map<string, RatioSample>();
  for (const [task, runs] of groupBy(conversationsWithData, (conversation) => conversation.task)) {
    const { numerator, denominator } = sumSamples(listRatioSamples(runs, metric));
    meansByTask.set(task, { numerator: numerator / runs.length, denominator: denominator / runs.length });
  }
  return meansByTask;
}

function toEstimate(difference: Difference | undefined): Estimate {
  return difference ? { estimate: difference.estimate, interval: difference.computeInterval(DEFAULT_ALPHA) } : null;
}

/** Negates `costChange`: a relative change of -0.3 is a saving of 0.3. */
function toMeasuredSavings(costChange: Estimate): Estimate {
  if (!costChange) return null;
  const [low, high] = costChange.interval;
  return { estimate: -costChange.estimate, interval: [-high, -low] };
}

function estimateSavingsShare(conversations: ConversationSample[]): number | null {
  const baselineCost = sumBy(conversations, (conversation) => conversation.baseline ?? 0);
  const savings = sumBy(conversations, (conversation) => conversation.savings ?? 0);
  return baselineCost > 0 ? savings / baselineCost : null;
}
