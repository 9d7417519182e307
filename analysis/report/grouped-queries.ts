/** The report's queries that return one row per group and one row for the total. */
import { isTimeDimension, type StoreReader } from '../../collector/store/reader';
import { mapInChunks } from '../../common/event-loop';
import { buildFromClause, buildSelectClause, disablePricing, type QueryContext } from '../query/context';
import { HAS_CONVERSATION } from '../query/conversations';
import { buildDataLossWarning, DATA_QUALITY_WARNINGS } from '../query/data-quality';
import { buildDimensionExpression, isHighCardinalityDimension } from '../query/dimensions';
import type { Flattened, SqlColumns } from '../query/dotted-keys';
import { queryRows, querySingleRow } from '../query/execute';
import { buildPauseQuantile, countPausesWhere, IS_ADVISOR_ENABLED, KNOWN_COST, METRIC } from '../query/metrics';
import { CONVERSATION_COST_COLUMNS, joinResults, RESULT_COLUMNS, type ResultMetrics } from '../query/results';
import { SUMMARY_COLUMNS, type SummaryRow } from './summary';
import type { UsageReport } from './types';

/** What the queries of one report have in common. */
export interface ReportOptions {
  context: QueryContext;
  timeZone: string;
  dimensions: string[];
  /** The expression of each dimension, under the aliases `key0`, `key1` and so on. */
  keyColumns: Record<string, string>;
  hasResults: boolean;
  hasPipelineEvents: boolean;
}

export interface GroupMetrics<Metrics> {
  /** In the order of the report's dimensions. */
  dimensionValues: string[];
  metrics: Metrics;
}

/** The properties that a report has for its total but not for its groups, and that the `usage` view provides. */
type TotalOnlyRow = Pick<
  Flattened<UsageReport>,
  | `${'unansweredPauseMs' | 'transcriptPauseMs'}.${keyof UsageReport['pauseMs']}`
  | 'range.firstDay'
  | 'range.lastDay'
  | 'simulated'
  | 'outcomes'
  | 'unconfirmedPrices'
  | 'neverAnswered'
  | 'caveats'
>;
type TotalRow = SummaryRow & TotalOnlyRow;

export interface ConversationMetrics extends Partial<ResultMetrics> {
  conversations: number;
}

/** The columns that identify the group of a row. */
interface GroupColumns {
  [keyAlias: `key${number}`]: string;
  /** 1 for the row that holds the total over all groups. */
  isTotal?: number;
}

/** True for the row that ROLLUP or GROUPING SETS adds for the total over all groups. */
const IS_TOTAL_ROW = 'grouping(key0)';
const IS_UNANSWERED_PAUSE = "NOT u.answered AND u.pause_source != ''";
const IS_TRANSCRIPT_PAUSE = "u.answered AND u.pause_source = 'transcript'";

export function buildKeyColumns(dimensions: string[], timeZone: string): Record<string, string> {
  return Object.fromEntries(
    dimensions.map((dimension, index) => [`key${index}`, buildDimensionExpression(dimension, timeZone)]),
  );
}

function buildTotalOnlyColumns({ context, timeZone, hasPipelineEvents }: ReportOptions): SqlColumns<TotalOnlyRow> {
  return {
    'unansweredPauseMs.measured': countPausesWhere(IS_UNANSWERED_PAUSE),
    'unansweredPauseMs.p50': buildPauseQuantile(0.5, IS_UNANSWERED_PAUSE),
    'unansweredPauseMs.p95': buildPauseQuantile(0.95, IS_UNANSWERED_PAUSE),
    'transcriptPauseMs.measured': countPausesWhere(IS_TRANSCRIPT_PAUSE),
    'transcriptPauseMs.p50': buildPauseQuantile(0.5, IS_TRANSCRIPT_PAUSE),
    'transcriptPauseMs.p95': buildPauseQuantile(0.95, IS_TRANSCRIPT_PAUSE),
    'range.firstDay': `toString(toDate(minOrNull(u.time), '${timeZone}'))`,
    'range.lastDay': `toString(toDate(maxOrNull(u.time), '${timeZone}'))`,
    simulated: `toBool(${METRIC.simulatedCalls})`,
    outcomes: "sumMapIf(map(toString(u.outcome), u.consultations), u.outcome != '')",
    unconfirmedPrices: METRIC.unconfirmedModels,
    neverAnswered: `mapKeys(mapSort(mapFilter((service, answered) -> answered = 0,
      maxMapIf(map(toString(u.service), u.answered), ${IS_ADVISOR_ENABLED} AND u.status != 'failed'))))`,
    caveats: hasPipelineEvents
      ? `arrayConcat(${DATA_QUALITY_WARNINGS}, ${buildDataLossWarning(context)})`
      : DATA_QUALITY_WARNINGS,
  };
}

