/*
 * The record of one Messages API call, which every source produces and every exporter consumes.
 *
 * The executor is the model that the request names. Through the advisor tool, it can consult a second model, the
 * advisor, in the middle of a call. An iteration is one model invocation, as listed in the API's `usage.iterations`.
 */
import type { CallLabelName } from './attributes';
import type { Tags } from './tags';

/** The token counts of one iteration. Like the API's `input_tokens`, `input` excludes cache reads and cache writes. */
export interface Tokens {
  input: number;
  output: number;
  cacheRead: number;
  cacheWrite5m: number;
  cacheWrite1h: number;
}

/** One use of the advisor tool. */
export interface Consultation {
  /** The tool-use id. Absent if the consultation is known only from `usage.iterations`. */
  id?: string;
  /** `answered`, `truncated`, `refused`, `interrupted`, or the API's error code. */
  outcome: string;
  failed: boolean;
  /** True if the API returned the advice encrypted. */
  redacted?: boolean;
  /** When the executor waited for the advisor, in epoch milliseconds. Absent if unknown, as without streaming. */
  pause?: { start: number; end: number };
}

/** An iteration, a consultation, or a consultation together with its advisor iteration. Each step becomes one span. */
export interface CallStep {
  /** The iteration's `type`, or `none` for the placeholder step of a call that has no other steps. */
  kind: string;
  model: string;
  /** Absent if the API reported no valid token counts. */
  tokens?: Tokens;
  /** True for a refusal whose tokens the API reports but does not bill. */
  unbilled?: boolean;
  /** True for an executor iteration that continues the executor's output after a consultation. */
  resumes?: boolean;
  /** True if `tokens` is the sum over several prompts, so that the length of a single prompt is unknown. */
  hasSummedPrompts?: boolean;
  /** Overrides the response's `speed`. Set for a model that refused and was replaced by a fallback model. */
  speed?: string;
  consultation?: Consultation;
}

/** The advisor tool's definition in a request. */
export interface AdvisorSettings {
  model: string;
  maxUses?: number;
  maxTokens?: number;
  /** `off`, `5m` or `1h`. Absent if the request was not observed. */
  caching?: string;
}

export type CallSource = 'sdk' | 'proxy' | 'transcript' | 'file';

/** The metadata and usage of a response, without its content. */
export interface ResponseSummary {
  /** The message id. */
  id?: string;
  model: string;
  /** `incomplete` means that the call may have been billed for more tokens than `steps` contains. */
  status: 'complete' | 'incomplete' | 'failed';
  /** An HTTP status, or the type or name of an error. Never an error message. */
  error?: string;
  stopReason?: string;
  serviceTier?: string;
  speed?: string;
  /** The API's `usage.inference_geo`. */
  geography?: string;
  webSearchCount?: number;
  steps: CallStep[];
}

/** The parent span of a call's spans. */
export interface TraceParent {
  traceId: string;
  spanId: string;
  /** True if the parent is the Anthropic SDK's span for this call, which already has the executor's token totals. */
  isCallSpan: boolean;
}

/** One Messages API request from the application's point of view, including its retries. It has no message content. */
export interface Call extends Partial<Record<CallLabelName, string>> {
  response: ResponseSummary;
  source: CallSource;
  /** Epoch milliseconds, like `endTime` and `firstChunkTime`. */
  startTime: number;
  endTime: number;
  /** True if the source has no exact timestamps for the call, as for a batch result. */
  timeEstimated?: boolean;
  firstChunkTime?: number;
  /** A random id or a hash, which identifies a call that has no message id. */
  fallbackId?: string;
  requestModel?: string;
  server?: { address: string; port: number };
  tags?: Tags;
  /** True if the request was not observed, so the advisor may have been enabled even if `advisor` is absent. */
  advisorEnabledUnknown?: boolean;
  /** True for the copy of a parent session's call in the transcript of a forked Claude Code session. */
  isForkCopy?: boolean;
  /**
   * Set only if this record is a session total (Claude Code's running usage total) rather than a real call. It is a
   * space-separated list of tokens that link the session to the sessions it was forked from. See `LINEAGE_PREFIX`.
   */
  lineage?: string;
  /** The cloud platform that served the call, such as `aws.bedrock`. */
  platform?: string;
  attemptCount?: number;
  advisor?: AdvisorSettings;
  conversation?: { id: string; inferred: boolean };
  /** The number of this call in its conversation, from 1. */
  turn?: number;
  /** The number of the user prompt that this call responds to, from 1. The `max_uses` count resets with each prompt. */
  userTurn?: number;
  overBudget?: boolean;
  parent?: TraceParent;
}

/** The `kind` of an advisor step. */
export const ADVISOR_KIND = 'advisor_message';

/** Returns whether steps of `kind` are included in the API's top-level usage, and so in the call span's totals. */
export function isExecutorMessage(kind: string): boolean {
  return kind === 'message' || kind === 'fallback_message';
}

export function countPromptTokens(tokens: Tokens): number {
  return tokens.input + tokens.cacheRead + tokens.cacheWrite5m + tokens.cacheWrite1h;
}
