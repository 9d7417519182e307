/** The OpenTelemetry instrumentation scope of all spans that this package creates. */
export const SCOPE_NAME = 'advisorscope';

/**
 * The optional text properties of a `Call` that are exported unchanged. Each entry adds the property to `Call`, its
 * attribute to `ATTR` and to the spans, and `journalKey` to the journal's format. Neither string may change.
 */
const CALL_LABELS = {
  /** `claude-code` if the client is Claude Code, which does not expose the advisor tool's settings. */
  client: { attribute: 'advisorscope.call.client', journalKey: 'client' },
  subagent: { attribute: 'advisorscope.conversation.subagent', journalKey: 'subagent' },
};

export type CallLabelName = keyof typeof CALL_LABELS;
export const CALL_LABEL_NAMES = Object.keys(CALL_LABELS) as CallLabelName[];

/** Returns an object with one property for each call label. */
export function mapCallLabels(
  getValue: (label: { attribute: string; journalKey: string }) => string,
): Record<CallLabelName, string> {
  const entries = CALL_LABEL_NAMES.map((name) => [name, getValue(CALL_LABELS[name])]);
  return Object.fromEntries(entries) as Record<CallLabelName, string>;
}

/**
 * Span attribute names. The values are public: see docs/reference.md. The `gen_ai.*` names are copied from
 * the OpenTelemetry semantic conventions rather than imported, because those conventions are not yet stable.
 */
export const ATTR = {
  // OpenTelemetry semantic conventions.
  operation: 'gen_ai.operation.name',
  provider: 'gen_ai.provider.name',
  requestModel: 'gen_ai.request.model',
  responseModel: 'gen_ai.response.model',
  messageId: 'gen_ai.response.id',
  timeToFirstChunk: 'gen_ai.response.time_to_first_chunk',
  conversationId: 'gen_ai.conversation.id',
  totalInput: 'gen_ai.usage.input_tokens',
  totalOutput: 'gen_ai.usage.output_tokens',
  totalCacheRead: 'gen_ai.usage.cache_read.input_tokens',
  totalCacheWrite: 'gen_ai.usage.cache_write.input_tokens',
  finishReasons: 'gen_ai.response.finish_reasons',
  serverAddress: 'server.address',
  serverPort: 'server.port',
  errorType: 'error.type',

  // Attributes of a call, its conversation and its advisor settings.
  ...mapCallLabels(({ attribute }) => attribute),
  executorModel: 'advisorscope.call.executor',
  isForkCopy: 'advisorscope.call.copied',
  /** See `Call.lineage`. */
  lineage: 'advisorscope.tally.lineage',
  callId: 'advisorscope.call.id',
  source: 'advisorscope.call.source',
  status: 'advisorscope.call.status',
  stepCount: 'advisorscope.call.steps',
  durationMs: 'advisorscope.call.duration_ms',
  firstChunkMs: 'advisorscope.call.first_chunk_ms',
  timeEstimated: 'advisorscope.call.time_estimated',
  attempts: 'advisorscope.call.attempts',
  stopReason: 'advisorscope.call.stop_reason',
  serviceTier: 'advisorscope.call.service_tier',
  speed: 'advisorscope.call.speed',
  geography: 'advisorscope.call.inference_geo',
  webSearchCount: 'advisorscope.call.web_searches',
  inferredConversationId: 'advisorscope.conversation.inferred_id',
  turn: 'advisorscope.conversation.turn',
  userTurn: 'advisorscope.conversation.user_turn',
  overBudget: 'advisorscope.conversation.over_budget',
  advisorModel: 'advisorscope.advisor.model',
  advisorStateKnown: 'advisorscope.advisor.offer',
  maxUses: 'advisorscope.advisor.max_uses',
  maxTokens: 'advisorscope.advisor.max_tokens',
  caching: 'advisorscope.advisor.caching',

  // Attributes of one step of a call.
  stepIndex: 'advisorscope.step.index',
  stepKind: 'advisorscope.step.kind',
  stepOffsetMs: 'advisorscope.step.offset_ms',
  timingEstimated: 'advisorscope.step.timing_estimated',
  resumes: 'advisorscope.step.resumes',
  hasSummedPrompts: 'advisorscope.step.summed',
  stepSpeed: 'advisorscope.step.speed',
  unbilled: 'advisorscope.step.unbilled',
  inputTokens: 'advisorscope.tokens.input',
  outputTokens: 'advisorscope.tokens.output',
  cacheReadTokens: 'advisorscope.tokens.cache_read',
  cacheWrite5mTokens: 'advisorscope.tokens.cache_write_5m',
  cacheWrite1hTokens: 'advisorscope.tokens.cache_write_1h',
  consultationId: 'advisorscope.consultation.id',
  consultationOutcome: 'advisorscope.consultation.outcome',
  redacted: 'advisorscope.consultation.redacted',
  pauseMs: 'advisorscope.consultation.pause_ms',

  // Attributes of a conversation's result, from `recordResult`.
  resultName: 'gen_ai.evaluation.name',
  resultScore: 'gen_ai.evaluation.score.value',
  resultLabel: 'gen_ai.evaluation.score.label',

  // Attributes of a pipeline event, such as a report of dropped calls.
  eventKind: 'advisorscope.notice.kind',
  eventId: 'advisorscope.notice.id',
  eventCount: 'advisorscope.notice.count',
  eventDetail: 'advisorscope.notice.detail',
} as const;

export const RESOURCE_ATTR = {
  service: 'service.name',
  version: 'service.version',
  environment: 'deployment.environment.name',
  legacyEnvironment: 'deployment.environment',
  run: 'advisorscope.run.id',
  revision: 'advisorscope.revision',
  simulated: 'advisorscope.simulated',
} as const;

/** A tag is exported as an attribute whose name is this prefix followed by the tag's key. */
export const TAG_PREFIX = 'advisorscope.tag.';

/** The `gen_ai.evaluation.name` of a conversation's result. Evaluations with other names come from other libraries. */
export const RESULT_EVALUATION_NAME = 'advisorscope.result';

export type Attributes = Record<string, string | number | boolean>;
