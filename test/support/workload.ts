/** Generates the seeded workload that tests and benchmarks share, and computes its expected totals. */
import { hash } from 'node:crypto';
import { SeededRandom } from '../../demo/random';
import type { Call, CallStep, Tokens } from '../../instrumentation/call';

export const TURNS_PER_CONVERSATION = 25;
/** Three calls of a conversation have a consultation, which adds an advisor step and a second executor step. */
export const STEPS_PER_CONVERSATION = TURNS_PER_CONVERSATION + 3 * 2;

const EXECUTOR_MODEL = 'claude-sonnet-5';
const ADVISOR_MODEL = 'claude-opus-4-8';
const MS_PER_OUTPUT_TOKEN = 12;

/** The prices of Opus 4.8 in USD per million tokens, which is the same as micro-USD per token. */
const OPUS_PRICES = { input: 5, output: 25, cacheRead: 0.5, cacheWrite5m: 6.25, cacheWrite1h: 10 };
/** The same for every kind of token. */
const SONNET_TO_OPUS_PRICE_RATIO = 0.4;

/** Generates the calls of one tool-use loop on Sonnet 5, with Opus 4.8 as the advisor. Equal seeds give equal calls. */
export function generateConversation(seed: string, conversationStartTime: number): Call[] {
  const random = new SeededRandom(seed);
  let idCount = 0;

  // IDs are hashes, because the 32-bit state of `random` would repeat an ID within a few thousand conversations.
  function generateSeededId(prefix: string) {
    const digest = hash('sha256', `${seed}/${idCount}`, 'base64url');
    idCount++;
    return `${prefix}_01${digest.slice(0, 22)}`;
  }

  const conversationId = generateSeededId('toolu');
  const consultationTurns = [random.nextInteger([1, 4]), random.nextInteger([5, 15]), random.nextInteger([16, 24])];
  let cachedTokens = 0;
  let contextTokens = random.nextInteger([8000, 40_000]);
  let currentTime = Math.round(conversationStartTime);

  function generateExecutorStep({ resumes }: { resumes: boolean }): CallStep {
    const tokens = {
      input: random.nextInteger([1, 9]),
      output: random.nextInteger([80, 1500]),
      cacheRead: cachedTokens,
      cacheWrite5m: contextTokens - cachedTokens,
      cacheWrite1h: 0,
    };
    const toolResultTokens = random.nextInteger([200, 3000]);
    cachedTokens = contextTokens;
    contextTokens += tokens.output + toolResultTokens;
    currentTime += tokens.output * MS_PER_OUTPUT_TOKEN;
    return { kind: 'message', model: EXECUTOR_MODEL, tokens, resumes };
  }

  function generateAdvisorStep(): CallStep {
    const outputTokens = random.nextInteger([400, 2500]);
    const pauseStartTime = currentTime;
    currentTime += random.nextInteger([8000, 40_000]);
    return {
      kind: 'advisor_message',
      model: ADVISOR_MODEL,
      tokens: { input: contextTokens, output: outputTokens, cacheRead: 0, cacheWrite5m: 0, cacheWrite1h: 0 },
      consultation: {
        id: generateSeededId('srvtoolu'),
        outcome: 'answered',
        failed: false,
        pause: { start: pauseStartTime, end: currentTime },
      },
    };
  }

  return Array.from({ length: TURNS_PER_CONVERSATION }, (_, turnIndex) => {
    currentTime += random.nextInteger([200, 5000]);
    const startTime = currentTime;
    const steps = [generateExecutorStep({ resumes: false })];
    if (consultationTurns.includes(turnIndex)) {
      steps.push(generateAdvisorStep(), generateExecutorStep({ resumes: true }));
    }
    const messageId = generateSeededId('msg');
    return {
      response: { id: messageId, model: EXECUTOR_MODEL, status: 'complete', stopReason: 'tool_use', steps },
      source: 'sdk',
      startTime,
      endTime: currentTime,
      firstChunkTime: startTime + random.nextInteger([400, 900]),
      attemptCount: 1,
      advisor: { model: ADVISOR_MODEL, caching: 'off' },
      conversation: { id: conversationId, inferred: true },
      turn: turnIndex + 1,
    };
  });
}

function computeOpusCostMicroUsd(tokens: Tokens) {
  return (
    OPUS_PRICES.input * tokens.input +
    OPUS_PRICES.output * tokens.output +
    OPUS_PRICES.cacheRead * tokens.cacheRead +
    OPUS_PRICES.cacheWrite5m * tokens.cacheWrite5m +
    OPUS_PRICES.cacheWrite1h * tokens.cacheWrite1h
  );
}

/**
 * Computes the totals of calls from `generateConversation` without using the product's pricing code.
 * `executor`, `advisor` and `baseline` are costs in USD.
 */
export function computeExpectedTotals(calls: Iterable<Call>) {
  let callCount = 0;
  let consultationCount = 0;
  const microUsdAtOpusPrices = { executor: 0, advisor: 0, baseline: 0 };
  for (const { response } of calls) {
    callCount++;
    for (const { tokens, consultation, resumes } of response.steps) {
      const stepMicroUsd = computeOpusCostMicroUsd(tokens!);
      if (consultation) {
        consultationCount++;
        microUsdAtOpusPrices.advisor += stepMicroUsd;
      } else {
        microUsdAtOpusPrices.executor += stepMicroUsd;
        // Without an advisor the executor would not reread its prompt, so only the output of a resumed step counts.
        microUsdAtOpusPrices.baseline += resumes ? OPUS_PRICES.output * tokens!.output : stepMicroUsd;
      }
    }
  }
  return {
    calls: callCount,
    consultations: consultationCount,
    executor: (microUsdAtOpusPrices.executor * SONNET_TO_OPUS_PRICE_RATIO) / 1e6,
    advisor: microUsdAtOpusPrices.advisor / 1e6,
    baseline: microUsdAtOpusPrices.baseline / 1e6,
  };
}
