/* The amounts of usage that the calculation of unitemised usage compares. */
import { sumBy } from '../../../common/collections';

export interface TokenUsage {
  inputTokens: number;
  outputTokens: number;
  cacheReadTokens: number;
  /** All cache writes, of both lifetimes. */
  cacheWriteTokens: number;
  /** The part of `cacheWriteTokens` with a one-hour lifetime. Claude Code's value for it can be stale. */
  cacheWrite1hTokens: number;
}

/** The usage of a whole session. Claude Code's web search count is not stored per model. */
export interface SessionUsage {
  usageByModel: Map<string, TokenUsage>;
  webSearchCount: number;
}

/** Itemised usage: the sums over recorded calls, from any source, with one session, day, model, role and advisor. */
export interface ItemisedUsage extends TokenUsage {
  sessionId: string;
  /** UTC days since the epoch. */
  day: number;
  /** Empty for steps that are not billed. */
  model: string;
  role: string;
  /** Empty for calls that have no known advisor. */
  advisorModel: string;
  webSearchCount: number;
  /** The number of answered consultations whose token counts no source has reported. */
  consultationsWithoutUsage: number;
}

/** The fields that comparisons rely on. They do not overlap, and exclude the unreliable `cacheWrite1hTokens`. */
export const COMPARED_TOKEN_FIELDS = ['inputTokens', 'outputTokens', 'cacheReadTokens', 'cacheWriteTokens'] as const;

/** Builds a `TokenUsage` by calling `getCount` for each field. */
export function createTokenUsage(getCount: (field: keyof TokenUsage) => number): TokenUsage {
  return {
    inputTokens: getCount('inputTokens'),
    outputTokens: getCount('outputTokens'),
    cacheReadTokens: getCount('cacheReadTokens'),
    cacheWriteTokens: getCount('cacheWriteTokens'),
    cacheWrite1hTokens: getCount('cacheWrite1hTokens'),
  };
}

export function getTokenCount(usage: SessionUsage, model: string, field: keyof TokenUsage): number {
  return usage.usageByModel.get(model)?.[field] ?? 0;
}

/** Returns the sum of all counts. It only serves to order the totals of a session, which grow over time. */
export function computeUsageSize({ usageByModel, webSearchCount }: SessionUsage): number {
  const sumFields = (tokens: TokenUsage): number =>
    sumBy(COMPARED_TOKEN_FIELDS, (field) => tokens[field]) + tokens.cacheWrite1hTokens;
  return webSearchCount + sumBy([...usageByModel.values()], sumFields);
}

/** Whether no count of `usage` exceeds the same count of `limit`. */
export function isUsageWithin(usage: SessionUsage, limit: SessionUsage): boolean {
  if (usage.webSearchCount > limit.webSearchCount) return false;
  return [...usage.usageByModel].every(([model, tokens]) =>
    COMPARED_TOKEN_FIELDS.every((field) => tokens[field] <= getTokenCount(limit, model, field)),
  );
}
