/** Proposes changes to an advisor configuration, and estimates from past usage what each would have saved. */
import { formatCompactCount, formatCount, formatPercent, formatUsd } from '../../common/format';
import type { AlternativeAdvisor } from './alternative-advisors';
import {
  CONSULTATION_CAP,
  TOKEN_LIMITS,
  type CacheTtl,
  type CachingMode,
  type ConfigurationStats,
} from './configuration-stats';

/** The lowest token limit that truncates at most this share of the consultations is proposed, or else the highest. */
const MAX_TRUNCATED_SHARE = 1 / 3;

/**
 * A cap per conversation requires a code change, so a cap per user turn is preferred if its savings are at least this
 * share of the savings of the cap per conversation.
 */
const MIN_TURN_CAP_SAVINGS_SHARE = 0.7;

/** Caching counts as working if the actual cache reads are at least this share of the simulated cache reads. */
const MIN_CACHE_READ_SHARE = 0.5;

const CACHING_MODES: CachingMode[] = ['off', '5m', '1h'];
const CACHING_TITLES: Record<CachingMode, string> = {
  off: 'Turn advisor caching off: it costs more than it saves',
  '5m': "Cache the advisor's prompt for 5 minutes",
  '1h': "Cache the advisor's prompt for 1 hour",
};

const NO_ADVISOR_ASSUMPTION =
  'The work takes the same number of turns without advice. The saving includes the cost of the executor rereading its prompt after each consultation.';

/** The property names are public: they appear in `advise --json`. */
export interface Change {
  id: 'caching' | 'cache-misses' | 'max-tokens' | 'cap' | 'advisor-model' | 'subagents' | 'self-advising';
  title: string;
  /** The estimated savings in USD over the observed period. May be zero or negative. */
  saving: number;
  evidence: string;
  assumption: string;
  /** Instructions for applying the change. Absent if the client does not support it. */
  setting?: string;
  /** The fields to set in the advisor tool's definition. Absent if the change is made elsewhere. */
  tool?: Record<string, unknown>;
}

export interface ChangeContext {
  /** The executor's cost in USD of reading its prompt again after consultations, per prompt token of the advisor. */
  rereadCostPerToken: number;
  alternatives: AlternativeAdvisor[];
}

/** Lists every applicable change, regardless of how much it saves. */
export function listChanges(stats: ConfigurationStats, context: ChangeContext): Change[] {
  const changes = [
    ...listCachingChanges(stats),
    buildTokenLimitChange(stats),
    buildConsultationCapChange(stats),
    buildCheaperAdvisorChange(stats, context),
    stats.advisor === stats.executor ? buildSelfAdvisingChange(stats, context) : buildSubagentChange(stats, context),
  ];
  return changes.filter((change) => change !== undefined);
}

/** Claude Code builds its own requests: its users can only choose the advisor model or turn the advisor off. */
function isClaudeCode(stats: ConfigurationStats): boolean {
  return stats.client === 'claude-code';
}

/** Returns the instructions for setting `toolFields` on the advisor tool, or no instructions for Claude Code. */
function buildToolSetting(
  stats: ConfigurationStats,
  toolFields: Record<string, unknown>,
): Pick<Change, 'setting' | 'tool'> {
  if (isClaudeCode(stats)) return {};
  const jsonFields = Object.entries(toolFields).map(([name, value]) => `"${name}": ${JSON.stringify(value)}`);
  return { tool: toolFields, setting: `On the advisor tool, for new conversations: ${jsonFields.join(', ')}` };
}

function dropSettingForClaudeCode(stats: ConfigurationStats, setting: string): string | undefined {
  return isClaudeCode(stats) ? undefined : setting;
}

function listCachingChanges(stats: ConfigurationStats): Change[] {
  const currentMode = detectCachingMode(stats);
  if (currentMode !== 'off' && hasUnexpectedCacheMisses(stats, currentMode)) {
    // The other TTL is not proposed, because it would miss for the same reason.
    return [buildCacheMissChange(stats, currentMode), buildCachingModeChange(stats, currentMode, 'off')];
  }
  const costs = stats.simulatedPromptCost;
  const cheapestMode = CACHING_MODES.reduce((cheapest, mode) => (costs[mode] < costs[cheapest] ? mode : cheapest));
  return cheapestMode === currentMode ? [] : [buildCachingModeChange(stats, currentMode, cheapestMode)];
}

