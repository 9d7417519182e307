/*
 * Computes unitemised usage: the part of a session total (Claude Code's own running usage total) that no recorded call
 * accounts for, such as background calls that are not written to the transcript.
 *
 *   unitemised = session total - usage inherited from a parent session - usage of the recorded calls
 */
import { groupBy, sortBy, sumBy } from '../../../common/collections';
import { DAY_MS } from '../../../common/time';
import { hashText } from '../../../instrumentation/internal';
import { UNITEMISED_ID_PREFIX } from '../../otlp/permissions';
import { STEP_CATEGORY, type StepRow } from '../schema/columns';
import { buildLineageIndex, findInheritedUsageByTotal } from './inherited-usage';
import { inferModelRole, inferWebSearchRole, type UsageRole } from './roles';
import { listModels, type SessionTotal } from './session-total';
import {
  COMPARED_TOKEN_FIELDS,
  computeUsageSize,
  createTokenUsage,
  getTokenCount,
  type ItemisedUsage,
  type SessionUsage,
  type TokenUsage,
} from './usage';

// Stored names:
// - `lane` is the step category (`STEP_CATEGORY`).
// - `lineage` links a session total to those of its parent session and its forks.

/** The count columns of `step_log` are UInt32. */
const MAX_COUNT_PER_ROW = 2 ** 32 - 1;

interface Session {
  /** In ascending order of size. */
  totals: SessionTotal[];
  inheritedUsageByTotal: Map<SessionTotal, SessionUsage>;
  itemisedUsage: ItemisedUsage[];
  /** The UTC days on which the session has reported a total, in order. */
  days: SessionDay[];
}

interface SessionDay {
  /** UTC days since the epoch. */
  day: number;
  /** In ascending order of size. */
  totals: SessionTotal[];
}

/** Reads one count, such as the output tokens of one model, from both kinds of usage. */
interface CountSelector {
  fromTotal(usage: SessionUsage): number;
  fromItemised(usage: ItemisedUsage): number;
}

/** The contents of an unitemised row. A row has either the tokens of one model, or web searches, or neither. */
interface UnitemisedUsage {
  role: UsageRole;
  model?: string;
  tokens?: TokenUsage;
  webSearchCount?: number;
}

/**
 * @param totals The totals of `sessionIds`, and of every session that one of those may be a fork of.
 * @param retentionStartMs Calls before this time may have been deleted, and must not reappear as unitemised usage.
 * @returns Rows for `step_log`: for each session and day, one per model and one for web searches. If the inherited
 * usage of a total cannot be determined, the session has at least one row, and its rows are incomplete: a lower bound.
 */
export function computeUnitemisedUsage(
  sessionIds: string[],
  totals: SessionTotal[],
  itemisedUsage: ItemisedUsage[],
  retentionStartMs = 0,
): StepRow[] {
  const sortedTotals = sortBy(totals, (total) => [computeUsageSize(total), total.timeMs]);
  const lineageIndex = buildLineageIndex(sortedTotals);
  const totalsBySession = groupBy(sortedTotals, ({ sessionId }) => sessionId);
  const itemisedUsageBySession = groupBy(itemisedUsage, ({ sessionId }) => sessionId);

  return sessionIds.flatMap((sessionId) => {
    const sessionTotals = totalsBySession.get(sessionId);
    if (!sessionTotals) return [];
    const inheritedUsageByTotal = findInheritedUsageByTotal(sessionTotals, lineageIndex, retentionStartMs);
    const usableTotals = sessionTotals.filter((total) => inheritedUsageByTotal.has(total));
    const session: Session = {
      totals: usableTotals,
      inheritedUsageByTotal,
      itemisedUsage: itemisedUsageBySession.get(sessionId) ?? [],
      days: groupTotalsByDay(usableTotals),
    };
    const tokenRows = listModels(usableTotals).flatMap((model) => createTokenRows(session, model));
    const rows = [...tokenRows, ...createWebSearchRows(session)];
    if (usableTotals.length === sessionTotals.length) return rows;
    if (rows.length === 0) rows.push(createUnitemisedRow(sessionTotals.at(-1)!, { role: 'unknown' }));
    return rows.map((row) => ({ ...row, status: 'incomplete' }));
  });
}

function getUtcDay({ timeMs }: SessionTotal): number {
  return Math.floor(timeMs / DAY_MS);
}

function groupTotalsByDay(sessionTotals: SessionTotal[]): SessionDay[] {
  const days = [...groupBy(sessionTotals, getUtcDay)].map(([day, totals]) => ({ day, totals }));
  return sortBy(days, ({ day }) => [day]);
}

