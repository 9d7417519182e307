// The overview dashboard. It compares actual spend with the baseline, which is the estimated cost of the same calls
// on a single model without an advisor, and lists recommended configuration changes.

import { ADVICE_NOTES } from '../../analysis/advice/advise';
import { buildSelectClause } from '../../analysis/query/context';
import { buildRatio, METRIC, nullifyIfLowerBound, SPEND } from '../../analysis/query/metrics';
import { METADATA_KEY, toSqlString } from '../../collector/store/reader';
import { buildVariableCondition } from '../grafana/variables';
import { DASHBOARD_UID } from '../types';
import { COLOR, createServiceLink, PERCENT, ROLE_FIELDS, SIGNED_USD, USD, WRAPPED_TEXT } from './common/field-styles';
import {
  buildDataQualityNote,
  HIT_RATE_TREND_PANEL,
  PAUSE_STAT,
  PAUSE_TREND_PANEL,
  RATE_TREND_PANEL,
} from './common/shared-panels';
import {
  buildNumberColumns,
  buildPanelFromClause,
  buildSharedStatPanels,
  buildStringColumns,
  buildTimeSeriesQuery,
} from './common/sql-builders';
import type { DashboardDefinition } from './types';

/** Classifies a service by whether the advisor saves money for it. The first matching condition applies. */
const SERVICE_VERDICT = `multiIf(${METRIC.advisorEnabledCalls} = 0, if(${METRIC.unknownAdvisorStateCalls} > 0, 'Unknown', 'No advisor'),
  ${METRIC.comparedCalls} = 0, 'Unknown',
  ${METRIC.answeredConsultations} = 0, 'Never answered',
  ${METRIC.savings} < 0, 'Costs more',
  ${METRIC.failedConsultations} > ${METRIC.answeredConsultations}, 'Mostly fails',
  'Saves money')`;

/** One row per service, the lowest relative savings first. */
const BREAK_EVEN_QUERY = `${buildSelectClause({
  ...buildStringColumns({
    Service: 'u.service',
    Verdict: SERVICE_VERDICT,
  }),
  ...buildNumberColumns({
    Spend: SPEND.total,
    'Advisor share': nullifyIfLowerBound(buildRatio(METRIC.advisorCost, METRIC.cost), SPEND.total, SPEND.advisor),
    'Savings (estimate)': METRIC.savings,
    'Of baseline': METRIC.savingsShare,
    Rate: METRIC.consultationRate,
    'Break-even rate': METRIC.breakEvenRate,
    Answered: METRIC.answeredConsultations,
  }),
})} ${buildPanelFromClause('usage')} GROUP BY u.service ORDER BY "Of baseline", "Service"`;

/** Reads a string property of `item`, which is one recommendation as JSON. */
const extractAdviceField = (fieldName: string): string => `JSONExtractString(item, '${fieldName}')`;

/**
 * Filters recommendations by a dashboard variable. A recommendation for a whole service has no executor or advisor,
 * so it is excluded as soon as a model is selected.
 */
function buildAdviceFilter(variableName: 'service' | 'executor' | 'advisor'): string {
  return buildVariableCondition(variableName, extractAdviceField(variableName));
}

/** Reads the recommendations that the collector has computed and stored as a JSON array in a metadata entry. */
const ADVICE_QUERY = `${buildSelectClause({
  ...buildStringColumns({
    Service: extractAdviceField('service'),
    Change: extractAdviceField('title'),
  }),
  'Monthly savings': "JSONExtract(item, 'monthlySaving', 'Nullable(Float64)')",
  ...buildStringColumns({
    Answers: extractAdviceField('answers'),
    Evidence: extractAdviceField('evidence'),
    Assumption: extractAdviceField('assumption'),
    Setting: extractAdviceField('setting'),
  }),
})} FROM (SELECT arrayJoin(JSONExtractArrayRaw(body)) AS item FROM published WHERE name = ${toSqlString(METADATA_KEY.advice)})
  WHERE ${buildAdviceFilter('service')} AND ${buildAdviceFilter('executor')} AND ${buildAdviceFilter('advisor')}
  ORDER BY "Monthly savings" DESC, "Service"`;

