/**
 * Queries the usage of each advisor configuration, and simulates it under other settings: each caching mode, limits on
 * output tokens, and caps on consultations.
 */
import { STEP_CATEGORY } from '../../collector/store/reader';
import {
  buildFromClause,
  buildSelectClause,
  disablePricing,
  IS_CONSULTATION,
  type QueryContext,
} from '../query/context';
import { HAS_CONVERSATION } from '../query/conversations';
import type { Flattened, SqlColumns } from '../query/dotted-keys';
import {
  CACHE_WRITE_TOKENS,
  CONVERSATION_KEY,
  IS_ADVISOR,
  IS_ADVISOR_STATE_KNOWN,
  STEP_POSITION,
  TOKEN_COST,
} from '../query/metrics';
import { CONFIGURATION_COLUMNS, type AdvisorConfiguration } from './configuration';

const CACHE_TTL_MS = { '5m': 300_000, '1h': 3_600_000 };
export type CacheTtl = keyof typeof CACHE_TTL_MS;
export type CachingMode = 'off' | CacheTtl;

/** The `max_tokens` values to simulate, in ascending order. */
export const TOKEN_LIMITS = [1024, 2048, 4096];
/** The consultation cap to simulate. Anthropic's suggested prompt aims at two to three consultations per task. */
export const CONSULTATION_CAP = 3;
/** The API does not cache shorter prompts. */
const MIN_CACHEABLE_TOKENS = 1024;

/** The consultations that a cap of `CONSULTATION_CAP` would have rejected. */
interface OverCapStats {
  cost: number;
  consultations: number;
  /** The number of conversations that exceeded the cap. */
  conversations: number;
}

/** The actual and simulated usage of a configuration's billed consultations. Costs are in USD. */
export interface ConfigurationStats extends AdvisorConfiguration {
  /** `claude-code` if Claude Code made the calls. */
  client: string;
  consultations: number;
  /** The number of conversations that have a consultation. */
  conversations: number;
  cost: number;
  promptCost: number;
  promptTokens: number;
  cacheReadTokens: number;
  cacheWriteTokens: number;
  cacheWrite1hTokens: number;
  /** What `promptCost` would have been in each caching mode. */
  simulatedPromptCost: Record<CachingMode, number>;
  simulatedCacheReadTokens: Record<CacheTtl, number>;
  simulatedCacheHits: Record<CacheTtl, number>;
  /** For each of `TOKEN_LIMITS`, the cost of the output beyond it and the number of consultations that exceeded it. */
  overTokenLimit: { cost: number[]; consultations: number[] };
  /** For a cap that applies separately to a conversation's main agent and to each of its subagents. */
  overConversationCap: OverCapStats;
  /** For a cap that resets with each user turn. Counts only the consultations whose user turn is known. */
  overTurnCap: OverCapStats;
  /** The consultations made by subagents. */
  subagents: { cost: number; consultations: number; promptTokens: number };
}

/** What a row of `ConfigurationStats` is grouped by. The model of a consultation step is the advisor that answered. */
const GROUPING_COLUMNS = { ...CONFIGURATION_COLUMNS, advisor: 'u.model', client: 'u.client' };
const CONFIGURATION_KEY = `cityHash64(${Object.values(GROUPING_COLUMNS).join(', ')})`;

/** The values that the simulations need from each step. A `*Rate` is a price in USD per token. */
const STEP_COLUMNS = {
  position: STEP_POSITION,
  configurationKey: CONFIGURATION_KEY,
  // False for a compaction, which is the only other category of step that the query reads.
  isConsultation: IS_ADVISOR,
  // 0 if unknown.
  userTurn: 'u.user_turn',
  // A number is cheaper to sort than a name.
  modelHash: 'CAST(cityHash64(u.price_key) AS UInt64)',
  startMs: 'toUnixTimestamp64Milli(u.time) + u.offset_ms',
  stepPromptTokens: 'u.prompt_tokens',
  stepOutputTokens: 'u.output_tokens',
  stepCacheReadTokens: 'u.cache_read_tokens',
  stepCacheWriteTokens: CACHE_WRITE_TOKENS,
  stepCacheWrite1hTokens: 'u.cache_write_1h_tokens',
  stepCost: TOKEN_COST,
  stepPromptCost: 'u.prompt_cost',
  inputRate: 'u.input_rate',
  outputRate: 'u.output_rate',
  cacheReadRate: 'u.cache_read_rate',
  cacheWrite5mRate: 'u.cache_write_5m_rate',
  cacheWrite1hRate: 'u.cache_write_1h_rate',
};

