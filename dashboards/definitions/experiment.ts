// The experiment dashboard. It groups conversations into arms (the variants under comparison) by a selected
// dimension, and compares the success rate and the cost of the arms.

import { buildSelectClause } from '../../analysis/query/context';
import { buildDimensionExpression } from '../../analysis/query/dimensions';
import { buildCostExpression } from '../../analysis/query/metrics';
import {
  buildConversationArmsQuery,
  buildUnmatchedResultsQuery,
  buildWilsonBound,
  restrictToMainAgent,
  RESULT_COLUMNS,
} from '../../analysis/query/results';
import type { ColumnExpressions } from '../../collector/store/reader';
import { buildVariableExpression, PANEL_CONTEXT, TAG_KEYS_QUERY } from '../grafana/variables';
import { DASHBOARD_UID } from '../types';
import { COLOR, PERCENT, USD, WRAPPED_TEXT } from './common/field-styles';
import { RANGE_NOTE } from './common/shared-panels';
import { buildGroupedQuery, buildNumberColumns, buildStringColumns } from './common/sql-builders';
import type { DashboardDefinition } from './types';

const MAX_ARMS = 50;
const MAX_ARMS_IN_BAR_CHART = 8;

/** The value of the `arms` variable: `pair` (executor and advisor), `version`, `service` or `tag:KEY`. */
const ARM_DIMENSION = buildVariableExpression('arms');

/** The arm of the row `u`. `substring(..., 5)` removes the prefix `tag:`. */
const ARM_EXPRESSION = `multiIf(${ARM_DIMENSION} = 'pair', ${restrictToMainAgent(buildDimensionExpression('pair'))},
  ${ARM_DIMENSION} = 'version', ${buildDimensionExpression('version')},
  ${ARM_DIMENSION} = 'service', ${buildDimensionExpression('service')},
  u.tags[substring(${ARM_DIMENSION}, 5)])`;

/** The options of the `arms` variable. `tag:arm` sorts first, which makes it the default if that tag exists. */
const ARM_DIMENSIONS_QUERY = `SELECT arrayJoin(arraySort(option -> (option != 'tag:arm', startsWith(option, 'tag:')),
  arrayConcat(['pair', 'version', 'service'], groupArray(concat('tag:', k.key))))) AS choice FROM (${TAG_KEYS_QUERY}) AS k`;

const FROM_CONVERSATIONS = `FROM (${buildConversationArmsQuery(PANEL_CONTEXT, ARM_EXPRESSION)}) AS c`;
/** Excludes conversations whose calls belong to more than one arm. */
const FROM_SINGLE_ARM_CONVERSATIONS = `${FROM_CONVERSATIONS} WHERE length(c.arms) = 1`;
const TOTAL_COST = buildCostExpression('sum(c.cost)', 'c.isLowerBound');
const COST_PER_CONVERSATION = { ...TOTAL_COST, value: `${TOTAL_COST.value} / count()` };

/** The bounds of the success rate's 95% confidence interval. */
const SUCCESS_RATE_LOWER_BOUND = buildWilsonBound('-');
const SUCCESS_RATE_UPPER_BOUND = buildWilsonBound('+');
/** An `intervals` panel needs one row for each of these values per arm. */
const INTERVAL_POINTS = [SUCCESS_RATE_LOWER_BOUND, RESULT_COLUMNS.successRate, SUCCESS_RATE_UPPER_BOUND];

const ARM_KEY = { Arm: 'c.arms[1]' };

/** Selects `metrics` for each arm in which at least one conversation has a success or failure result. */
function buildArmsWithResultsQuery(metrics: ColumnExpressions): string {
  const selectClause = buildSelectClause({ ...buildStringColumns(ARM_KEY), ...buildNumberColumns(metrics) });
  return `${selectClause} ${FROM_SINGLE_ARM_CONVERSATIONS} GROUP BY "Arm" HAVING count(c.success) > 0`;
}

