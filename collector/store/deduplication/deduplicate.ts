/*
 * Deduplicates the steps that share a call ID. Their observations are first grouped into distinct calls, because a
 * gateway may reuse an ID, and any sender may report one. Each group is then merged into one call.
 *
 * The observation of a call that has the best token counts is its primary observation. A complete observation is added
 * to another's call only if that one has matching token counts, so knowing an ID is not enough to replace a call.
 */
import { findMaxBy, sortBy } from '../../../common/collections';
import { UNITEMISED_ID_PREFIX } from '../../otlp/permissions';
import type { StepRow } from '../schema/columns';
import { mergeObservations } from './merge';
import {
  getSourceIndex,
  getSourcePriority,
  groupIntoObservations,
  hasExecutorUsageOf,
  hasSameFirstPrompt,
  hasSameUsage,
  isCorroborated,
  serializeStep,
  type CallObservation,
  type Priority,
} from './observation';

/** Anthropic's message IDs, and the fallback IDs that advisorscope generates, are never reused for a second call. */
export const UNIQUE_ID_PREFIXES = ['msg_', 'call_', 'span_'];

/** An observation is compared with the calls that have its token counts, and with this many others. */
const MAX_INEXACT_CANDIDATES = 100;

interface CallGroup {
  primary: CallObservation;
  /** Starts with `primary`. */
  observations: CallObservation[];
  /** For each source, the measured start time of its first observation. */
  timesBySource: Map<string, number>;
  /** The same, among the observations that `primary` corroborates. */
  corroboratedTimesBySource: Map<string, number>;
}

export interface DeduplicatedCall {
  /** In order. */
  steps: StepRow[];
  observations: CallObservation[];
}

/**
 * Returns the distinct calls among `steps`. Removing the observations of one call leaves the other calls unchanged.
 *
 * @param steps The ingested steps of one call ID. Neither their order nor repeated steps change the result.
 */
export function deduplicateSteps(steps: StepRow[]): DeduplicatedCall[] {
  const allObservations = groupIntoObservations(steps);
  // Unitemised usage is recomputed as calls arrive, and its highest revision replaces the others.
  if (steps[0]?.call_id.startsWith(UNITEMISED_ID_PREFIX)) {
    const latestStep = findMaxBy(steps, (step) => [step.revision, serializeStep(step)])!;
    return [{ steps: [latestStep], observations: allObservations }];
  }
  return groupIntoCalls(allObservations).map((observations) => ({
    steps: mergeObservations(observations),
    observations,
  }));
}

/** Returns the observations of each call, with its primary observation first. */
function groupIntoCalls(observations: CallObservation[]): CallObservation[][] {
  const calls: CallGroup[] = [];
  const callsByUsage = new Map<string, CallGroup[]>();
  for (const observation of sortBy(observations, getUsagePriority).toReversed()) {
    const usageKey = `${observation.tokens.prompt} ${observation.tokens.output}`;
    const sameUsageCalls = callsByUsage.get(usageKey) ?? [];
    let call = selectCall(observation, [...sameUsageCalls, ...calls.slice(0, MAX_INEXACT_CANDIDATES)]);
    if (!call) {
      call = { primary: observation, observations: [], timesBySource: new Map(), corroboratedTimesBySource: new Map() };
      calls.push(call);
      callsByUsage.set(usageKey, [...sameUsageCalls, call]);
    }
    addObservation(call, observation);
  }
  return calls.map((call) => call.observations);
}

function hasUniqueId({ firstStep }: CallObservation): boolean {
  return UNIQUE_ID_PREFIXES.some((prefix) => firstStep.call_id.startsWith(prefix));
}

/** Is higher for a primary observation than for the other observations of its call. */
function getUsagePriority({ isComplete, tokens, firstStep }: CallObservation): Priority {
  return [
    isComplete ? tokens.output : -1,
    firstStep.rank,
    Number(firstStep.subagent === ''),
    tokens.prompt,
    ...getSourcePriority(firstStep),
  ];
}

/** Returns the compatible call that has the most similar token counts, and then the nearest time. */
function selectCall(observation: CallObservation, candidates: CallGroup[]): CallGroup | undefined {
  const { source, time } = observation.firstStep;
  const compatibleCalls = candidates.filter(
    (call) => isUsageCoveredBy(observation, call.primary) && !isSeparateRequest(observation, call),
  );
  return findMaxBy(compatibleCalls, ({ primary, timesBySource }) => [
    Number(hasSameUsage(observation, primary)),
    Number(isCorroborated(observation, primary)),
    Number(timesBySource.get(source) === time),
    -Math.abs(primary.firstStep.time - time),
  ]);
}

function addObservation(call: CallGroup, observation: CallObservation): void {
  const { source, time, time_estimated } = observation.firstStep;
  call.observations.push(observation);
  if (time_estimated) return;
  if (!call.timesBySource.has(source)) call.timesBySource.set(source, time);
  if (isCorroborated(observation, call.primary)) call.corroboratedTimesBySource.set(source, time);
}

/** With an ID that may be reused, two start times from one source are two calls. */
function isSeparateRequest(observation: CallObservation, call: CallGroup): boolean {
  const { source, time, time_estimated } = observation.firstStep;
  if (time_estimated || hasUniqueId(observation)) return false;
  // An observation that anyone could have sent must not exclude one that has the call's token counts.
  const times = isCorroborated(observation, call.primary) ? call.corroboratedTimesBySource : call.timesBySource;
  return (times.get(source) ?? time) !== time;
}

/** Whether the token counts of `observation` can be an equal or a less accurate report of those of `primary`. */
function isUsageCoveredBy(observation: CallObservation, primary: CallObservation): boolean {
  if (!primary.isComplete) return true;
  const isWithinPrimary = observation.tokens.prompt <= primary.tokens.prompt;
  if (!observation.isComplete) return isWithinPrimary || hasSameFirstPrompt(observation, primary);
  return (
    hasSameUsage(observation, primary) ||
    hasExecutorUsageOf(observation, primary) ||
    (isWithinPrimary && hasSameFirstPrompt(observation, primary) && mayHaveProvisionalUsage(observation, primary)) ||
    (isSubagentCopy(observation, primary) && observation.tokens.output === primary.tokens.output)
  );
}

/** A transcript or a file can mark a response as complete, and yet have the counts from before its end. */
function mayHaveProvisionalUsage(observation: CallObservation, primary: CallObservation): boolean {
  const { source, time } = observation.firstStep;
  if (source === 'sdk' || source === 'proxy') return false;
  if (getSourceIndex(primary) !== getSourceIndex(observation)) {
    return getSourceIndex(primary) > getSourceIndex(observation);
  }
  return source === 'transcript' && (time === primary.firstStep.time || isSubagentCopy(observation, primary));
}

/** A subagent's transcript may repeat a message of its parent, with different token counts. */
function isSubagentCopy(observation: CallObservation, primary: CallObservation): boolean {
  const left = observation.firstStep;
  const right = primary.firstStep;
  return (
    hasUniqueId(observation) &&
    left.source === 'transcript' &&
    right.source === 'transcript' &&
    left.conversation === right.conversation &&
    left.subagent !== right.subagent
  );
}
