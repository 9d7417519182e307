/*
 * Applies the billing rules for refusals. If a model refuses, the API may fall back to another model within the same
 * call. In this file an attempt is the sequence of executor steps that ran on one of those models.
 */
import { isExecutorMessage, type CallStep } from '../call';
import type { Refusal } from './content-reader';

/** From this time on, the API bills a refusal in one of `BILLED_REFUSAL_CATEGORIES` even if it has no output. */
const REFUSAL_BILLING_START_TIME = Date.UTC(2026, 8, 1);
const BILLED_REFUSAL_CATEGORIES = new Set<unknown>(['bio', 'frontier_llm', 'reasoning_extraction']);

export interface RefusalInput {
  /** In the order in which the models refused. */
  refusals: Refusal[];
  /** Epoch milliseconds. */
  callTime: number;
  /** The speed that the request set for each attempt: for the requested model first, then for each fallback. */
  attemptSpeeds?: string[];
}

/**
 * Sets `speed` on the steps of each attempt that a fallback replaced, and `unbilled` on the steps of each attempt that
 * refused before any output, unless the refusal's category is billed.
 */
export function applyRefusals(steps: CallStep[], { refusals, attemptSpeeds, callTime }: RefusalInput): void {
  if (refusals.length === 0) return;

  // The last attempt produced the response. All earlier attempts refused.
  const attempts = groupStepsByAttempt(steps);
  const replacedAttempts = attempts.slice(0, -1);
  for (const [attemptIndex, attemptSteps] of replacedAttempts.entries()) {
    for (const step of attemptSteps) step.speed = attemptSpeeds?.[attemptIndex];
  }

  for (const { model, category } of refusals) {
    const isFinalResponse = model === undefined;
    const attemptSteps = (isFinalResponse ? attempts.at(-1) : replacedAttempts.shift()) ?? [];
    // Tests the token counts, because a non-streaming response omits a refused attempt's output from its content.
    const hasOutput = attemptSteps.some(({ tokens }) => (tokens?.output ?? 0) > 0);
    const isBilledCategory = callTime >= REFUSAL_BILLING_START_TIME && BILLED_REFUSAL_CATEGORIES.has(category);
    if (hasOutput || isBilledCategory) continue;
    for (const step of attemptSteps) step.unbilled = true;
  }
}

/** Groups consecutive executor steps that have the same model. */
function groupStepsByAttempt(steps: CallStep[]): CallStep[][] {
  const attempts: CallStep[][] = [];
  for (const step of steps) {
    if (!isExecutorMessage(step.kind)) continue;
    const currentAttempt = attempts.at(-1);
    if (currentAttempt && currentAttempt[0]!.model === step.model) currentAttempt.push(step);
    else attempts.push([step]);
  }
  return attempts;
}
