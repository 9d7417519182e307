/* Defines the columns of `step_log`, which has one row for each step of a call, and how each is read from a span. */
import { LIMITS } from '../../../common/limits';
import { getServiceName, SLOT, type AttributeValue, type DecodedSpan } from '../../otlp/span';
import { SOURCES_BY_PRIORITY } from '../../otlp/validate';
import { getPriceKey, normalizeModelId } from '../../pricing/model-ids';
import { TOKEN_KINDS } from '../../pricing/token-kinds';

/** The values of the `lane` column. It is first in the sort key, so a query for consultations reads no other rows. */
export const STEP_CATEGORY = {
  executor: 0,
  consultation: 1,
  compaction: 2,
  /** The usage in a session total that exceeds the session's recorded calls. The `kind` column holds its role. */
  unitemised: 3,
  /** A session total: Claude Code's own running usage total. These rows are excluded from all sums. */
  sessionTotal: 4,
} as const;

/** The TypeScript type of each column type. */
export interface ColumnTypes {
  text: string;
  /** UInt8. */
  byte: number;
  /** UInt16. */
  short: number;
  /** UInt32. */
  count: number;
  optionalCount: number | null;
  /** Epoch milliseconds. */
  time: number;
  uuid: string;
  tags: Record<string, string>;
}

/**
 * Which observation supplies a column's value when several sources have reported the same call:
 *
 * - `context`: the observation with the highest source priority.
 * - `settings`: an observation that saw the request.
 * - `tags`: the observation with the highest source priority that has any tags.
 * - `usage`: the observation with the most reliable token counts.
 * - `step`: like `usage`, but the value differs between the steps of a call.
 * - `any`: any observation that has a value.
 * - `derived`: the column has its own rule in deduplication/deduplicate.ts.
 */
export type MergeStrategy = 'context' | 'settings' | 'tags' | 'usage' | 'step' | 'any' | 'derived';

export interface Column<Type extends keyof ColumnTypes = keyof ColumnTypes> {
  type: Type;
  mergeStrategy: MergeStrategy;
  getValue(span: DecodedSpan): ColumnTypes[Type];
  /**
   * Set if rollups are grouped by the column, which also puts it in the usage views.
   * `all` means the rows at every `ROLLUP_LEVEL`, and `conversation` only those that are grouped by conversation.
   */
  dimension?: 'all' | 'conversation';
}

function defineColumn<Type extends keyof ColumnTypes>(
  type: Type,
  mergeStrategy: MergeStrategy,
  getValue: Column<Type>['getValue'],
  dimension?: Column['dimension'],
): Column<Type> {
  return { type, mergeStrategy, getValue, dimension };
}

/** A token count, which is zero in a step that is not billed. */
function defineTokenColumn(slot: number): Column<'count'> {
  return defineColumn('count', 'step', (span) => (isBilled(span) ? asNumber(span.attributes[slot]) : 0));
}

const asText = (value: AttributeValue | undefined): string => (value === undefined ? '' : String(value));
const asNumber = (value: AttributeValue | undefined): number => (value as number | undefined) ?? 0;

// Each of these returns a `getValue` function for the attribute in `slot`.
const readText = (slot: number) => (span: DecodedSpan) => asText(span.attributes[slot]);
const readNumber = (slot: number) => (span: DecodedSpan) => asNumber(span.attributes[slot]);
const readFlag = (slot: number) => (span: DecodedSpan) => (span.attributes[slot] ? 1 : 0);
const readIsEqual = (slot: number, expected: string) => (span: DecodedSpan) =>
  Number(span.attributes[slot] === expected);
const readResourceText = (slot: number) => (span: DecodedSpan) => asText(span.resource[slot]);
const readModelId = (slot: number, defaultModel: string) => (span: DecodedSpan) =>
  normalizeModelId(asText(span.attributes[slot] ?? defaultModel));

