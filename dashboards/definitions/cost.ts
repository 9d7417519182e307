// The cost dashboard: spend by token kind, service, tag and model, and the effect of prompt caching.

import { buildSelectClause } from '../../analysis/query/context';
import { buildLaterConsultationsQuery } from '../../analysis/query/conversations';
import {
  buildCacheHitRate,
  buildCacheSavings,
  buildCostExpression,
  buildRatio,
  HAS_UNKNOWN_COST,
  IS_ADVISOR,
  IS_EXECUTOR,
  METRIC,
  nullifyIfLowerBound,
  SPEND,
  sumUsd,
  TOKEN_COST,
} from '../../analysis/query/metrics';
import { buildDashboardLink, buildVariableExpression, PANEL_CONTEXT, TAG_KEYS_QUERY } from '../grafana/variables';
import { DASHBOARD_UID } from '../types';
import { CELL_VALUE, COLOR, createServiceLink, PERCENT, SIGNED_USD, USD } from './common/field-styles';
import { buildDataQualityNote, COSTLIEST_CONVERSATIONS_PANEL, HIT_RATE_TREND_PANEL } from './common/shared-panels';
import { buildGroupedQuery, buildPanelFromClause, buildStatQuery, buildTimeSeriesQuery } from './common/sql-builders';
import type { DashboardDefinition } from './types';

/** The total cost in USD of the given kinds of token. */
function buildTokenCost(...tokenKinds: string[]): string {
  const rowCost = tokenKinds.map((kind) => `u.${kind}_tokens * u.${kind}_rate`).join(' + ');
  return buildCostExpression(sumUsd(rowCost), HAS_UNKNOWN_COST).value;
}

const COST_BY_TOKEN_KIND = {
  Input: buildTokenCost('input'),
  'Cache write': buildTokenCost('cache_write_5m', 'cache_write_1h'),
  'Cache read': buildTokenCost('cache_read'),
  Output: buildTokenCost('output'),
};

const MAX_TAG_VALUES = 100;
const SELECTED_TAG_KEY = buildVariableExpression('breakdown');

/** One row per value of the selected tag. `costRank` is the row's rank by spend, starting at 1. */
const RANKED_TAG_VALUES_QUERY = `${buildSelectClause({
  value: `u.tags[${SELECTED_TAG_KEY}]`,
  calls: METRIC.calls,
  consultations: METRIC.consultations,
  advisorCost: METRIC.advisorCost,
  advisorCostIsLowerBound: SPEND.advisor.isLowerBound,
  spend: METRIC.cost,
  isLowerBound: SPEND.total.isLowerBound,
  savings: METRIC.savings,
  costRank: 'row_number() OVER (ORDER BY "spend" DESC, "value")',
})} ${buildPanelFromClause('conversation_usage', `${SELECTED_TAG_KEY} != ''`)} GROUP BY "value"`;

/** The MAX_TAG_VALUES costliest tag values, and a last row for all others, so that the rows sum to the total spend. */
const SPEND_BY_TAG_QUERY = buildGroupedQuery(
  {
    Value: `multiIf(t.costRank > ${MAX_TAG_VALUES}, '(all others)', t.value = '', '(none)', t.value)`,
    Filter: `if(t.costRank > ${MAX_TAG_VALUES}, '', concat(${SELECTED_TAG_KEY}, '=', t.value))`,
  },
  {
    Calls: 'sum(t.calls)',
    Consultations: 'sum(t.consultations)',
    'Advisor cost': { value: 'sum(t.advisorCost)', isLowerBound: 'max(t.advisorCostIsLowerBound)' },
    Spend: { value: 'sum(t.spend)', isLowerBound: 'max(t.isLowerBound)' },
    'Savings (estimate)': 'sum(t.savings)',
  },
  `"Filter" = '', "Spend" DESC`,
  `FROM (${RANKED_TAG_VALUES_QUERY}) AS t`,
);