/** Returns the TTL from the request if it has one, and otherwise infers the mode from the cache token counts. */
function detectCachingMode(stats: ConfigurationStats): CachingMode {
  if (stats.caching === '5m' || stats.caching === '1h') return stats.caching;
  if (stats.cacheWriteTokens + stats.cacheReadTokens === 0) return 'off';
  return stats.cacheWrite1hTokens > 0 ? '1h' : '5m';
}

function hasUnexpectedCacheMisses(stats: ConfigurationStats, ttl: CacheTtl): boolean {
  return stats.cacheReadTokens < stats.simulatedCacheReadTokens[ttl] * MIN_CACHE_READ_SHARE;
}

function describePromptCost(stats: ConfigurationStats): string {
  return `The advisor's prompts cost ${formatUsd(stats.promptCost)}`;
}

function buildCachingModeChange(stats: ConfigurationStats, currentMode: CachingMode, newMode: CachingMode): Change {
  const newCost = stats.simulatedPromptCost[newMode];
  const explanation =
    newMode === 'off'
      ? ' with no write premiums.'
      : `: ${formatCount(stats.simulatedCacheHits[newMode])} of ${formatCount(stats.consultations)} consultations would have hit the cache.`;
  return {
    id: 'caching',
    title: CACHING_TITLES[newMode],
    saving: stats.promptCost - newCost,
    evidence: `${describePromptCost(stats)} with caching ${currentMode}, and would have cost ${formatUsd(newCost)}${explanation}`,
    assumption:
      'The same consultations occur at the same times, and each prompt extends the previous prompt unless it shrank or was compacted.',
    ...buildToolSetting(stats, { caching: newMode === 'off' ? null : { type: 'ephemeral', ttl: newMode } }),
  };
}

function buildCacheMissChange(stats: ConfigurationStats, ttl: CacheTtl): Change {
  const actualReads = formatCompactCount(stats.cacheReadTokens);
  const expectedReads = formatCompactCount(stats.simulatedCacheReadTokens[ttl]);
  return {
    id: 'cache-misses',
    title: 'Fix the advisor cache misses',
    saving: stats.promptCost - stats.simulatedPromptCost[ttl],
    evidence: `The advisor read ${actualReads} tokens from the cache, but the intervals between consultations allowed ${expectedReads}. ${describePromptCost(stats)}.`,
    assumption:
      'Something changes the history between consultations. clear_thinking with a keep other than "all" is the likely cause.',
    setting: dropSettingForClaudeCode(
      stats,
      'In context_management.edits: {"type": "clear_thinking_20251015", "keep": "all"}',
    ),
  };
}

/** Returns undefined if `max_tokens` is already at or below the limit that would be proposed. */
function buildTokenLimitChange(stats: ConfigurationStats): Change | undefined {
  const candidates = TOKEN_LIMITS.map((limit, index) => {
    const truncatedCount = stats.overTokenLimit.consultations[index]!;
    const truncatedShare = truncatedCount / stats.consultations;
    return { limit, truncatedCount, truncatedShare, saving: stats.overTokenLimit.cost[index]! };
  });
  const { limit, truncatedCount, truncatedShare, saving } =
    candidates.find((candidate) => candidate.truncatedShare <= MAX_TRUNCATED_SHARE) ?? candidates.at(-1)!;
  if (stats.maxTokens > 0 && stats.maxTokens <= limit) return undefined;
  return {
    id: 'max-tokens',
    title: `Limit advice to ${formatCount(limit)} tokens`,
    saving,
    evidence: `This limit would have truncated ${formatPercent(truncatedShare)} of past advice (${formatCount(truncatedCount)} of ${formatCount(stats.consultations)}).`,
    assumption:
      'Longer advice stops at the limit, thinking included, and the executor does not consult again to compensate.',
    ...buildToolSetting(stats, { max_tokens: limit }),
  };
}