const NO_RESULTS_MESSAGE =
  'No conversation in these arms has a result. Record results with recordResult, or import them.';

export const EXPERIMENT_DASHBOARD: DashboardDefinition = {
  uid: DASHBOARD_UID.experiment,
  title: 'Experiment',
  description: 'Which arm has the best success rate and cost?',
  variables: {
    arms: { label: 'Arms', description: 'The dimension that defines the arms', optionsQuery: ARM_DIMENSIONS_QUERY },
  },
  panels: [
    {
      kind: 'intervals',
      title: 'Success rate vs. cost',
      description: 'Each arm with its 95% confidence interval. Higher is better, and further left is cheaper.',
      width: 14,
      sql: `${buildArmsWithResultsQuery({
        'Cost per conversation': COST_PER_CONVERSATION.value,
        'Success rate': `arrayJoin([${INTERVAL_POINTS.join(', ')}])`,
      })} ORDER BY count() DESC, "Arm", "Success rate" LIMIT ${INTERVAL_POINTS.length * MAX_ARMS}`,
      seriesBy: 'Arm',
      fields: { 'Cost per conversation': USD, 'Success rate': PERCENT },
      emptyMessage: NO_RESULTS_MESSAGE,
    },
    {
      kind: 'columns',
      title: 'Cost per success',
      description: 'The cost of the conversations that have a result, divided by the number that succeeded.',
      width: 10,
      height: 10,
      unit: 'currencyUSD',
      sql: `${buildArmsWithResultsQuery({ 'Cost per success': RESULT_COLUMNS.costPerSuccess })}
        ORDER BY "Cost per success", "Arm" LIMIT ${MAX_ARMS_IN_BAR_CHART}`,
      fields: { 'Cost per success': { color: COLOR.advisor } },
    },
    {
      kind: 'note',
      title: 'About these arms',
      description: 'Which data is excluded, and how to get a verdict.',
      width: 24,
      sql: `SELECT concat('A difference can be attributed to the arm only if tasks were assigned to arms at random. For the differences and a verdict, run advisorscope experiment.',
        if(countIf(length(c.arms) > 1) > 0, concat(' Conversations excluded because they belong to several arms: ', toString(countIf(length(c.arms) > 1)), '.'), ''),
        ifNull((SELECT if(r.unmatched > 0, concat(' Results whose conversation has no calls: ', toString(r.unmatched), '.'), '') FROM (${buildUnmatchedResultsQuery(PANEL_CONTEXT)}) AS r), '')
        ) AS "Note" ${FROM_CONVERSATIONS}`,
      fields: { Note: WRAPPED_TEXT },
    },
    {
      kind: 'table',
      title: 'Arms',
      description: 'If a conversation has a call in the time range, all of its calls are counted.',
      width: 24,
      sql: `${buildGroupedQuery(
        ARM_KEY,
        {
          Conversations: 'count()',
          Results: RESULT_COLUMNS.results,
          'Success rate': RESULT_COLUMNS.successRate,
          '95% CI low': SUCCESS_RATE_LOWER_BOUND,
          '95% CI high': SUCCESS_RATE_UPPER_BOUND,
          'Mean score': RESULT_COLUMNS.meanScore,
          'Cost per conversation': COST_PER_CONVERSATION,
          'Cost per success': {
            value: RESULT_COLUMNS.costPerSuccess,
            isLowerBound: RESULT_COLUMNS.costPerSuccessIsLowerBound,
          },
        },
        '"Results" DESC',
        FROM_SINGLE_ARM_CONVERSATIONS,
      )} LIMIT ${MAX_ARMS}`,
      fields: {
        'Success rate': PERCENT,
        '95% CI low': PERCENT,
        '95% CI high': PERCENT,
        'Mean score': { unit: 'none' },
        'Cost per conversation': USD,
        'Cost per success': USD,
      },
    },
    RANGE_NOTE,
  ],
};