const HEADLINE_PANELS = buildSharedStatPanels([
  {
    title: 'Savings vs. baseline',
    description:
      'The estimated cost of the same work on the baseline model alone, minus the actual cost. A negative value means that the work cost more than the baseline.',
    width: 5,
    metrics: {
      estimate: METRIC.savings,
      'of baseline': METRIC.savingsShare,
      answered: METRIC.answeredConsultations,
    },
    fields: { estimate: SIGNED_USD, 'of baseline': PERCENT },
  },
  {
    title: 'Spend',
    description:
      'The cost of all priced iterations, plus tool fees, at list prices unless the config file overrides them.',
    width: 5,
    unit: 'currencyUSD',
    metrics: { total: SPEND.total, executor: SPEND.executor, advisor: SPEND.advisor },
  },
  {
    title: 'Consultations',
    description: 'Per 100 calls with the advisor enabled. Failed consultations are included.',
    width: 5,
    metrics: {
      'per 100 calls': METRIC.consultationRate,
      total: METRIC.consultations,
      failed: METRIC.failedConsultations,
    },
  },
  PAUSE_STAT,
  {
    title: 'Cache hit rate',
    description: 'Prompt tokens read from the cache, as a share of all prompt tokens.',
    width: 4,
    unit: 'percentunit',
    metrics: { advisor: METRIC.advisorHitRate, executor: METRIC.executorHitRate },
  },
]);

export const OVERVIEW_DASHBOARD: DashboardDefinition = {
  uid: DASHBOARD_UID.overview,
  title: 'Overview',
  description: 'Does the advisor save money?',
  panels: [
    ...HEADLINE_PANELS,
    buildDataQualityNote(),
    {
      kind: 'bars',
      title: 'Spend by role vs. baseline',
      description:
        'The line is the estimated cost of the same traffic on the baseline model. Calls that have no baseline cost count at their actual cost.',
      width: 14,
      unit: 'currencyUSD',
      sql: buildTimeSeriesQuery({
        Executor: METRIC.executorCost,
        Advisor: METRIC.advisorCost,
        'Tool fees and other': `nullIf(${METRIC.toolCost} + ${METRIC.unknownRoleCost}, 0)`,
        Baseline: `${METRIC.cost} + ifNull(${METRIC.savings}, 0)`,
      }),
      fields: {
        ...ROLE_FIELDS,
        'Tool fees and other': { color: COLOR.other },
        Baseline: { color: COLOR.baseline, isLine: true },
      },
    },
    {
      kind: 'bars',
      title: 'Savings over time',
      description: 'An estimate. A negative value means that the calls cost more than the baseline.',
      width: 10,
      sql: buildTimeSeriesQuery({ Savings: METRIC.savings }),
      unit: 'currencyUSD',
      fields: { Savings: SIGNED_USD },
    },
    {
      kind: 'table',
      title: 'Break-even by service',
      description:
        'Sorted by savings as a share of the baseline, lowest first. Rates are consultations per 100 calls. At the break-even rate, savings would be zero.',
      width: 24,
      height: 7,
      sql: BREAK_EVEN_QUERY,
      fields: {
        Service: createServiceLink(DASHBOARD_UID.cost),
        Spend: USD,
        'Advisor share': PERCENT,
        'Savings (estimate)': SIGNED_USD,
        'Of baseline': { ...PERCENT, isSigned: true },
      },
    },
    RATE_TREND_PANEL,
    PAUSE_TREND_PANEL,
    HIT_RATE_TREND_PANEL,
    {
      kind: 'table',
      title: 'Recommended changes',
      description: `Based on the latest 30 days, regardless of the time range. ${ADVICE_NOTES.join(' ')}`,
      width: 24,
      height: 12,
      sql: ADVICE_QUERY,
      fields: {
        Service: { ...createServiceLink(DASHBOARD_UID.consultations), width: 160 },
        'Monthly savings': { ...USD, width: 130 },
        Change: WRAPPED_TEXT,
        Evidence: WRAPPED_TEXT,
        Assumption: WRAPPED_TEXT,
        Setting: WRAPPED_TEXT,
      },
    },
  ],
};
