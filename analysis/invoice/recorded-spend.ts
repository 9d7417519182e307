/** Queries the store for the recorded spend per UTC day and model, which is how Anthropic's billing data is grouped. */
import { FAST_MODE_SUFFIX } from '../../collector/pricing/model-ids';
import type { PriceTable } from '../../collector/pricing/table';
import { mapTokenKinds, PROMPT_TOKEN_KINDS, type TokenKind } from '../../collector/pricing/token-kinds';
import { ROW_MODEL, type StoreReader } from '../../collector/store/reader';
import { sumBy } from '../../common/collections';
import {
  buildFromClause,
  buildSelectClause,
  createQueryContext,
  disablePricing,
  type QueryContext,
} from '../query/context';
import { queryRows, querySingleRow } from '../query/execute';
import { parseQueryFilter, type FilterParameters } from '../query/filter';
import { METRIC, sumUsd } from '../query/metrics';

/** The order of the arrays in `/api/spend`, which other releases read, and of `byKind` in `reconcile --json`. */
export const SPEND_KIND_ORDER: TokenKind[] = [...PROMPT_TOKEN_KINDS, 'output'];

/** The recorded usage of one model on one UTC day, as `/api/spend` returns it. */
export interface RecordedRow {
  day: string;
  model: string;
  /** The cost in USD of each token kind, in `SPEND_KIND_ORDER`. */
  dollars: number[];
  /** The token counts, in `SPEND_KIND_ORDER`. */
  tokens: number[];
  /** Web search fees in USD. */
  toolCost: number;
  /** The number of calls that ended without final usage, plus their consultations. */
  incompleteCalls: number;
  /** 1 if the model has no price, and 0 otherwise. */
  unpriced: number;
}

/** The response of `/api/spend`. The property names, including the nested ones, are public. */
export interface RecordedSpend {
  rows: RecordedRow[];
  /** The number of calls that a cloud platform bills. They are excluded from `rows`. */
  cloudCalls: number;
  /** The number of calls from Claude Code transcripts, which a subscription may have covered. */
  transcriptCalls: number;
  prices: PriceTable;
}

/** A `RecordedRow` whose amounts are keyed by token kind. */
export interface RecordedUsage {
  day: string;
  model: string;
  /** Null if the model has no price. */
  costUsd: number | null;
  costUsdByKind: Record<TokenKind, number>;
  tokenCountByKind: Record<TokenKind, number>;
  hasIncompleteCalls: boolean;
}

export function toRecordedUsage({
  day,
  model,
  dollars,
  tokens,
  incompleteCalls,
  unpriced,
}: RecordedRow): RecordedUsage {
  return {
    day,
    model,
    costUsd: unpriced ? null : sumBy(dollars, (amountUsd) => amountUsd),
    costUsdByKind: mapTokenKinds((kind) => dollars[SPEND_KIND_ORDER.indexOf(kind)]!),
    tokenCountByKind: mapTokenKinds((kind) => tokens[SPEND_KIND_ORDER.indexOf(kind)]!),
    hasIncompleteCalls: incompleteCalls > 0,
  };
}

export async function queryRecordedSpend(
  store: StoreReader,
  parameters: FilterParameters,
  nowMs = Date.now(),
): Promise<RecordedSpend> {
  const context = await createQueryContext(store, parseQueryFilter(parameters, nowMs));
  const callCountColumns = { cloudCalls: METRIC.cloudCalls, transcriptCalls: METRIC.transcriptCalls };
  const callCountsQuery = `${buildSelectClause(callCountColumns)} ${buildFromClause('usage', disablePricing(context))}`;
  const [rows, callCounts, prices] = await Promise.all([
    queryRows<RecordedRow>(store, buildRecordedRowsQuery(context)),
    querySingleRow<Pick<RecordedSpend, 'cloudCalls' | 'transcriptCalls'>>(store, callCountsQuery),
    store.getPriceTable(),
  ]);
  return { rows, ...callCounts, prices };
}

function buildRecordedRowsQuery(context: QueryContext): string {
  const costsByKind = SPEND_KIND_ORDER.map((kind) => sumUsd(`u.${kind}_tokens * u.${kind}_rate`));
  const tokensByKind = SPEND_KIND_ORDER.map((kind) => `sum(u.${kind}_tokens)`);
  const columns = {
    day: 'toString(toDate(u.time))',
    // Includes interrupted consultations, which have no tokens but are the likely cause of a difference for their
    // model. Anthropic's data does not list fast mode as a separate model.
    model: `replaceOne(${ROW_MODEL}, '${FAST_MODE_SUFFIX}', '')`,
    dollars: `[${costsByKind.join(', ')}]`,
    tokens: `[${tokensByKind.join(', ')}]`,
    toolCost: METRIC.toolCost,
    incompleteCalls: "sumIf(u.calls + u.consultations, u.status = 'incomplete')",
    unpriced: 'max(u.unpriced)',
  };
  return `${buildSelectClause(columns)}
    ${buildFromClause('usage', context, "u.platform = 'anthropic'")} GROUP BY "day", "model"`;
}