/**
 * Returns one `ConfigurationStats` per configuration and client, in descending order of cost. Nested properties have
 * dotted aliases, which `nestDottedKeys` converts.
 *
 * @param conditions Additional conditions on the steps `u`.
 */
export function buildConfigurationStatsQuery(context: QueryContext, ...conditions: string[]): string {
  const statsQuery = `${buildSelectClause({ configurationKey: 'c.configurationKey', ...buildStatsColumns() })}
    FROM (${buildSequencedStepsQuery(context, conditions)}) AS c WHERE c.isConsultation GROUP BY c.configurationKey`;
  return `SELECT * EXCEPT configurationKey
    FROM (${statsQuery}) AS stats JOIN (${buildConfigurationLookupQuery(context)}) AS configurations USING configurationKey
    ORDER BY "cost" DESC`;
}

/** Maps each `configurationKey` back to the values that it is the hash of. */
function buildConfigurationLookupQuery(context: QueryContext): string {
  const valueColumns = Object.entries(GROUPING_COLUMNS).map(([alias, column]) => [alias, `any(${column})`]);
  return `${buildSelectClause({ configurationKey: CONFIGURATION_KEY, ...Object.fromEntries(valueColumns) })}
    ${buildFromClause('steps', disablePricing(context), IS_CONSULTATION)} GROUP BY "configurationKey"`;
}

/**
 * Returns one row per thread, which is the main agent or one subagent of a conversation. For each alias in
 * `STEP_COLUMNS`, the column `<alias>List` is an unsorted array over the thread's consultation and compaction steps.
 */
function buildThreadsQuery(context: QueryContext, conditions: string[]): string {
  const arrayColumns = Object.entries(STEP_COLUMNS).map(([alias, column]) => [`${alias}List`, `groupArray(${column})`]);
  const columns = {
    conversationKey: CONVERSATION_KEY,
    isSubagent: "max(u.subagent != '')",
    ...Object.fromEntries(arrayColumns),
  };
  const fromClause = buildFromClause(
    'steps',
    context,
    // `lane` is the step category.
    `u.lane IN (${STEP_CATEGORY.consultation}, ${STEP_CATEGORY.compaction})`,
    "u.price_key != '' AND NOT u.unpriced",
    HAS_CONVERSATION,
    IS_ADVISOR_STATE_KNOWN,
    ...conditions,
  );
  return `${buildSelectClause(columns)} ${fromClause} GROUP BY "conversationKey", cityHash64(u.service, u.subagent)`;
}

/**
 * Returns one row per step with `STEP_COLUMNS`, plus columns that depend on the step's position in its thread. It sorts
 * and shifts numeric arrays, which takes a fifth of the time that window functions take.
 *
 * `extendsPreviousPrompt` is true if the previous step's prompt is a cacheable prefix of this step's prompt: the
 * previous step is a consultation (and not a compaction) with the same model, and the prompt has not shrunk.
 */
function buildSequencedStepsQuery(context: QueryContext, conditions: string[]): string {
  const sortByPosition = (alias: string): string => `arraySort((_, position) -> position, ${alias}List, positionList)`;
  const selectPreviousValues = (alias: string): string => `arrayShiftRight(${sortByPosition(alias)}, 1)`;
  const arrays = {
    ...Object.fromEntries(Object.keys(STEP_COLUMNS).map((alias) => [alias, sortByPosition(alias)])),
    // Both are 1-based, and number consultations separately from compactions.
    ordinalInThread: `arrayEnumerateUniq(${sortByPosition('isConsultation')})`,
    ordinalInTurn: `arrayEnumerateUniq(${sortByPosition('isConsultation')}, ${sortByPosition('userTurn')})`,
    previousStartMs: selectPreviousValues('startMs'),
    previousPromptTokens: selectPreviousValues('stepPromptTokens'),
    previousModelIndex: selectPreviousValues('modelHash'),
    followsConsultation: selectPreviousValues('isConsultation'),
  };
  const arrayJoinItems = Object.entries(arrays).map(([alias, array]) => `${array} AS ${alias}`);
  return `SELECT conversationKey, isSubagent, ${Object.keys(arrays).join(', ')},
      if(userTurn = 0, 0, ordinalInTurn) AS ordinalInKnownTurn,
      startMs - previousStartMs AS gapMs,
      followsConsultation AND previousModelIndex = modelHash
        AND previousPromptTokens BETWEEN ${MIN_CACHEABLE_TOKENS} AND stepPromptTokens AS extendsPreviousPrompt
    FROM (${buildThreadsQuery(context, conditions)}) ARRAY JOIN ${arrayJoinItems.join(', ')}`;
}

