// Panels that several dashboards can include.

import { buildSelectClause } from '../../../analysis/query/context';
import { buildCostliestConversationsQuery } from '../../../analysis/query/conversations';
import { buildDataLossWarning, DATA_QUALITY_WARNINGS } from '../../../analysis/query/data-quality';
import { METRIC } from '../../../analysis/query/metrics';
import type { PanelSpec } from '../../grafana/panels';
import { PANEL_CONTEXT } from '../../grafana/variables';
import { COLOR, CONVERSATION_LINK, MILLISECONDS, ROLE_FIELDS, SIGNED_USD, USD, WRAPPED_TEXT } from './field-styles';
import {
  buildNumberColumns,
  buildPanelFromClause,
  buildStringColumns,
  buildUnpricedTimeSeriesQuery,
  type StatDefinition,
} from './sql-builders';

const formatRangeBoundary = (time: string): string => `formatDateTime(${time}, '%F %R')`;

/** A sentence with the time range that the panels cover, which is the selected range rounded outwards. */
const RANGE_TEXT = `concat('From ', ${formatRangeBoundary(PANEL_CONTEXT.from)}, ' to ', ${formatRangeBoundary(PANEL_CONTEXT.to)}, ' UTC. ')`;

/** The text panel of a dashboard that shows no totals. */
export const RANGE_NOTE: PanelSpec = {
  kind: 'note',
  title: 'Time range',
  description: 'The selected range, rounded outwards to five minutes.',
  width: 24,
  sql: `SELECT trimRight(${RANGE_TEXT}) AS "Note"`,
};

/** Builds the text panel that gives the dashboard's time range, and the data quality warnings for its calls. */
export function buildDataQualityNote(): PanelSpec {
  return buildWarningsNote(buildPanelFromClause('usage'), RANGE_TEXT);
}

/**
 * Builds the text panel that lists the data quality warnings for the calls in `fromClause`.
 *
 * @param prefixText The SQL expression for a text that precedes the warnings.
 */
export function buildWarningsNote(fromClause: string, prefixText = "''"): PanelSpec {
  const warningsText = `arrayStringConcat(arrayConcat(${DATA_QUALITY_WARNINGS}, ${buildDataLossWarning(PANEL_CONTEXT)}), ' ')`;
  const noWarningsText = `multiIf(${METRIC.calls} = 0, 'No calls match the time range and filters.',
    ${METRIC.failedCalls} = ${METRIC.calls}, 'Every call failed.',
    ${METRIC.failedCalls} > 0, 'Every call that did not fail is complete and has a confirmed price.',
    'Every call is complete and has a confirmed price.')`;
  return {
    kind: 'note',
    title: 'About these totals',
    description:
      'Reasons why the totals on this page may differ from an invoice. The Data quality dashboard has the details.',
    width: 24,
    sql: `SELECT concat(${prefixText}, ifNull(nullIf(${warningsText}, ''), ${noWarningsText})) AS "Note" ${fromClause}`,
    fields: { Note: WRAPPED_TEXT },
  };
}

const MAX_COSTLIEST_CONVERSATIONS = 10;

export const COSTLIEST_CONVERSATIONS_PANEL: PanelSpec = {
  kind: 'table',
  title: 'Costliest conversations',
  description: 'Open a conversation to see its turns and consultations.',
  width: 24,
  height: 11,
  sql: `${buildSelectClause({
    ...buildStringColumns({ Conversation: 'c.conversation', Service: 'c.service' }),
    ...buildNumberColumns({
      Calls: 'c.calls',
      Consultations: 'c.consultations',
      'Advisor cost': { value: 'c.advisorCost', isLowerBound: 'c.advisorCostIsLowerBound' },
      Spend: { value: 'c.cost', isLowerBound: 'c.costIsLowerBound' },
      'Savings (estimate)': 'c.savings',
    }),
  })} FROM (${buildCostliestConversationsQuery(PANEL_CONTEXT, MAX_COSTLIEST_CONVERSATIONS)}) AS c
    ORDER BY "Spend" DESC, "Conversation"`,
  fields: { Conversation: CONVERSATION_LINK, 'Advisor cost': USD, Spend: USD, 'Savings (estimate)': SIGNED_USD },
};

/** A pause is the time for which a response stream stalls while the advisor answers. */
export const PAUSE_STAT: StatDefinition = {
  title: 'Pause',
  description: 'How long the stream waits for advice. Covers answered consultations that were timed live.',
  width: 5,
  metrics: { p50: METRIC.pauseP50, p95: METRIC.pauseP95, measured: METRIC.pausesMeasured },
  fields: { p50: MILLISECONDS, p95: MILLISECONDS },
};

export const PAUSE_TREND_PANEL: PanelSpec = {
  kind: 'lines',
  title: 'Pause over time',
  description: 'Answered consultations that were timed live.',
  width: 8,
  unit: 'ms',
  sql: buildUnpricedTimeSeriesQuery({ p50: METRIC.pauseP50, p95: METRIC.pauseP95 }),
  fields: { p50: { color: COLOR.executor }, p95: { color: COLOR.other } },
};

export const RATE_TREND_PANEL: PanelSpec = {
  kind: 'lines',
  title: 'Consultations per 100 calls',
  description: 'Covers calls with the advisor enabled.',
  width: 8,
  sql: buildUnpricedTimeSeriesQuery({ Rate: METRIC.consultationRate }),
  fields: { Rate: { color: COLOR.advisor } },
};

export const HIT_RATE_TREND_PANEL: PanelSpec = {
  kind: 'lines',
  title: 'Cache hit rate over time',
  description: 'Prompt tokens read from the cache, as a share of all prompt tokens.',
  width: 8,
  unit: 'percentunit',
  sql: buildUnpricedTimeSeriesQuery({ Executor: METRIC.executorHitRate, Advisor: METRIC.advisorHitRate }),
  fields: ROLE_FIELDS,
};
