/** Builds the usage report: the totals for a time range, and the same metrics for each group of the `by` dimensions. */
import * as z from 'zod';
import type { StoreReader } from '../../collector/store/reader';
import { mapInChunks } from '../../common/event-loop';
import { toIsoTimeOrNull } from '../../common/time';
import { createQueryContext, DEFAULT_BASELINE, withDailyResolution, type QueryContext } from '../query/context';
import {
  buildConsultationQuantilesQuery,
  buildCostliestConversationsQuery,
  buildLaterConsultationsQuery,
} from '../query/conversations';
import { buildDataLossQuery, buildUninstrumentedServicesQuery } from '../query/data-quality';
import { parseDimensions, parseTagDimension } from '../query/dimensions';
import { nestDottedKeys } from '../query/dotted-keys';
import { hasAnyRow, queryRows, querySingleRow } from '../query/execute';
import { filterParametersSchema, parseQueryFilter } from '../query/filter';
import { buildUnmatchedResultsQuery } from '../query/results';
import {
  buildKeyColumns,
  queryConversationMetrics,
  queryUsage,
  type ConversationMetrics,
  type GroupMetrics,
  type ReportOptions,
} from './grouped-queries';
import type { SummaryRow, UsageSummary } from './summary';
import type { ConversationCost, DataLoss, ReportGroup, UsageReport } from './types';

export type { ReportGroup, UsageReport } from './types';

const MAX_COSTLIEST_CONVERSATIONS = 5;

export const reportRequestSchema = filterParametersSchema.extend({
  by: z.union([z.string(), z.array(z.string())]).optional(),
  run: z.string().optional(),
});
export type ReportRequest = z.infer<typeof reportRequestSchema>;

export async function buildReport(
  store: StoreReader,
  request: ReportRequest,
  nowMs = Date.now(),
): Promise<UsageReport> {
  const filter = parseQueryFilter(request, nowMs);
  const timeZone = filter.timezone ?? 'UTC';
  const dimensions = parseDimensions(request.by ?? 'service');
  const keyColumns = buildKeyColumns(dimensions, timeZone);
  const [hourlyContext, hasResults, hasPipelineEvents] = await Promise.all([
    createQueryContext(store, filter),
    hasAnyRow(store, 'results'),
    hasAnyRow(store, 'notices'),
  ]);
  // A report groups by no period that is shorter than a day.
  const context = timeZone === 'UTC' ? withDailyResolution(hourlyContext) : hourlyContext;
  const options = { context, timeZone, dimensions, keyColumns, hasResults, hasPipelineEvents };
  const [usage, conversationMetrics, conversationDetails, dataQuality] = await Promise.all([
    queryUsage(store, options),
    queryConversationMetrics(store, options),
    queryConversationDetails(store, context),
    queryDataQuality(store, options),
  ]);

  const baselineModel = request.baseline ?? DEFAULT_BASELINE;
  const { consultationQuantiles, laterConsultations } = conversationDetails;
  return nestDottedKeys<UsageReport>({
    conversations: 0,
    ...usage.total,
    ...conversationMetrics.total,
    'baseline.model': baselineModel,
    'range.from': toIsoTimeOrNull(filter.from),
    'range.to': toIsoTimeOrNull(filter.to),
    'range.timezone': timeZone,
    'cacheHitRate.advisorAfterFirst': laterConsultations.laterHitRate,
    medianFirstConsultationTurn: laterConsultations.medianFirstTurn,
    'consultationsPerConversation.median': consultationQuantiles.median,
    'consultationsPerConversation.p95': consultationQuantiles.p95,
    'consultationsPerConversation.max': consultationQuantiles.max,
    costliestConversations: conversationDetails.costliestConversations,
    uninstrumentedServices: dataQuality.uninstrumentedServices,
    unmatchedResults: dataQuality.unmatchedResults,
    losses: dataQuality.losses,
    by: dimensions.join(),
    groups: await buildGroups(usage.groups, conversationMetrics.groups, dimensions, baselineModel),
  });
}

/** Joins the usage of each group with its conversation metrics, in the order of `usageGroups`. */
function buildGroups(
  usageGroups: Array<GroupMetrics<SummaryRow>>,
  conversationGroups: Array<GroupMetrics<ConversationMetrics>>,
  dimensions: string[],
  baselineModel: string,
): Promise<ReportGroup[]> {
  const conversationMetricsByKey = new Map(
    conversationGroups.map(({ dimensionValues, metrics }) => [JSON.stringify(dimensionValues), metrics]),
  );
  return mapInChunks(usageGroups, ({ dimensionValues, metrics }) => {
    const summary = nestDottedKeys<UsageSummary>({
      conversations: 0,
      ...metrics,
      ...conversationMetricsByKey.get(JSON.stringify(dimensionValues)),
      'baseline.model': baselineModel,
    });
    if (dimensions.includes('model')) {
      // Savings are computed per call, and a call uses several models, so they cannot be attributed to one model.
      summary.savings = null;
      summary.breakEvenPer100Calls = null;
    }
    return { ...buildGroupKeys(dimensions, dimensionValues), ...summary };
  });
}

function buildGroupKeys(dimensions: string[], dimensionValues: string[]): Pick<ReportGroup, 'key' | 'keys'> {
  const values = dimensionValues.map((value, index) => {
    const isMissingTag = value === '' && parseTagDimension(dimensions[index]!) !== undefined;
    return isMissingTag ? null : value;
  });
  return {
    key: values.length === 1 ? values[0]! : values.join(),
    keys: Object.fromEntries(dimensions.map((dimension, index) => [dimension, values[index]!])),
  };
}

interface ConversationDetails {
  costliestConversations: ConversationCost[];
  consultationQuantiles: UsageReport['consultationsPerConversation'];
  laterConsultations: { medianFirstTurn: number | null; laterHitRate: number | null };
}

async function queryConversationDetails(store: StoreReader, context: QueryContext): Promise<ConversationDetails> {
  const [costliestConversations, consultationQuantiles, laterConsultations] = await Promise.all([
    queryRows<ConversationCost>(store, buildCostliestConversationsQuery(context, MAX_COSTLIEST_CONVERSATIONS)),
    querySingleRow<ConversationDetails['consultationQuantiles']>(store, buildConsultationQuantilesQuery(context)),
    querySingleRow<ConversationDetails['laterConsultations']>(store, buildLaterConsultationsQuery(context)),
  ]);
  return { costliestConversations, consultationQuantiles, laterConsultations };
}

/** Skips the queries whose source view is empty. */
async function queryDataQuality(
  store: StoreReader,
  { context, hasResults, hasPipelineEvents }: ReportOptions,
): Promise<Pick<UsageReport, 'losses' | 'uninstrumentedServices' | 'unmatchedResults'>> {
  const [losses, uninstrumentedRows, unmatchedRow] = await Promise.all([
    hasPipelineEvents ? queryRows<DataLoss>(store, buildDataLossQuery(context)) : [],
    hasPipelineEvents ? queryRows<{ service: string }>(store, buildUninstrumentedServicesQuery(context)) : [],
    hasResults ? querySingleRow<{ unmatched: number }>(store, buildUnmatchedResultsQuery(context)) : undefined,
  ]);
  return {
    losses,
    uninstrumentedServices: uninstrumentedRows.map((row) => row.service),
    unmatchedResults: unmatchedRow?.unmatched ?? 0,
  };
}