/** Builds aggregates over the consultations `c` from `buildSequencedStepsQuery`. */
function buildStatsColumns(): SqlColumns<Omit<Flattened<ConfigurationStats>, keyof typeof GROUPING_COLUMNS>> {
  const cache5m = buildCacheSimulation('5m');
  const cache1h = buildCacheSimulation('1h');
  const conversationCap = buildCapSimulation('c.ordinalInThread');
  const turnCap = buildCapSimulation('c.ordinalInKnownTurn');
  const costsOverLimit = TOKEN_LIMITS.map(
    (limit) => `sumIf((c.stepOutputTokens - ${limit}) * c.outputRate, c.stepOutputTokens > ${limit})`,
  );
  const countsOverLimit = TOKEN_LIMITS.map((limit) => `countIf(c.stepOutputTokens > ${limit})`);
  return {
    consultations: 'count()',
    conversations: 'uniqExact(c.conversationKey)',
    cost: 'sum(c.stepCost)',
    promptCost: 'sum(c.stepPromptCost)',
    promptTokens: 'sum(c.stepPromptTokens)',
    cacheReadTokens: 'sum(c.stepCacheReadTokens)',
    cacheWriteTokens: 'sum(c.stepCacheWriteTokens)',
    cacheWrite1hTokens: 'sum(c.stepCacheWrite1hTokens)',
    'simulatedPromptCost.off': 'sum(c.stepPromptTokens * c.inputRate)',
    'simulatedPromptCost.5m': cache5m.promptCost,
    'simulatedPromptCost.1h': cache1h.promptCost,
    'simulatedCacheReadTokens.5m': cache5m.readTokens,
    'simulatedCacheReadTokens.1h': cache1h.readTokens,
    'simulatedCacheHits.5m': cache5m.hitCount,
    'simulatedCacheHits.1h': cache1h.hitCount,
    'overTokenLimit.cost': `[${costsOverLimit.join(', ')}]`,
    'overTokenLimit.consultations': `[${countsOverLimit.join(', ')}]`,
    'overConversationCap.cost': conversationCap.cost,
    'overConversationCap.consultations': conversationCap.consultations,
    'overConversationCap.conversations': conversationCap.conversations,
    'overTurnCap.cost': turnCap.cost,
    'overTurnCap.consultations': turnCap.consultations,
    'overTurnCap.conversations': turnCap.conversations,
    'subagents.cost': 'sumIf(c.stepCost, c.isSubagent)',
    'subagents.consultations': 'countIf(c.isSubagent)',
    'subagents.promptTokens': 'sumIf(c.stepPromptTokens, c.isSubagent)',
  };
}

/**
 * Simulates prompt caching with `ttl`. A consultation reads the previous prompt from the cache if it extends that
 * prompt and starts within the TTL. It writes the remaining tokens to the cache.
 */
function buildCacheSimulation(ttl: CacheTtl): { promptCost: string; readTokens: string; hitCount: string } {
  const readTokens = `if(c.extendsPreviousPrompt AND c.gapMs <= ${CACHE_TTL_MS[ttl]}, c.previousPromptTokens, 0)`;
  const cachedCost = `${readTokens} * c.cacheReadRate + (c.stepPromptTokens - ${readTokens}) * c.cacheWrite${ttl}Rate`;
  const uncachedCost = 'c.stepPromptTokens * c.inputRate';
  return {
    promptCost: `sum(if(c.stepPromptTokens < ${MIN_CACHEABLE_TOKENS}, ${uncachedCost}, ${cachedCost}))`,
    readTokens: `sum(${readTokens})`,
    hitCount: `countIf(${readTokens} > 0)`,
  };
}

/** Simulates a cap that rejects each consultation whose `ordinalColumn` exceeds `CONSULTATION_CAP`. */
function buildCapSimulation(ordinalColumn: string): SqlColumns<OverCapStats> {
  const isOverCap = `${ordinalColumn} > ${CONSULTATION_CAP}`;
  return {
    cost: `sumIf(c.stepCost, ${isOverCap})`,
    consultations: `countIf(${isOverCap})`,
    conversations: `uniqExactIf(c.conversationKey, ${isOverCap})`,
  };
}
