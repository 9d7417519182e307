// The consultations dashboard: frequency, outcome and size. A consultation is one use of the advisor tool by the
// executor, which is the model that the request names.

import { IS_CONSULTATION } from '../../analysis/query/context';
import {
  buildConsultationCountsQuery,
  buildConsultationQuantilesQuery,
  buildConsultingConversationsQuery,
  HAS_CONVERSATION,
} from '../../analysis/query/conversations';
import {
  buildRatio,
  countConsultationsWhere,
  IS_ADVISOR,
  IS_ADVISOR_ENABLED,
  METRIC,
  nullifyIfLowerBound,
  SPEND,
  sumUsd,
} from '../../analysis/query/metrics';
import type { FieldSpec } from '../grafana/panels';
import { PANEL_CONTEXT } from '../grafana/variables';
import { DASHBOARD_UID } from '../types';
import { COLOR, CONVERSATION_LINK, createServiceLink, PERCENT, USD } from './common/field-styles';
import { buildDataQualityNote, RATE_TREND_PANEL } from './common/shared-panels';
import {
  buildGroupedQuery,
  buildHistogramQuery,
  buildPanelFromClause,
  buildStatQuery,
  buildUnpricedFromClause,
  buildUnpricedStatQuery,
  buildUnpricedTimeSeriesQuery,
  PROMPT_SIZE_BUCKETS,
  type HistogramBucket,
} from './common/sql-builders';
import type { DashboardDefinition } from './types';

/** The mean of `tokenColumn` over the answered consultations whose token usage was reported. */
function buildMeanTokenCount(tokenColumn: string): string {
  return buildRatio(`sumIf(${tokenColumn}, u.answered)`, countConsultationsWhere("u.answered AND u.price_key != ''"));
}

const FROM_BILLED_CONSULTATIONS = buildUnpricedFromClause('steps', IS_CONSULTATION, 'u.prompt_tokens > 0');

/** An incomplete call with the advisor enabled may have a consultation whose cost was never reported. */
const MAY_HAVE_ADVISOR_COST = `${IS_ADVISOR} OR u.status = 'incomplete' AND u.advisor != ''`;

const ADVISOR_FIELD: FieldSpec = { color: COLOR.advisor };
const MAX_CONVERSATION_ROWS = 10;

const CONSULTATION_COUNT_BUCKETS: HistogramBucket[] = [
  { min: 0, label: '0' },
  { min: 1, label: '1' },
  { min: 2, label: '2' },
  { min: 3, label: '3' },
  { min: 4, label: '4–5' },
  { min: 6, label: '6–10' },
  { min: 11, label: '11–20' },
  { min: 21, label: '21+' },
];

const FIRST_TURN_BUCKETS: HistogramBucket[] = [
  { min: 0, label: '1' },
  { min: 2, label: '2' },
  { min: 3, label: '3' },
  { min: 4, label: '4–5' },
  { min: 6, label: '6–10' },
  { min: 11, label: '11–20' },
  { min: 21, label: '21+' },
];

const ADVICE_SIZE_BUCKETS: HistogramBucket[] = [
  { min: 0, label: '≤512' },
  { min: 513, label: '≤1,024' },
  { min: 1025, label: '≤2,048' },
  { min: 2049, label: '≤4,096' },
  { min: 4097, label: '≤8,192' },
  { min: 8193, label: 'more' },
];

