import type { Call, CallStep } from '../call';

/** When a step ran, in epoch milliseconds. */
export interface StepInterval {
  start: number;
  end: number;
  /** The step shares its measured time range with other steps, so its boundaries are interpolated. */
  isEstimated: boolean;
}

/**
 * Returns one interval for each step of `call`. A consultation whose pause was measured has exact times.
 * The steps between two such consultations divide the time between them in proportion to their output tokens.
 */
export function computeStepIntervals(call: Call): StepInterval[] {
  const { steps } = call.response;
  const intervals: StepInterval[] = [];
  const interpolateSteps = (endIndex: number, endTime: number): void => {
    const startTime = Math.min(intervals.at(-1)?.end ?? call.startTime, endTime);
    intervals.push(...splitTimeRange(steps.slice(intervals.length, endIndex), startTime, endTime));
  };
  steps.forEach(({ consultation }, index) => {
    if (!consultation?.pause) return;
    interpolateSteps(index, consultation.pause.start);
    intervals.push({ ...consultation.pause, isEstimated: false });
  });
  interpolateSteps(steps.length, call.endTime);
  return intervals;
}

function splitTimeRange(steps: CallStep[], startTime: number, endTime: number): StepInterval[] {
  // Adding 1 keeps the total weight from being zero.
  const weights = steps.map((step) => 1 + (step.tokens?.output ?? 0));
  const totalWeight = weights.reduce((sum, weight) => sum + weight, 0);
  const toTime = (weight: number): number => startTime + Math.round(((endTime - startTime) * weight) / totalWeight);
  let cumulativeWeight = 0;
  return weights.map((weight) => {
    const start = toTime(cumulativeWeight);
    cumulativeWeight += weight;
    return { start, end: toTime(cumulativeWeight), isEstimated: weights.length > 1 };
  });
}
