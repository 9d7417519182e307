/*
 * A session total is Claude Code's own running total of a session's usage. It is sent and stored as a call that has one
 * step per model; see instrumentation/claude-code/session-total.ts. This file parses those rows.
 */
import { groupBy } from '../../../common/collections';
import { SESSION_TOTAL_KIND } from '../../../instrumentation/internal';
import { getObservationKey } from '../deduplication/observation';
import type { StepRow } from '../schema/columns';
import { parseLineage, type Lineage } from './lineage';
import { createTokenUsage, type SessionUsage, type TokenUsage } from './usage';

export interface SessionTotal extends SessionUsage, Lineage {
  sessionId: string;
  /** When the total was reported, in epoch milliseconds. */
  timeMs: number;
  /** The session's usage before the run that reported this total, if Claude Code has provided it. */
  previousUsage?: SessionUsage;
  /** The models that the total identifies as the executor. */
  executorModels: string[];
  /** The models that the total identifies as the advisor. */
  advisorModels: string[];
  /** The total's first stored row. Unitemised rows copy its other columns, such as the service and the tags. */
  templateRow: StepRow;
}

/** @param rows The `step_log` rows of any number of session totals. */
export function parseSessionTotals(rows: StepRow[]): SessionTotal[] {
  // Totals with different counts remain distinct even if a sender gives them one ID.
  return [...groupBy(rows, getObservationKey).values()].map(parseSessionTotal);
}

/** Returns the distinct models that have usage in `totals`. */
export function listModels(totals: SessionTotal[]): string[] {
  return [...new Set(totals.flatMap((total) => [...total.usageByModel.keys()]))];
}

function parseSessionTotal(rows: StepRow[]): SessionTotal {
  const firstRow = rows[0]!;
  const currentRows = rows.filter(({ kind }) => kind !== SESSION_TOTAL_KIND.before);
  const previousRows = rows.filter(({ kind }) => kind === SESSION_TOTAL_KIND.before);
  const listModelsOfKind = (kind: string): string[] => rows.filter((row) => row.kind === kind).map((row) => row.model);
  return {
    sessionId: firstRow.conversation,
    timeMs: firstRow.time,
    ...parseLineage(firstRow.lineage),
    usageByModel: sumUsageByModel(currentRows),
    webSearchCount: firstRow.web_searches,
    previousUsage: parsePreviousUsage(previousRows, firstRow.web_searches),
    executorModels: listModelsOfKind(SESSION_TOTAL_KIND.executor),
    advisorModels: listModelsOfKind(SESSION_TOTAL_KIND.advisor),
    templateRow: firstRow,
  };
}

function parsePreviousUsage(previousRows: StepRow[], totalWebSearchCount: number): SessionUsage | undefined {
  if (previousRows.length === 0) return undefined;
  // The previous web search count is not reported. If there was a previous run, all searches are attributed to it, so
  // that none can be counted twice.
  const hasPreviousRun = previousRows.some((row) => row.output_tokens > 0);
  return { usageByModel: sumUsageByModel(previousRows), webSearchCount: hasPreviousRun ? totalWebSearchCount : 0 };
}

/** A model has several rows if Claude Code has reported it under IDs that normalize to the same model. */
function sumUsageByModel(rows: StepRow[]): Map<string, TokenUsage> {
  const usageByModel = new Map<string, TokenUsage>();
  for (const row of rows) {
    // A row without a model cannot be priced, and its unitemised row would have the ID of the web search row.
    if (row.model === '') continue;
    const rowTokens = readTokenUsage(row);
    const earlierTokens = usageByModel.get(row.model);
    const summedTokens = createTokenUsage((field) => rowTokens[field] + (earlierTokens?.[field] ?? 0));
    usageByModel.set(row.model, summedTokens);
  }
  return usageByModel;
}

function readTokenUsage(row: StepRow): TokenUsage {
  return {
    inputTokens: row.input_tokens,
    outputTokens: row.output_tokens,
    cacheReadTokens: row.cache_read_tokens,
    cacheWriteTokens: row.cache_write_5m_tokens + row.cache_write_1h_tokens,
    cacheWrite1hTokens: row.cache_write_1h_tokens,
  };
}
