/*
 * An observation is one source's report of a call: the SDK, the proxy, a transcript and an imported file may each report
 * the same call, with different details. This file assembles observations from steps, and compares their token counts.
 */
import { groupBy, sortBy, sumBy } from '../../../common/collections';
import { isExecutorMessage } from '../../../instrumentation/internal';
import { SOURCES_BY_PRIORITY } from '../../otlp/validate';
import { COLUMN_NAMES, hasFinalUsage, type StepRow } from '../schema/columns';

/** The steps of one observation are equal in these columns. */
export const OBSERVATION_COLUMNS = [
  'call_id',
  'time',
  'trace_id',
  'rank',
  'revision',
  'service',
  'conversation',
  'subagent',
] as const;

/** A tuple for `findMaxBy`, compared element by element. */
export type Priority = Array<string | number>;

interface TokenSums {
  prompt: number;
  output: number;
}

export interface CallObservation {
  /** In order. */
  steps: StepRow[];
  /** Supplies the columns that describe the whole call. */
  firstStep: StepRow;
  /** Whether the source saw the response complete, and all of its steps have arrived. */
  isComplete: boolean;
  tokens: TokenSums;
  /** What a response without `usage.iterations` reports. */
  executorTokens: TokenSums;
  /** The counts of step 0's prompt, which a response reports from its start. Undefined if they are unknown. */
  firstPrompt?: string;
}

/** Returns a string that is equal for two steps exactly if all their columns are. */
export function serializeStep(step: StepRow): string {
  return JSON.stringify(COLUMN_NAMES.map((name) => step[name]));
}

export function getObservationKey(step: StepRow): string {
  return JSON.stringify(OBSERVATION_COLUMNS.map((name) => step[name]));
}

/** The result does not depend on the order of `steps`. Of repeated steps, the one with the most output tokens is kept. */
export function groupIntoObservations(steps: StepRow[]): CallObservation[] {
  const sortedSteps = sortBy(steps, (step) => [step.time, step.step, -step.output_tokens, serializeStep(step)]);
  return [...groupBy(sortedSteps, getObservationKey).values()].map((groupSteps) =>
    createObservation(groupSteps.filter((step, index) => step.step !== groupSteps[index - 1]?.step)),
  );
}

function createObservation(steps: StepRow[]): CallObservation {
  const firstStep = steps[0]!;
  const hasFirstPrompt = firstStep.step === 0 && countPromptTokens(firstStep) > 0;
  return {
    steps,
    firstStep,
    isComplete: hasFinalUsage(firstStep) && steps.length >= firstStep.steps,
    tokens: sumTokens(steps),
    executorTokens: sumTokens(steps.filter(({ kind }) => isExecutorMessage(kind))),
    firstPrompt: hasFirstPrompt
      ? `${firstStep.input_tokens} ${firstStep.cache_read_tokens} ${countPromptTokens(firstStep)}`
      : undefined,
  };
}

function countPromptTokens(step: StepRow): number {
  return step.input_tokens + step.cache_read_tokens + step.cache_write_5m_tokens + step.cache_write_1h_tokens;
}

function sumTokens(steps: StepRow[]): TokenSums {
  return { prompt: sumBy(steps, countPromptTokens), output: sumBy(steps, (step) => step.output_tokens) };
}

function areSumsEqual(left: TokenSums, right: TokenSums): boolean {
  return left.prompt === right.prompt && left.output === right.output;
}

/** Whether both observations are complete, with equal token counts. */
export function hasSameUsage(left: CallObservation, right: CallObservation): boolean {
  return left.isComplete && right.isComplete && areSumsEqual(left.tokens, right.tokens);
}

export function hasSameFirstPrompt(left: CallObservation, right: CallObservation): boolean {
  return left.firstPrompt !== undefined && left.firstPrompt === right.firstPrompt;
}

/** Whether `observation` has exactly the executor's counts of `primary`, as it does if the iterations were removed. */
export function hasExecutorUsageOf(observation: CallObservation, primary: CallObservation): boolean {
  return observation.tokens.prompt > 0 && areSumsEqual(observation.tokens, primary.executorTokens);
}

/** Whether `observation` has token counts of `primary`, which a sender cannot derive from the call ID. */
export function isCorroborated(observation: CallObservation, primary: CallObservation): boolean {
  return (
    hasSameUsage(observation, primary) ||
    hasSameFirstPrompt(observation, primary) ||
    hasExecutorUsageOf(observation, primary)
  );
}

/** A source that is closer to the application has a higher index. */
export function getSourceIndex({ firstStep }: CallObservation): number {
  return SOURCES_BY_PRIORITY.indexOf(firstStep.source);
}

/**
 * Prefers a live source (SDK or proxy) to a transcript, a higher revision to a lower one, and an original to the copy in
 * a fork or a subagent. The last three elements only break ties.
 */
export function getSourcePriority(step: StepRow): Priority {
  const { source, revision, copied, subagent, time, conversation, service } = step;
  return [
    SOURCES_BY_PRIORITY.indexOf(source),
    revision,
    -copied,
    Number(subagent === ''),
    -time,
    conversation,
    service,
  ];
}
