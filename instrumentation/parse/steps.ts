/*
 * Builds the steps of a call from two parts of its response. `usage.iterations` lists each model invocation, with token
 * counts but no ids. The content blocks list each consultation of the advisor, with an id but no token counts.
 */
import { ADVISOR_KIND, countPromptTokens, isExecutorMessage, type CallStep, type Tokens } from '../call';
import { asArray, asCount, asIdentifier, asObject, type JsonObject } from '../util/json';
import type { ObservedConsultation } from './content-reader';
import { applyRefusals, type RefusalInput } from './refusals';

interface StepInput extends RefusalInput {
  /** The response's `usage` object. */
  usage: JsonObject;
  /** The model of executor iterations that name none. */
  model: string;
  /** The model of advisor steps that name none. */
  advisorModel: string;
  consultations: ObservedConsultation[];
}

/** Returns the steps in order of execution, and whether the response lacks token counts for any billed step. */
export function buildSteps(input: StepInput): { steps: CallStep[]; isUsageMissing: boolean } {
  const { advisorModel, consultations, refusals } = input;
  const iterations = readIterations(input);
  const { steps, unmatchedConsultations } = matchConsultations(iterations, consultations, advisorModel);
  for (const consultation of unmatchedConsultations) steps.push(createStepWithoutTokens(advisorModel, consultation));

  // A prompt is never empty, so a count of zero means that an intermediary, such as a gateway, has erased the counts.
  const hasErasedPromptCounts =
    iterations.every(({ tokens }) => tokens && countPromptTokens(tokens) === 0) && refusals.length === 0;
  const isUsageMissing =
    hasErasedPromptCounts ||
    unmatchedConsultations.some((consultation) => !consultation.failed) ||
    iterations.some((iteration) => !iteration.tokens);

  applyRefusals(steps, input);
  return { steps, isUsageMissing };
}

/**
 * Assigns consultations to advisor iterations, in order. A failed consultation that was not billed has no iteration,
 * and is inserted as a step without tokens.
 *
 * @returns The steps, and the consultations that remain after the last iteration.
 */
function matchConsultations(
  iterations: CallStep[],
  consultations: ObservedConsultation[],
  advisorModel: string,
): { steps: CallStep[]; unmatchedConsultations: ObservedConsultation[] } {
  const unmatchedConsultations = [...consultations];
  const steps: CallStep[] = [];

  // Each advisor iteration in excess of the successful consultations belongs to a failed consultation that was billed.
  const advisorIterationCount = iterations.filter((iteration) => iteration.kind === ADVISOR_KIND).length;
  const successCount = consultations.filter((consultation) => !consultation.failed).length;
  let remainingBilledFailures = advisorIterationCount - successCount;
  const isBilled = ({ failed, outcome }: ObservedConsultation): boolean =>
    !failed || (remainingBilledFailures > 0 && outcome !== 'max_uses_exceeded');

  let executorRoundCount = 0;
  let previousExecutorModel: string | undefined;
  for (const iteration of iterations) {
    const isAdvisorIteration = iteration.kind === ADVISOR_KIND;

    // Inserts the unbilled consultations that took place before this iteration.
    while (unmatchedConsultations.length > 0) {
      const consultation = unmatchedConsultations[0]!;
      const isBeforeIteration = isAdvisorIteration || consultation.precedingRoundCount <= executorRoundCount;
      if (isBilled(consultation) || !isBeforeIteration) break;
      unmatchedConsultations.shift();
      steps.push(createStepWithoutTokens(advisorModel, consultation));
    }

    if (isAdvisorIteration) {
      iteration.consultation = unmatchedConsultations.shift() ?? { outcome: 'answered', failed: false };
      if (iteration.consultation.failed) remainingBilledFailures--;
    } else if (isExecutorMessage(iteration.kind)) {
      iteration.resumes = iteration.model === previousExecutorModel && steps.at(-1)?.consultation !== undefined;
      previousExecutorModel = iteration.model;
      executorRoundCount++;
    }
    steps.push(iteration);
  }
  return { steps, unmatchedConsultations };
}

function createStepWithoutTokens(advisorModel: string, consultation: ObservedConsultation): CallStep {
  return { kind: ADVISOR_KIND, model: advisorModel, consultation };
}

/** Returns a step for each entry of `usage.iterations`, or a single step for the top-level usage if there are none. */
function readIterations({ usage, model, advisorModel, consultations }: StepInput): CallStep[] {
  // The model reads its prompt again after each use of a server tool, and the token counts are the sum of those reads.
  const hasServerToolUse = Object.values(asObject(usage.server_tool_use) ?? {}).some((count) => Number(count) > 0);
  const topLevelStep: CallStep = { kind: 'message', model, tokens: readTokens(usage) };

  const entries = asArray(usage.iterations);
  if (entries.length === 0) {
    const hasSummedPrompts = hasServerToolUse || consultations.length > 0;
    return [{ ...topLevelStep, hasSummedPrompts: hasSummedPrompts ? true : undefined }];
  }

  const steps = entries.map((entry) => readIteration(asObject(entry) ?? {}, model, advisorModel));
  const executorSteps = steps.filter((step) => isExecutorMessage(step.kind));
  // A gateway may omit the executor's iterations or set their counts to zero, and report only the top-level counts.
  if (executorSteps.every(({ tokens }) => hasZeroTokens(tokens)) && !hasZeroTokens(topLevelStep.tokens)) {
    const otherSteps = steps.filter((step) => !executorSteps.includes(step));
    return [{ ...topLevelStep, hasSummedPrompts: true }, ...otherSteps];
  }
  if (executorSteps.length === 1) executorSteps[0]!.hasSummedPrompts = hasServerToolUse ? true : undefined;
  return steps;
}

function readIteration(entry: JsonObject, executorModel: string, advisorModel: string): CallStep {
  const kind = asIdentifier(entry.type) ?? 'message';
  const defaultModel = kind === ADVISOR_KIND ? advisorModel : executorModel;
  return { kind, model: asIdentifier(entry.model) ?? defaultModel, tokens: readTokens(entry) };
}

/** Returns false if the counts are unknown. */
function hasZeroTokens(tokens: Tokens | undefined): boolean {
  return tokens !== undefined && countPromptTokens(tokens) + tokens.output === 0;
}

/** Returns `undefined` if the input or output count is missing, or if any of the four main counts is invalid. */
function readTokens(usage: JsonObject): Tokens | undefined {
  const input = asCount(usage.input_tokens);
  const output = asCount(usage.output_tokens);
  const cacheRead = asCount(usage.cache_read_input_tokens ?? 0);
  const cacheWriteTotal = asCount(usage.cache_creation_input_tokens ?? 0);
  if (input === undefined || output === undefined || cacheRead === undefined || cacheWriteTotal === undefined) {
    return undefined;
  }
  // The breakdown by TTL in `cache_creation` can be stale, so the total is authoritative and caps the 1-hour count.
  const reportedCacheWrite1h = asCount(asObject(usage.cache_creation)?.ephemeral_1h_input_tokens) ?? 0;
  const cacheWrite1h = Math.min(cacheWriteTotal, reportedCacheWrite1h);
  return { input, output, cacheRead, cacheWrite5m: cacheWriteTotal - cacheWrite1h, cacheWrite1h };
}