export const CONSULTATIONS_DASHBOARD: DashboardDefinition = {
  uid: DASHBOARD_UID.consultations,
  title: 'Consultations',
  description: 'Which services consult the advisor, how often, and with what outcome?',
  panels: [
    {
      kind: 'stat',
      title: 'Rate',
      description: 'Consultations per 100 calls with the advisor enabled.',
      width: 6,
      ...buildUnpricedStatQuery({
        'per 100 calls': METRIC.consultationRate,
        consultations: METRIC.consultations,
        calls: METRIC.advisorEnabledCalls,
      }),
    },
    {
      kind: 'stat',
      title: 'Per conversation',
      description: 'Covers conversations with the advisor enabled. Two or three consultations per task is typical.',
      width: 6,
      ...buildStatQuery(
        { median: 'c.median', p95: 'c.p95', max: 'c.max' },
        `FROM (${buildConsultationQuantilesQuery(PANEL_CONTEXT)}) AS c`,
      ),
    },
    {
      kind: 'stat',
      title: 'Answered',
      description: 'A consultation with truncated advice counts as answered.',
      width: 6,
      ...buildUnpricedStatQuery({
        'of consultations': buildRatio(METRIC.answeredConsultations, METRIC.consultations),
        failed: METRIC.failedConsultations,
        truncated: countConsultationsWhere("u.outcome = 'truncated'"),
      }),
      fields: { 'of consultations': PERCENT },
    },
    {
      kind: 'stat',
      title: 'Average consultation',
      description: 'Covers answered consultations. Advice tokens include thinking tokens.',
      width: 6,
      unit: 'short',
      ...buildStatQuery({
        each: nullifyIfLowerBound(
          buildRatio(sumUsd('u.cost', 'u.answered'), METRIC.answeredConsultations),
          SPEND.advisor,
        ),
        'prompt tokens': buildMeanTokenCount('u.prompt_tokens'),
        'advice tokens': buildMeanTokenCount('u.output_tokens'),
      }),
      fields: { each: USD },
    },
    buildDataQualityNote(),
    {
      ...RATE_TREND_PANEL,
      title: 'Consultations per 100 calls, by service',
      width: 12,
      sql: buildUnpricedTimeSeriesQuery(
        { Rate: METRIC.consultationRate },
        { service: 'u.service' },
        IS_ADVISOR_ENABLED,
      ),
      seriesBy: 'service',
      fields: {},
    },
    {
      kind: 'bars',
      title: 'Outcomes over time',
      description: 'Consultations by outcome. The table "Outcomes by model pair" has the error codes.',
      width: 12,
      sql: buildUnpricedTimeSeriesQuery({
        Answered: METRIC.answeredConsultations,
        Failed: METRIC.failedConsultations,
        'Refused or interrupted': countConsultationsWhere('NOT u.answered AND NOT u.failed'),
      }),
      fields: {
        Answered: { color: COLOR.good },
        Failed: { color: COLOR.bad },
        'Refused or interrupted': { color: COLOR.other },
      },
    },
    {
      kind: 'columns',
      title: 'Consultations per conversation',
      description: 'Conversations, grouped by their number of consultations.',
      width: 12,
      sql: buildHistogramQuery(
        'Consultations made',
        'c.consultations',
        CONSULTATION_COUNT_BUCKETS,
        { Conversations: 'count()' },
        `FROM (${buildConsultationCountsQuery(PANEL_CONTEXT)}) AS c`,
      ),
      fields: { Conversations: ADVISOR_FIELD },
    },
    {
      kind: 'columns',
      title: 'Turn of the first consultation',
      description: 'A turn is one call of the conversation.',
      width: 12,
      sql: buildHistogramQuery(
        'Turn',
        'assumeNotNull(c.firstTurn)',
        FIRST_TURN_BUCKETS,
        { Conversations: 'count()' },
        `FROM (${buildConsultingConversationsQuery(PANEL_CONTEXT)}) AS c WHERE c.firstTurn IS NOT NULL`,
      ),
      fields: { Conversations: ADVISOR_FIELD },
    },
    {
      kind: 'columns',
      title: 'Prompt size',
      description: 'Tokens that the advisor read, cached or not.',
      width: 12,
      sql: buildHistogramQuery(
        'Tokens',
        'u.prompt_tokens',
        PROMPT_SIZE_BUCKETS,
        { Consultations: 'count()' },
        FROM_BILLED_CONSULTATIONS,
      ),
      fields: { Consultations: ADVISOR_FIELD },
    },
    {
      kind: 'columns',
      title: 'Advice size',
      description: 'Tokens that the advisor wrote, thinking included.',
      width: 12,
      sql: buildHistogramQuery(
        'Tokens',
        'u.output_tokens',
        ADVICE_SIZE_BUCKETS,
        { Consultations: 'count()' },
        FROM_BILLED_CONSULTATIONS,
      ),
      fields: { Consultations: ADVISOR_FIELD },
    },
    {
      kind: 'table',
      title: 'Outcomes by model pair',
      description: "The outcome of a failed consultation is the API's error code.",
      width: 12,
      sql: buildGroupedQuery(
        { Executor: 'u.executor', Advisor: 'u.advisor', Outcome: 'u.outcome' },
        { Count: METRIC.consultations },
        '"Count" DESC',
        buildUnpricedFromClause('usage', 'u.consultations > 0'),
      ),
    },
    {
      kind: 'table',
      title: 'Main agents and subagents',
      description: 'A rate of zero means that the advisor is enabled but never consulted.',
      width: 12,
      sql: buildGroupedQuery(
        { Service: 'u.service', Agent: 'u.agent' },
        {
          Calls: METRIC.calls,
          Consultations: METRIC.consultations,
          Rate: METRIC.consultationRate,
          'Advisor cost': SPEND.advisor,
        },
        '"Advisor cost" DESC',
        buildPanelFromClause('usage', IS_ADVISOR_ENABLED),
      ),
      fields: { Service: createServiceLink(DASHBOARD_UID.latency), 'Advisor cost': USD },
    },
    {
      kind: 'table',
      title: 'Conversations with the highest advisor cost',
      description: 'Open a conversation to see its turns and consultations.',
      width: 24,
      height: 11,
      sql: `${buildGroupedQuery(
        { Conversation: 'u.conversation', Service: 'u.service' },
        { Consultations: METRIC.consultations, Failed: METRIC.failedConsultations, 'Advisor cost': SPEND.advisor },
        '"Advisor cost" DESC',
        buildPanelFromClause('conversation_usage', MAY_HAVE_ADVISOR_COST, HAS_CONVERSATION),
      )} LIMIT ${MAX_CONVERSATION_ROWS}`,
      fields: { Conversation: CONVERSATION_LINK, 'Advisor cost': USD },
    },
  ],
};