/** The stored columns of a step. The row encoder, deduplication, the rollups and the views are derived from this. */
export const COLUMNS = {
  call_id: defineColumn('text', 'derived', getCallId),
  /** The start of the call. It is the same in all steps of the call. */
  time: defineColumn('time', 'derived', getCallStartTime),
  time_estimated: defineColumn('byte', 'derived', readFlag(SLOT.timeEstimated), 'all'),
  subagent: defineColumn('text', 'derived', readText(SLOT.subagent), 'conversation'),
  status: defineColumn('text', 'derived', readText(SLOT.status), 'all'),

  service: defineColumn('text', 'context', (span) => getServiceName(span.resource), 'all'),
  environment: defineColumn('text', 'context', getEnvironment, 'all'),
  service_version: defineColumn('text', 'context', readResourceText(SLOT.version), 'all'),
  simulated: defineColumn('byte', 'context', (span) => Number(String(span.resource[SLOT.simulated]) === 'true'), 'all'),
  /** Of two observations from one source, the one with the higher revision is a correction of the other. */
  revision: defineColumn('count', 'context', (span) => Number(span.resource[SLOT.revision] ?? 0)),
  source: defineColumn('text', 'context', readText(SLOT.source), 'all'),
  /** The call was read from the copy of a parent session's history in a forked session's transcript. */
  copied: defineColumn('byte', 'context', readFlag(SLOT.isForkCopy)),
  platform: defineColumn('text', 'context', (span) => asText(span.attributes[SLOT.provider] ?? 'anthropic'), 'all'),
  conversation: defineColumn('text', 'context', getConversationId, 'conversation'),
  turn: defineColumn('count', 'context', readNumber(SLOT.turn)),
  user_turn: defineColumn('count', 'context', readNumber(SLOT.userTurn)),
  duration_ms: defineColumn('count', 'context', readNumber(SLOT.durationMs)),
  first_chunk_ms: defineColumn(
    'optionalCount',
    'context',
    (span) => (span.attributes[SLOT.firstChunkMs] as number) ?? null,
  ),
  tags: defineColumn('tags', 'tags', (span) => span.tags, 'conversation'),

  run: defineColumn('text', 'any', readResourceText(SLOT.run)),
  client: defineColumn('text', 'any', readText(SLOT.client)),
  over_budget: defineColumn('byte', 'any', readFlag(SLOT.overBudget)),
  /** Whether the source could see if the request enabled the advisor. */
  offer_known: defineColumn('byte', 'any', (span) => Number(isAdvisorStateKnown(span)), 'all'),

  advisor: defineColumn('text', 'settings', readModelId(SLOT.advisorModel, ''), 'all'),
  caching: defineColumn('text', 'settings', readText(SLOT.caching), 'all'),
  max_tokens: defineColumn('count', 'settings', readNumber(SLOT.maxTokens), 'all'),
  max_uses: defineColumn('count', 'settings', readNumber(SLOT.maxUses), 'all'),

  /** See `computeUsageRank`. */
  rank: defineColumn('short', 'usage', computeUsageRank),
  /** The number of steps in the call. */
  steps: defineColumn('short', 'usage', readNumber(SLOT.stepCount)),
  trace_id: defineColumn('uuid', 'usage', (span) => span.traceId),
  /** Only in session totals: the space-separated tokens that link a session to its parent and its forks. */
  lineage: defineColumn('text', 'usage', readText(SLOT.lineage)),
  error: defineColumn('text', 'usage', readText(SLOT.errorType)),
  executor: defineColumn('text', 'usage', getExecutorModel, 'all'),
  batched: defineColumn('byte', 'usage', readIsEqual(SLOT.serviceTier, 'batch'), 'all'),
  /** The call used US-only inference, which has a surcharge. */
  us_only: defineColumn('byte', 'usage', readIsEqual(SLOT.geography, 'us'), 'all'),
  web_searches: defineColumn('count', 'usage', readNumber(SLOT.webSearchCount)),

  /** A value of `STEP_CATEGORY`. */
  lane: defineColumn('byte', 'step', getStepCategory),
  /** The index of the step in its call. */
  step: defineColumn('short', 'step', readNumber(SLOT.stepIndex)),
  kind: defineColumn('text', 'step', readText(SLOT.stepKind)),
  model: defineColumn('text', 'step', readModelId(SLOT.responseModel, 'unknown')),
  /** The entry of the price table that applies. Empty if the step is not billed. */
  price_key: defineColumn('text', 'step', getStepPriceKey, 'all'),
  resumes: defineColumn('byte', 'step', readFlag(SLOT.resumes), 'all'),
  /** The token counts are a sum over several prompts. */
  summed: defineColumn('byte', 'step', readFlag(SLOT.hasSummedPrompts)),
  offset_ms: defineColumn('count', 'step', readNumber(SLOT.stepOffsetMs)),
  step_ms: defineColumn('count', 'step', (span) => span.endTimeMs - span.startTimeMs),
  timing_estimated: defineColumn('byte', 'step', readFlag(SLOT.timingEstimated)),
  input_tokens: defineTokenColumn(SLOT.inputTokens),
  output_tokens: defineTokenColumn(SLOT.outputTokens),
  cache_read_tokens: defineTokenColumn(SLOT.cacheReadTokens),
  cache_write_5m_tokens: defineTokenColumn(SLOT.cacheWrite5mTokens),
  cache_write_1h_tokens: defineTokenColumn(SLOT.cacheWrite1hTokens),
  consultation_id: defineColumn('text', 'step', readText(SLOT.consultationId)),
  outcome: defineColumn('text', 'step', readText(SLOT.consultationOutcome), 'all'),
  pause_ms: defineColumn('count', 'step', readNumber(SLOT.pauseMs)),
  pause_source: defineColumn('text', 'step', getPauseSource, 'all'),
};

