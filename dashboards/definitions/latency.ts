// The latency dashboard. A pause is the time for which a response stream stalls while the advisor answers.

import { IS_CONSULTATION } from '../../analysis/query/context';
import {
  buildPauseQuantile,
  buildRatio,
  countPausesWhere,
  IS_ADVISOR,
  IS_ADVISOR_ENABLED,
  IS_TIMED_LIVE,
  METRIC,
} from '../../analysis/query/metrics';
import { DASHBOARD_UID } from '../types';
import { COLOR, createServiceLink, MILLISECONDS, PERCENT } from './common/field-styles';
import { PAUSE_STAT, PAUSE_TREND_PANEL, RANGE_NOTE } from './common/shared-panels';
import {
  buildGroupedQuery,
  buildHistogramQuery,
  buildStatQuery,
  buildUnpricedFromClause,
  buildUnpricedStatQuery,
  PROMPT_SIZE_BUCKETS,
  type HistogramBucket,
} from './common/sql-builders';
import type { DashboardDefinition } from './types';

/** The sum of the pauses that were timed on a live stream, as opposed to those derived from transcript timestamps. */
const TOTAL_PAUSE_MS = "sumIf(arraySum(u.pauses), u.pause_source = 'live')";
/** The total duration of the calls that were observed live. */
const TOTAL_CALL_DURATION_MS = "sumIf(u.duration_ms, u.source IN ('sdk', 'proxy'))";
const PAUSE_SHARE_OF_WALL_TIME = `if(${METRIC.pausesMeasured} = 0, NULL, ${buildRatio(TOTAL_PAUSE_MS, TOTAL_CALL_DURATION_MS)})`;
/** The fraction of answered consultations whose pause was timed live. */
const MEASURED_PAUSE_SHARE = buildRatio(METRIC.pausesMeasured, METRIC.answeredConsultations);
const FROM_TIMED_CONSULTATIONS = buildUnpricedFromClause('steps', IS_CONSULTATION, IS_TIMED_LIVE);
/** Matches a consultation with a pause from any source, whatever its outcome. */
const HAS_PAUSE = "u.pause_source != ''";

const buildFirstChunkQuantile = (level: number): string => `quantileExactInclusiveOrNull(${level})(u.first_chunk_ms)`;

const PAUSE_SECONDS_BUCKETS: HistogramBucket[] = [
  { min: 0, label: '<5 s' },
  { min: 5, label: '5–15 s' },
  { min: 15, label: '15–30 s' },
  { min: 30, label: '30–45 s' },
  { min: 45, label: '45–60 s' },
  { min: 60, label: '1–2 min' },
  { min: 120, label: '2 min+' },
];

export const LATENCY_DASHBOARD: DashboardDefinition = {
  uid: DASHBOARD_UID.latency,
  title: 'Latency',
  description: 'How long do agents wait for advice?',
  panels: [
    { ...PAUSE_STAT, kind: 'stat', width: 6, ...buildUnpricedStatQuery(PAUSE_STAT.metrics) },
    {
      kind: 'stat',
      title: 'Share of wall time',
      description:
        'Measured pauses as a share of the time spent in calls. The share is an underestimate if some pauses were not measured.',
      width: 6,
      ...buildUnpricedStatQuery({ paused: PAUSE_SHARE_OF_WALL_TIME, total: `nullIf(${TOTAL_PAUSE_MS}, 0)` }),
      fields: { paused: PERCENT, total: MILLISECONDS },
    },
    {
      kind: 'stat',
      title: 'Share measured',
      description: 'The share of answered consultations that were timed live, which requires a streamed call.',
      width: 6,
      ...buildUnpricedStatQuery({ 'timed live': MEASURED_PAUSE_SHARE, answered: METRIC.answeredConsultations }),
      fields: { 'timed live': PERCENT },
    },
    {
      kind: 'stat',
      title: 'Time to first chunk',
      description: 'From the start of a streamed call, retries included, to its first output.',
      width: 6,
      ...buildStatQuery(
        { p50: buildFirstChunkQuantile(0.5), p95: buildFirstChunkQuantile(0.95), measured: 'count()' },
        buildUnpricedFromClause('steps', 'u.calls = 1 AND u.first_chunk_ms IS NOT NULL'),
      ),
      fields: { p50: MILLISECONDS, p95: MILLISECONDS },
    },
    RANGE_NOTE,
    { ...PAUSE_TREND_PANEL, width: 24 },
    {
      kind: 'columns',
      title: 'Pause distribution',
      description: 'Answered consultations that were timed live.',
      width: 12,
      sql: buildHistogramQuery(
        'Pause',
        'u.pause_ms / 1000',
        PAUSE_SECONDS_BUCKETS,
        { Consultations: 'count()' },
        FROM_TIMED_CONSULTATIONS,
      ),
      fields: { Consultations: { color: COLOR.advisor } },
    },
    {
      kind: 'columns',
      title: 'Pause by prompt size',
      description: 'Pauses, grouped by the number of tokens that the advisor read.',
      width: 12,
      unit: 'ms',
      sql: buildHistogramQuery(
        'Tokens',
        'u.prompt_tokens',
        PROMPT_SIZE_BUCKETS,
        { p50: METRIC.pauseP50, p95: METRIC.pauseP95 },
        FROM_TIMED_CONSULTATIONS,
      ),
      fields: PAUSE_TREND_PANEL.fields,
    },
    {
      kind: 'table',
      title: 'By service',
      description: 'Sorted by p95 pause, longest first.',
      width: 14,
      height: 7,
      sql: buildGroupedQuery(
        { Service: 'u.service' },
        {
          p50: METRIC.pauseP50,
          p95: METRIC.pauseP95,
          Measured: METRIC.pausesMeasured,
          'Share measured': MEASURED_PAUSE_SHARE,
          'Of wall time': PAUSE_SHARE_OF_WALL_TIME,
        },
        '"p95" DESC',
        buildUnpricedFromClause('usage', IS_ADVISOR_ENABLED),
      ),
      fields: {
        Service: createServiceLink(DASHBOARD_UID.cost),
        p50: MILLISECONDS,
        p95: MILLISECONDS,
        'Share measured': PERCENT,
        'Of wall time': PERCENT,
      },
    },
    {
      kind: 'table',
      title: 'All measured pauses',
      description:
        'Includes failed and interrupted consultations, and pauses derived from transcript timestamps. The other panels exclude them.',
      width: 10,
      height: 7,
      sql: buildGroupedQuery(
        { Outcome: 'u.outcome', 'Timing source': 'u.pause_source' },
        {
          Measured: countPausesWhere(HAS_PAUSE),
          p50: buildPauseQuantile(0.5, HAS_PAUSE),
          p95: buildPauseQuantile(0.95, HAS_PAUSE),
        },
        '"Measured" DESC',
        buildUnpricedFromClause('usage', IS_ADVISOR, HAS_PAUSE),
      ),
      fields: { p50: MILLISECONDS, p95: MILLISECONDS },
    },
  ],
};
