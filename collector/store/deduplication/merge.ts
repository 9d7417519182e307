/*
 * Merges the observations of one call. Any sender can report a call ID, so an observation changes a complete call only
 * as far as its token counts show that its sender has seen that call.
 */
import { findMaxBy, groupBy, sortBy } from '../../../common/collections';
import {
  COLUMN_NAMES,
  COLUMNS,
  hasFinalUsage,
  type ColumnName,
  type MergeStrategy,
  type StepRow,
} from '../schema/columns';
import {
  getSourceIndex,
  getSourcePriority,
  hasSameUsage,
  isCorroborated,
  type CallObservation,
  type Priority,
} from './observation';

const COLUMNS_BY_MERGE_STRATEGY = groupBy(COLUMN_NAMES, (name) => COLUMNS[name].mergeStrategy);

/** The observations that may supply each part of a merged call. */
interface MergeInputs {
  /** The token counts. */
  usage: CallObservation[];
  /** The service, conversation, tags, time and advisor settings. */
  context: CallObservation[];
  /** The subagent and the pauses. */
  details: CallObservation[];
}

/**
 * Follows the `MergeStrategy` of each column, and returns the call's steps.
 *
 * @param observations The primary observation, followed by the others.
 */
export function mergeObservations(observations: CallObservation[]): StepRow[] {
  const inputs = selectMergeInputs(observations);
  const steps = selectUsageSteps(inputs.usage);
  const callColumns = mergeCallColumns(inputs, steps);
  const timedSteps = inputs.details
    .flatMap((observation) => observation.steps)
    .filter((step) => step.consultation_id !== '' && step.pause_source !== '');
  const timedStepsById = groupBy(timedSteps, (step) => step.consultation_id);
  return steps.map((step) => ({
    ...step,
    ...callColumns,
    ...selectPause(step, timedStepsById.get(step.consultation_id) ?? []),
  }));
}

function selectMergeInputs(observations: CallObservation[]): MergeInputs {
  const primary = observations[0]!;
  if (!primary.isComplete) return { usage: observations, context: observations, details: observations };
  const details = observations.filter((other) => other === primary || isCorroborated(other, primary));
  const usage = new Set(details.filter((other) => hasSameUsage(other, primary)));
  // A source that is closer to the application may see only a part of the usage, for example if it stops reading.
  const bestSourceIndex = findMaxBy([...usage].map(getSourceIndex), (index) => [index])!;
  const context = details.filter((other) => usage.has(other) || getSourceIndex(other) > bestSourceIndex);
  return { usage: [...usage], context, details };
}

/** Returns the steps that supply the token counts: for each step index, the best one among the top-rank observations. */
function selectUsageSteps(observations: CallObservation[]): StepRow[] {
  const topRank = findMaxBy(observations, ({ firstStep }) => [firstStep.rank])!.firstStep.rank;
  const topRankSteps = observations.filter(({ firstStep }) => firstStep.rank === topRank).flatMap(({ steps }) => steps);
  const stepsByIndex = groupBy(topRankSteps, (step) => step.step);
  return sortBy([...stepsByIndex], ([stepIndex]) => [stepIndex]).map(([, candidates]) =>
    findMaxBy(candidates, (step) => [step.output_tokens, ...getSourcePriority(step)])!,
  );
}

/** Returns the columns that are the same in all steps of the merged call. */
function mergeCallColumns({ context, details }: MergeInputs, usageSteps: StepRow[]): Partial<StepRow> {
  const selectBy = (getPriority: (step: StepRow) => Priority, observations = context): StepRow =>
    findMaxBy(observations, ({ firstStep }) => getPriority(firstStep))!.firstStep;

  const contextStep = selectBy(getSourcePriority);
  const settingsStep = selectBy((step) => [
    Number(step.advisor !== '' || hasExplicitAdvisorOverride(step)),
    step.offer_known,
    ...getSourcePriority(step),
  ]);
  const tagsStep = selectBy((step) => [Number(Object.keys(step.tags).length > 0), ...getSourcePriority(step)]);
  // The earliest measured time, or else the earliest estimated time of the highest revision.
  const timeStep = selectBy((step) => [-step.time_estimated, step.time_estimated * step.revision, -step.time]);
  // A live source rarely knows that it runs in a subagent, so an empty `subagent` is reliable only in a transcript.
  const subagentStep = selectBy(
    (step) => [Number(step.subagent !== '' || step.source === 'transcript'), ...getSourcePriority(step)],
    details,
  );
  const anyColumnEntries = listColumns('any').map((name) => {
    const maxValueStep = selectBy((step) => [step[name] as string | number]);
    return [name, maxValueStep[name]];
  });
  return {
    ...pickColumns('context', contextStep),
    ...pickColumns('settings', settingsStep),
    ...pickColumns('tags', tagsStep),
    ...pickColumns('usage', usageSteps[0]!),
    ...Object.fromEntries(anyColumnEntries),
    time: timeStep.time,
    time_estimated: timeStep.time_estimated,
    subagent: subagentStep.subagent,
    status: getMergedStatus(usageSteps),
  };
}

/** A call whose response completed is still "incomplete" until all of its steps have arrived. */
function getMergedStatus(usageSteps: StepRow[]): string {
  const firstStep = usageSteps[0]!;
  if (!hasFinalUsage(firstStep)) return firstStep.status;
  return usageSteps.length < firstStep.steps ? 'incomplete' : 'complete';
}

/** Whether the user has specified the request's advisor, or its absence, when importing the call from a file. */
function hasExplicitAdvisorOverride(step: StepRow): boolean {
  return step.source === 'file' && step.offer_known === 1;
}

/** Keeps a pause that was measured live. Otherwise prefers another observation's live pause, and then the shortest. */
function selectPause(step: StepRow, timedSteps: StepRow[]): Pick<StepRow, 'pause_ms' | 'pause_source'> {
  const candidates = step.pause_source === 'live' ? [] : timedSteps;
  const { pause_ms, pause_source } =
    findMaxBy(candidates, (candidate) => [Number(candidate.pause_source === 'live'), -candidate.pause_ms]) ?? step;
  return { pause_ms, pause_source };
}

function listColumns(strategy: MergeStrategy): ColumnName[] {
  return COLUMNS_BY_MERGE_STRATEGY.get(strategy) ?? [];
}

function pickColumns(strategy: MergeStrategy, step: StepRow): Partial<StepRow> {
  return Object.fromEntries(listColumns(strategy).map((name) => [name, step[name]]));
}