export type ColumnName = keyof typeof COLUMNS;
export const COLUMN_NAMES = Object.keys(COLUMNS) as ColumnName[];

/**
 * Returns the coarsest data that has the column `name`: all rollup rows (`all`), the rows by conversation, or only the
 * steps. A name that is not in `COLUMNS` is computed by the views, and is in all of them.
 */
export function getColumnGranularity(name: string): 'all' | 'conversation' | 'step' {
  return Object.hasOwn(COLUMNS, name) ? (COLUMNS[name as ColumnName].dimension ?? 'step') : 'all';
}

/** One step of a call, either as one source reported it or after deduplication. */
export type StepRow = { [Name in ColumnName]: ReturnType<(typeof COLUMNS)[Name]['getValue']> };

export const TOKEN_COLUMNS = TOKEN_KINDS.map((kind) => `${kind}_tokens` as const);

/** Higher than the rank of any observation whose response did not complete. */
const FINAL_USAGE_RANK = (LIMITS.stepsPerCall + 1) * SOURCES_BY_PRIORITY.length;

/** Whether the step's source saw the response complete, and so has its final token counts. */
export function hasFinalUsage({ rank }: StepRow): boolean {
  return rank >= FINAL_USAGE_RANK;
}

/**
 * Deduplication takes a call's token counts from the observation with the highest rank. The rank encodes three criteria,
 * in this order: final usage, the number of steps, and source priority.
 */
function computeUsageRank({ attributes }: DecodedSpan): number {
  const finalUsageRank = attributes[SLOT.status] === 'complete' ? FINAL_USAGE_RANK : 0;
  const stepCountRank = Number(attributes[SLOT.stepCount]) * SOURCES_BY_PRIORITY.length;
  const sourceRank = SOURCES_BY_PRIORITY.indexOf(attributes[SLOT.source] as string);
  return finalUsageRank + stepCountRank + sourceRank;
}

function isBilled({ attributes }: DecodedSpan): boolean {
  return attributes[SLOT.inputTokens] !== undefined && !attributes[SLOT.unbilled];
}

function getCallStartTime({ startTimeMs, attributes }: DecodedSpan): number {
  return startTimeMs - asNumber(attributes[SLOT.stepOffsetMs]);
}

function getCallId({ attributes, traceId, spanId }: DecodedSpan): string {
  return asText(attributes[SLOT.callId] ?? attributes[SLOT.messageId] ?? `span_${traceId}${spanId}`);
}

function getEnvironment({ resource }: DecodedSpan): string {
  return asText(resource[SLOT.environment] ?? resource[SLOT.legacyEnvironment] ?? 'default');
}

function getConversationId({ attributes }: DecodedSpan): string {
  return asText(attributes[SLOT.conversationId] ?? attributes[SLOT.inferredConversationId]);
}

function getExecutorModel({ attributes }: DecodedSpan): string {
  return normalizeModelId(asText(attributes[SLOT.executorModel] ?? attributes[SLOT.requestModel] ?? 'unknown'));
}

/** An imported response or a Message Batches result does not show whether its request enabled the advisor. */
function isAdvisorStateKnown({ attributes }: DecodedSpan): boolean {
  const reportedState = attributes[SLOT.advisorStateKnown];
  if (reportedState) return reportedState === 'known';
  return attributes[SLOT.source] !== 'file' && attributes[SLOT.serviceTier] !== 'batch';
}

function getStepCategory({ attributes }: DecodedSpan): number {
  if (attributes[SLOT.lineage] !== undefined) return STEP_CATEGORY.sessionTotal;
  if (attributes[SLOT.consultationOutcome]) return STEP_CATEGORY.consultation;
  return attributes[SLOT.stepKind] === 'compaction' ? STEP_CATEGORY.compaction : STEP_CATEGORY.executor;
}

function getStepPriceKey(span: DecodedSpan): string {
  const { attributes } = span;
  const isFast =
    (attributes[SLOT.stepSpeed] ?? attributes[SLOT.speed]) === 'fast' && !attributes[SLOT.consultationOutcome];
  return isBilled(span) ? getPriceKey(asText(attributes[SLOT.responseModel] ?? 'unknown'), isFast) : '';
}

function getPauseSource({ attributes }: DecodedSpan): string {
  if (attributes[SLOT.pauseMs] === undefined) return '';
  return attributes[SLOT.source] === 'transcript' ? 'transcript' : 'live';
}