export const COST_DASHBOARD: DashboardDefinition = {
  uid: DASHBOARD_UID.cost,
  title: 'Cost and cache',
  description: 'What makes up the spend?',
  variables: {
    breakdown: {
      label: 'Spend by tag',
      description: 'The tag to break the spend down by',
      optionsQuery: TAG_KEYS_QUERY,
    },
  },
  panels: [
    {
      kind: 'stat',
      title: 'Spend',
      description: 'The cost of all priced iterations, plus tool fees.',
      width: 6,
      unit: 'currencyUSD',
      ...buildStatQuery({
        total: SPEND.total,
        'per call': { ...SPEND.total, value: buildRatio(METRIC.cost, METRIC.calls) },
        'tool fees': METRIC.toolCost,
      }),
    },
    {
      kind: 'stat',
      title: 'Advisor cost',
      description: "The cost of the advisor's tokens, which the API's top-level usage excludes.",
      width: 6,
      unit: 'currencyUSD',
      ...buildStatQuery({
        spent: SPEND.advisor,
        'of spend': nullifyIfLowerBound(buildRatio(METRIC.advisorCost, METRIC.cost), SPEND.total, SPEND.advisor),
        'on prompts': nullifyIfLowerBound(
          buildRatio(sumUsd('u.prompt_cost', IS_ADVISOR), METRIC.advisorCost),
          SPEND.advisor,
        ),
      }),
      fields: { 'of spend': PERCENT, 'on prompts': PERCENT },
    },
    {
      kind: 'stat',
      title: 'Saved by caching',
      description:
        'The cost of the prompts without caching, minus their actual cost. A negative value means that cache writes cost more than cache reads saved.',
      width: 6,
      ...buildStatQuery({ executor: buildCacheSavings(IS_EXECUTOR), advisor: buildCacheSavings(IS_ADVISOR) }),
      fields: { executor: SIGNED_USD, advisor: SIGNED_USD },
    },
    {
      kind: 'stat',
      title: 'Advisor cache hit rate',
      description: "Excludes each conversation's first consultation, which has no cache entry to read.",
      width: 6,
      unit: 'percentunit',
      ...buildStatQuery(
        { 'after the first consultation': 'c.laterHitRate' },
        `FROM (${buildLaterConsultationsQuery(PANEL_CONTEXT)}) AS c`,
      ),
    },
    buildDataQualityNote(),
    {
      kind: 'bars',
      title: 'Spend by token type',
      description: 'Executor and advisor together.',
      width: 12,
      unit: 'currencyUSD',
      sql: buildTimeSeriesQuery(COST_BY_TOKEN_KIND),
      fields: {
        Input: { color: COLOR.advisor },
        'Cache write': { color: COLOR.other },
        'Cache read': { color: COLOR.good },
        Output: { color: COLOR.executor },
      },
    },
    {
      kind: 'bars',
      title: 'Spend by service',
      description: 'Executor, advisor and tool fees together.',
      width: 12,
      unit: 'currencyUSD',
      sql: buildTimeSeriesQuery({ Spend: METRIC.cost }, { service: 'u.service' }),
      seriesBy: 'service',
    },
    {
      kind: 'table',
      title: 'By tag',
      description: `The ${MAX_TAG_VALUES} costliest values of the selected tag. Open a value to filter by it.`,
      width: 24,
      sql: SPEND_BY_TAG_QUERY,
      fields: {
        Filter: { link: buildDashboardLink(DASHBOARD_UID.overview, { tag: CELL_VALUE }) },
        'Advisor cost': USD,
        Spend: USD,
        'Savings (estimate)': SIGNED_USD,
      },
    },
    {
      kind: 'table',
      title: 'By model',
      description: 'A model with no price shows no cost. Tool fees are excluded.',
      width: 24,
      height: 7,
      unit: 'currencyUSD',
      sql: buildGroupedQuery(
        { Model: 'u.price_key', Role: 'u.role' },
        {
          Tokens: 'sum(u.prompt_tokens + u.output_tokens)',
          ...COST_BY_TOKEN_KIND,
          Spend: buildCostExpression(sumUsd(TOKEN_COST), HAS_UNKNOWN_COST),
          'Hit rate': buildCacheHitRate('1'),
        },
        '"Spend" DESC',
        buildPanelFromClause('usage', "u.price_key != ''"),
      ),
      fields: { Tokens: { unit: 'short' }, 'Hit rate': PERCENT },
    },
    {
      kind: 'table',
      title: 'By service',
      description: 'Spend and caching savings for each role. Negative savings are an extra cost.',
      width: 16,
      unit: 'currencyUSD',
      sql: buildGroupedQuery(
        { Service: 'u.service' },
        {
          Executor: SPEND.executor,
          Advisor: SPEND.advisor,
          Spend: SPEND.total,
          'Executor caching': buildCacheSavings(IS_EXECUTOR),
          'Advisor caching': buildCacheSavings(IS_ADVISOR),
        },
        '"Spend" DESC',
      ),
      fields: {
        Service: createServiceLink(DASHBOARD_UID.consultations),
        'Executor caching': SIGNED_USD,
        'Advisor caching': SIGNED_USD,
      },
    },
    HIT_RATE_TREND_PANEL,
    COSTLIEST_CONVERSATIONS_PANEL,
  ],
};