/** Proposes either `max_uses`, which applies per user turn, or a consultation budget per conversation. */
function buildConsultationCapChange(stats: ConfigurationStats): Change {
  const { overTurnCap, overConversationCap } = stats;
  const hasTurnCap = stats.maxUses > 0 && stats.maxUses <= CONSULTATION_CAP;
  const isPerTurn =
    !hasTurnCap && overTurnCap.cost > 0 && overTurnCap.cost >= MIN_TURN_CAP_SAVINGS_SHARE * overConversationCap.cost;
  const overCap = isPerTurn ? overTurnCap : overConversationCap;
  const budgetSetting = `withConversation({ id, maxConsultations: ${CONSULTATION_CAP}, onExceeded }, run), or --max-consultations ${CONSULTATION_CAP} for run and proxy`;
  return {
    id: 'cap',
    title: `Cap consultations at ${CONSULTATION_CAP} per ${isPerTurn ? 'user turn' : 'conversation'}`,
    saving: overCap.cost,
    evidence:
      `This cap would have affected ${formatPercent(overCap.conversations / stats.conversations)} of the conversations that consulted, ` +
      `and rejected ${formatCount(overCap.consultations)} of ${formatCount(stats.consultations)} consultations.`,
    assumption: isPerTurn
      ? 'The work takes no longer without the advice.'
      : 'The agent stops consulting at the cap, and the work takes no longer. max_uses cannot enforce this cap, because it resets with each user turn.',
    ...(isPerTurn
      ? buildToolSetting(stats, { max_uses: CONSULTATION_CAP })
      : { setting: dropSettingForClaudeCode(stats, budgetSetting) }),
  };
}

function buildCheaperAdvisorChange(stats: ConfigurationStats, { alternatives }: ChangeContext): Change | undefined {
  const [cheapestAdvisor] = alternatives.toSorted((a, b) => a.costRatio - b.costRatio);
  if (!cheapestAdvisor) return undefined;
  const { model, costRatio } = cheapestAdvisor;
  return {
    id: 'advisor-model',
    title: `Use ${model} as the advisor`,
    saving: stats.cost * (1 - costRatio),
    evidence: `${stats.advisor} cost ${formatUsd(stats.cost)}. The same tokens on ${model}, which can advise ${stats.executor}, would cost ${formatUsd(stats.cost * costRatio)}.`,
    assumption: 'The new advisor is consulted equally often and writes the same number of tokens.',
    ...(isClaudeCode(stats)
      ? { setting: `In Claude Code's settings.json: "advisorModel": "${model}"` }
      : buildToolSetting(stats, { model })),
  };
}

/** For a configuration whose executor and advisor are the same model. */
function buildSelfAdvisingChange(stats: ConfigurationStats, { rereadCostPerToken }: ChangeContext): Change {
  return {
    id: 'self-advising',
    title: `Stop ${stats.advisor} from advising itself`,
    saving: stats.cost + stats.promptTokens * rereadCostPerToken,
    evidence: `Executor and advisor were the same model in ${formatCount(stats.consultations)} consultations.`,
    assumption: NO_ADVISOR_ASSUMPTION,
    setting: isClaudeCode(stats)
      ? 'In Claude Code: /advisor off'
      : 'Remove the advisor tool from "tools" for new conversations, or use a cheaper executor.',
  };
}

function buildSubagentChange(stats: ConfigurationStats, { rereadCostPerToken }: ChangeContext): Change {
  const { cost, consultations, promptTokens } = stats.subagents;
  return {
    id: 'subagents',
    title: 'Disable the advisor for subagents',
    saving: cost + promptTokens * rereadCostPerToken,
    evidence: `Subagents made ${formatCount(consultations)} of ${formatCount(stats.consultations)} consultations, for ${formatUsd(cost)}.`,
    assumption: NO_ADVISOR_ASSUMPTION,
    setting: dropSettingForClaudeCode(stats, 'Leave the advisor tool out of the subagents\' "tools".'),
  };
}