/** Queries the usage of each group and the total. Groups are ordered by time, then by descending cost. */
export async function queryUsage(
  store: StoreReader,
  options: ReportOptions,
): Promise<{ groups: Array<GroupMetrics<SummaryRow>>; total: TotalRow }> {
  const { context, dimensions, keyColumns } = options;
  const keyAliases = Object.keys(keyColumns);
  const timeAliases = keyAliases.filter((_, index) => isTimeDimension(dimensions[index]!));
  const groupByClause = `GROUP BY ${keyAliases.join(', ')}`;
  const orderByClause = `ORDER BY ${[...timeAliases, `${KNOWN_COST.total} DESC`, ...keyAliases].join(', ')}`;
  const totalColumns = { ...SUMMARY_COLUMNS, ...buildTotalOnlyColumns(options) };
  const totalQuery = `${buildSelectClause(totalColumns)} ${buildFromClause('usage', context)}`;
  const toGroup = (row: GroupColumns & SummaryRow): GroupMetrics<SummaryRow> => ({
    dimensionValues: getDimensionValues(row, keyColumns),
    metrics: pickColumns(row, SUMMARY_COLUMNS),
  });

  if (dimensions.some(isHighCardinalityDimension)) {
    const groupsQuery = `${buildSelectClause({ ...keyColumns, ...SUMMARY_COLUMNS })}
      ${buildFromClause('conversation_usage', context)} ${groupByClause} ${orderByClause}`;
    const [groupRows, total] = await Promise.all([
      queryRows<GroupColumns & SummaryRow>(store, groupsQuery),
      querySingleRow<TotalRow>(store, totalQuery),
    ]);
    return { groups: await mapInChunks(groupRows, toGroup), total };
  }

  // Query planning takes most of the time of a small report, so one query returns both the groups and the total.
  // HAVING removes the subtotals that ROLLUP adds for multiple dimensions.
  const rollupQuery = `${buildSelectClause({ ...keyColumns, isTotal: IS_TOTAL_ROW, ...totalColumns })}
    ${buildFromClause('usage', context)}
    ${groupByClause} WITH ROLLUP HAVING ${IS_TOTAL_ROW} = grouping(${keyAliases.at(-1)}) ${orderByClause}`;
  const rows = await queryRows<GroupColumns & TotalRow>(store, rollupQuery);
  // ROLLUP returns no total row if there are no groups.
  const totalRow = rows.find((row) => row.isTotal) ?? (await querySingleRow<TotalRow>(store, totalQuery));
  const groupRows = rows.filter((row) => !row.isTotal);
  return { groups: await mapInChunks(groupRows, toGroup), total: pickColumns(totalRow, totalColumns) };
}

/**
 * Counts the conversations of each group and of the total, with their result metrics if the store has results. A group
 * without conversations is omitted, and `total` may be undefined if there are no conversations at all.
 */
export async function queryConversationMetrics(
  store: StoreReader,
  { context, keyColumns, hasResults }: ReportOptions,
): Promise<{ groups: Array<GroupMetrics<ConversationMetrics>>; total: ConversationMetrics | undefined }> {
  const sql = hasResults
    ? buildResultMetricsQuery(context, keyColumns)
    : buildConversationCountQuery(context, keyColumns);
  const rows = await queryRows<GroupColumns & ConversationMetrics>(store, sql);
  const toMetrics = (row: ConversationMetrics): ConversationMetrics => ({
    conversations: row.conversations,
    ...(hasResults && pickColumns(row, RESULT_COLUMNS)),
  });
  const totalRow = rows.find((row) => row.isTotal);
  const groups = rows
    .filter((row) => !row.isTotal)
    .map((row) => ({ dimensionValues: getDimensionValues(row, keyColumns), metrics: toMetrics(row) }));
  return { groups, total: totalRow && toMetrics(totalRow) };
}

function buildConversationCountQuery(context: QueryContext, keyColumns: Record<string, string>): string {
  const columns = { ...keyColumns, isTotal: IS_TOTAL_ROW, conversations: METRIC.conversations };
  return `${buildSelectClause(columns)}
    ${buildFromClause('conversation_usage', disablePricing(context), HAS_CONVERSATION)}
    GROUP BY GROUPING SETS ((${Object.keys(keyColumns).join(', ')}), ())`;
}

function buildResultMetricsQuery(context: QueryContext, keyColumns: Record<string, string>): string {
  const keyAliases = Object.keys(keyColumns);
  const keyList = keyAliases.join(', ');
  const conversationColumns = {
    ...keyColumns,
    isTotal: IS_TOTAL_ROW,
    conversation: 'u.conversation',
    ...CONVERSATION_COST_COLUMNS,
  };
  const conversationsQuery = `${buildSelectClause(conversationColumns)}
    ${buildFromClause('conversation_usage', context, HAS_CONVERSATION)}
    GROUP BY GROUPING SETS ((conversation, ${keyList}), (conversation))`;
  // With `--by conversation`, a key has a value even in the total's rows, because those are grouped by conversation.
  const outerKeyColumns = Object.fromEntries(keyAliases.map((alias) => [alias, `if(c.isTotal = 1, '', c.${alias})`]));
  return `${buildSelectClause({ conversations: 'count()', ...RESULT_COLUMNS, ...outerKeyColumns })}, isTotal
    FROM (${joinResults(conversationsQuery)}) AS c GROUP BY ${keyList}, isTotal`;
}

function getDimensionValues(row: GroupColumns, keyColumns: Record<string, string>): string[] {
  return Object.keys(keyColumns).map((_, index) => row[`key${index}`]!);
}

/** Returns the values in `row` for the aliases of `columns`, in the order of `columns`. */
function pickColumns<Row, Alias extends keyof Row>(row: Row, columns: Record<Alias, string>): Pick<Row, Alias> {
  const aliases = Object.keys(columns) as Alias[];
  return Object.fromEntries(aliases.map((alias) => [alias, row[alias]])) as Pick<Row, Alias>;
}
