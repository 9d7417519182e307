// The data quality dashboard: the reasons why recorded totals can differ from an invoice, such as incomplete calls,
// missing prices and data loss.

import {
  buildFromClause,
  buildSelectClause,
  disablePricing,
  withFiveMinuteResolution,
} from '../../analysis/query/context';
import {
  buildDataLossQuery,
  buildUninstrumentedServicesQuery,
  NOT_INSTRUMENTED_FIX,
} from '../../analysis/query/data-quality';
import {
  buildCostExpression,
  buildRatio,
  countCallsWhere,
  HAS_UNKNOWN_COST,
  METRIC,
  SPEND,
  sumUsd,
  TOKEN_COST,
} from '../../analysis/query/metrics';
import { toSqlString, toSqlTime } from '../../collector/store/reader';
import { PANEL_CONTEXT } from '../grafana/variables';
import { DASHBOARD_UID } from '../types';
import { COLOR, createServiceLink, PERCENT, USD, WRAPPED_TEXT } from './common/field-styles';
import { buildDataQualityNote } from './common/shared-panels';
import {
  buildGroupedQuery,
  buildNumberColumns,
  buildPanelFromClause,
  buildStatQuery,
  buildStringColumns,
  buildUnpricedStatQuery,
  buildUnpricedTimeSeriesQuery,
} from './common/sql-builders';
import type { DashboardDefinition } from './types';

const FROM_DATA_LOSS = `FROM (${buildDataLossQuery(PANEL_CONTEXT)}) AS l`;
const buildDataLossCount = (lossKind: string): string => `sumIf(l.count, l.kind = '${lossKind}')`;

/** Covers all history up to the end of the dashboard's time range. */
const UNTIL_RANGE_END_CONTEXT = { ...withFiveMinuteResolution(disablePricing(PANEL_CONTEXT)), from: toSqlTime(0) };

/** Finds the newest time bucket (column `slice`) in the rollup, so that only the steps of that bucket are scanned. */
const FROM_NEWEST_STEPS = buildFromClause(
  'steps',
  UNTIL_RANGE_END_CONTEXT,
  `u.slice IN (SELECT toStartOfFiveMinutes(max(u.time))
    ${buildFromClause('usage', UNTIL_RANGE_END_CONTEXT, 'u.time <= now()')})`,
);

/** Makes `query` return one row of `placeholderValues` (SQL expressions) when its result would be empty. */
function withPlaceholderRow(query: string, placeholderValues: string[]): string {
  return `WITH found AS (${query}) SELECT * FROM found
    UNION ALL SELECT ${placeholderValues.join(', ')} WHERE (SELECT count() FROM found) = 0`;
}

const DATA_LOSS_QUERY = `${buildSelectClause({
  ...buildStringColumns({ Kind: 'l.kind', Service: 'l.service', Reason: 'l.reason' }),
  ...buildNumberColumns({ Count: 'l.count' }),
})} ${FROM_DATA_LOSS}`;

const UNINSTRUMENTED_SERVICES_QUERY = `${buildSelectClause(
  buildStringColumns({ Service: 's.service', Fix: toSqlString(NOT_INSTRUMENTED_FIX) }),
)} FROM (${buildUninstrumentedServicesQuery(PANEL_CONTEXT)}) AS s`;