function createTokenRows(session: Session, model: string): StepRow[] {
  const role = inferModelRole(model, session.totals, session.itemisedUsage);
  const allocateField = (field: keyof TokenUsage): number[] =>
    allocateRemainderToDays(session, {
      fromTotal: (usage) => getTokenCount(usage, model, field),
      fromItemised: (usage) => (usage.model === model ? usage[field] : 0),
    });
  const dailyCounts: Record<keyof TokenUsage, number[]> = {
    inputTokens: allocateField('inputTokens'),
    outputTokens: allocateField('outputTokens'),
    cacheReadTokens: allocateField('cacheReadTokens'),
    cacheWriteTokens: allocateField('cacheWriteTokens'),
    cacheWrite1hTokens: allocateField('cacheWrite1hTokens'),
  };
  return session.days.flatMap(({ totals }, dayIndex) => {
    const tokens = createTokenUsage((field) => dailyCounts[field][dayIndex]!);
    const hasTokens = COMPARED_TOKEN_FIELDS.some((field) => tokens[field] > 0);
    return hasTokens ? [createUnitemisedRow(totals.at(-1)!, { role, model, tokens })] : [];
  });
}

function createWebSearchRows(session: Session): StepRow[] {
  const role = inferWebSearchRole(session.itemisedUsage);
  const dailyCounts = allocateRemainderToDays(session, {
    fromTotal: (usage) => usage.webSearchCount,
    fromItemised: (usage) => usage.webSearchCount,
  });
  return session.days.flatMap(({ totals }, dayIndex) => {
    const webSearchCount = dailyCounts[dayIndex]!;
    return webSearchCount > 0 ? [createUnitemisedRow(totals.at(-1)!, { role, webSearchCount })] : [];
  });
}

/** Returns the unitemised part of one count for each of `session.days`. */
function allocateRemainderToDays(session: Session, { fromTotal, fromItemised }: CountSelector): number[] {
  const { days, inheritedUsageByTotal, itemisedUsage } = session;
  const lastIndex = days.length - 1;

  // The cumulative remainder at the end of each day. A total can restart from zero, so the highest one so far is used.
  const remainders: number[] = [];
  let highestTotal = 0;
  for (const [index, { day, totals }] of days.entries()) {
    for (const total of totals) {
      highestTotal = Math.max(highestTotal, fromTotal(total) - fromTotal(inheritedUsageByTotal.get(total)!));
    }
    // The last day also includes any calls that are dated after it.
    const itemisedToDate = index === lastIndex ? itemisedUsage : itemisedUsage.filter((usage) => usage.day <= day);
    remainders.push(Math.max(0, highestTotal - sumBy(itemisedToDate, fromItemised)));
  }

  // Later calls may account for an earlier remainder, so no day may keep more than remains on a later day.
  for (let index = lastIndex - 1; index >= 0; index--) {
    remainders[index] = Math.min(remainders[index]!, remainders[index + 1]!);
  }
  return remainders.map((remainder, index) => remainder - (remainders[index - 1] ?? 0));
}

/** The row's ID depends only on the session, the model and the day, so a recomputed row replaces the earlier one. */
function createUnitemisedRow(
  total: SessionTotal,
  { role, model = '', tokens, webSearchCount = 0 }: UnitemisedUsage,
): StepRow {
  const storedTokens = createTokenUsage((field) => Math.min(tokens?.[field] ?? 0, MAX_COUNT_PER_ROW));
  const cacheWrite1hTokens = Math.min(storedTokens.cacheWriteTokens, storedTokens.cacheWrite1hTokens);
  return {
    ...total.templateRow,
    call_id: UNITEMISED_ID_PREFIX + hashText(JSON.stringify([total.sessionId, model, getUtcDay(total)])),
    lane: STEP_CATEGORY.unitemised,
    kind: role,
    lineage: '',
    step: 0,
    steps: 1,
    summed: 1,
    model,
    price_key: model,
    executor: role === 'executor' ? model : '',
    advisor: '',
    web_searches: Math.min(webSearchCount, MAX_COUNT_PER_ROW),
    input_tokens: storedTokens.inputTokens,
    output_tokens: storedTokens.outputTokens,
    cache_read_tokens: storedTokens.cacheReadTokens,
    cache_write_5m_tokens: storedTokens.cacheWriteTokens - cacheWrite1hTokens,
    cache_write_1h_tokens: cacheWrite1hTokens,
  };
}