export const DATA_QUALITY_DASHBOARD: DashboardDefinition = {
  uid: DASHBOARD_UID.dataQuality,
  title: 'Data quality',
  description: 'Can the totals be checked against the invoice?',
  panels: [
    {
      kind: 'stat',
      title: 'Freshness',
      description: 'The age of the newest call that began before the end of the time range.',
      width: 6,
      unit: 'ms',
      ...buildStatQuery(
        { 'since the newest call': "dateDiff('millisecond', maxOrNull(u.time), now64(3))" },
        FROM_NEWEST_STEPS,
      ),
    },
    {
      kind: 'stat',
      title: 'Complete calls',
      description:
        'An incomplete call ended without final usage, and may have cost more than is shown. A failed call has no tokens.',
      width: 6,
      ...buildUnpricedStatQuery({
        complete: buildRatio(countCallsWhere("u.status = 'complete'"), METRIC.calls),
        incomplete: METRIC.incompleteCalls,
        failed: METRIC.failedCalls,
      }),
      fields: { complete: PERCENT },
    },
    {
      kind: 'stat',
      title: 'Unpriced',
      description:
        'Calls that used a model with no price. The savings exclude both their actual cost and their baseline cost.',
      width: 6,
      ...buildStatQuery({ calls: METRIC.unpricedCalls, models: `length(${METRIC.unpricedModels})` }),
    },
    {
      kind: 'stat',
      title: 'Data loss',
      description:
        'Calls that agents dropped, spans that the collector rejected, and Kafka messages that it could not read.',
      width: 6,
      ...buildStatQuery(
        {
          'dropped calls': buildDataLossCount('dropped'),
          'rejected spans': buildDataLossCount('rejected'),
          'dead letters': buildDataLossCount('dead_letter'),
        },
        FROM_DATA_LOSS,
      ),
    },
    buildDataQualityNote(),
    {
      kind: 'bars',
      title: 'Calls over time',
      description: 'A gap means either that the agents were idle or that their calls did not reach the store.',
      width: 12,
      sql: buildUnpricedTimeSeriesQuery({
        Complete: countCallsWhere("u.status = 'complete'"),
        Incomplete: METRIC.incompleteCalls,
        Failed: METRIC.failedCalls,
      }),
      fields: {
        Complete: { color: COLOR.executor },
        Incomplete: { color: COLOR.advisor },
        Failed: { color: COLOR.bad },
      },
    },
    {
      kind: 'table',
      title: 'Prices',
      description: 'Add or correct a price in the config file. The price then applies to all stored calls.',
      width: 12,
      sql: buildGroupedQuery(
        {
          Model: 'u.price_key',
          Price: "multiIf(u.unpriced, 'missing', u.price_confirmed, 'confirmed', 'unconfirmed')",
        },
        {
          Tokens: 'sum(u.prompt_tokens + u.output_tokens)',
          Spend: buildCostExpression(sumUsd(TOKEN_COST), HAS_UNKNOWN_COST),
        },
        `"Price" = 'confirmed', "Spend" DESC`,
        buildPanelFromClause('usage', "u.price_key != ''"),
      ),
      fields: { Tokens: { unit: 'short' }, Spend: USD },
    },
    {
      kind: 'table',
      title: 'By service and source',
      description:
        "Cloud platforms are shown at Anthropic's list prices. On a subscription, costs from transcripts are the equivalent API costs.",
      width: 24,
      height: 7,
      sql: buildGroupedQuery(
        { Service: 'u.service', Source: 'u.source', Platform: 'u.platform' },
        {
          Calls: METRIC.calls,
          Incomplete: METRIC.incompleteCalls,
          Failed: METRIC.failedCalls,
          Unpriced: METRIC.unpricedCalls,
          Spend: SPEND.total,
        },
        '"Spend" DESC',
      ),
      fields: { Service: createServiceLink(DASHBOARD_UID.cost), Spend: USD },
    },
    {
      kind: 'table',
      title: 'Dropped and rejected',
      description: 'Data that is known not to have reached the store.',
      width: 12,
      height: 6,
      sql: withPlaceholderRow(DATA_LOSS_QUERY, ["'None'", "''", "''", 'toFloat64(0)']),
      fields: { Reason: WRAPPED_TEXT },
    },
    {
      kind: 'table',
      title: 'Not yet instrumented',
      description:
        "These services send only other instrumentations' spans, which have no advisor data and are never counted.",
      width: 12,
      height: 6,
      sql: withPlaceholderRow(UNINSTRUMENTED_SERVICES_QUERY, ["'None'", "''"]),
      fields: { Fix: WRAPPED_TEXT },
    },
  ],
};
