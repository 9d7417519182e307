/**
 * Queries for data loss, and the warnings that are shown with a total that is incomplete or estimated. Data loss is
 * read from the `notices` view, which holds pipeline events such as dropped or rejected spans.
 */
import { buildFromClause, buildSelectClause, disablePricing, type QueryContext } from './context';
import { METRIC } from './metrics';

export const NOT_INSTRUMENTED_FIX =
  'Start the service with node --import advisorscope/register, or under advisorscope run.';

/**
 * Applies only the time range and the service filter, because a pipeline event has no other dimension. An event
 * without a service, such as a dead letter, matches every service.
 */
function buildPipelineEventsFromClause(context: QueryContext): string {
  const conditions = [`u.time >= ${context.from}`, `u.time < ${context.to}`];
  if (context.filters.service) conditions.push(`(u.service = '' OR ${context.filters.service})`);
  return `FROM notices AS u WHERE ${conditions.join(' AND ')}`;
}

/** Counts the data that did not reach the store, by event kind, service and reason. */
export function buildDataLossQuery(context: QueryContext): string {
  const columns = {
    kind: 'toString(u.kind)',
    service: 'toString(u.service)',
    reason: 'u.detail',
    count: 'sum(u.count)',
    last: "formatDateTime(max(u.time), '%FT%TZ')",
  };
  return `${buildSelectClause(columns)}
    ${buildPipelineEventsFromClause(context)} AND u.kind IN ('dropped', 'rejected', 'dead_letter', 'damaged')
    GROUP BY u.kind, u.service, u.detail ORDER BY "count" DESC, "kind", "service", "reason"`;
}

/** Lists the services whose Anthropic API calls arrive only as spans of other instrumentation libraries. */
export function buildUninstrumentedServicesQuery(context: QueryContext): string {
  const unfilteredContext = disablePricing({ ...context, filters: {}, hasTagFilter: undefined });
  const instrumentedServices = `SELECT u.service ${buildFromClause('usage', unfilteredContext)} GROUP BY u.service`;
  return `SELECT DISTINCT toString(u.service) AS service ${buildPipelineEventsFromClause(context)} AND u.kind = 'uninstrumented'
    AND u.service NOT IN (${instrumentedServices}) ORDER BY service`;
}

interface WarningDefinition {
  /** An aggregate over the rows `u` that is true if the warning applies. */
  condition: string;
  /** SQL string expressions that are concatenated to form the message. */
  messageParts: string[];
}

function buildCommaSeparatedList(arrayExpression: string): string {
  return `arrayStringConcat(${arrayExpression}, ', ')`;
}

/** Builds SQL that evaluates to text such as "1 call" or "3 calls". */
function buildCallCountText(callCount: string): string {
  return `concat(toString(${callCount}), if(${callCount} = 1, ' call', ' calls'))`;
}

/** Defines a warning that applies if `callCount` is positive. `{calls}` in `template` becomes text like "3 calls". */
function defineCallCountWarning(callCount: string, template: string): WarningDefinition {
  const messageParts = template
    .split(/(\{calls\})/)
    .map((part) => (part === '{calls}' ? buildCallCountText(callCount) : `'${part}'`));
  return { condition: `${callCount} > 0`, messageParts };
}

const WARNING_DEFINITIONS: WarningDefinition[] = [
  { condition: `${METRIC.simulatedCalls} > 0`, messageParts: ["'Simulated data.'"] },
  {
    condition: `notEmpty(${METRIC.unpricedModels})`,
    messageParts: [
      "'No price for '",
      buildCommaSeparatedList(METRIC.unpricedModels),
      `if(${METRIC.unpricedCalls} > 0, concat(': ', ${buildCallCountText(METRIC.unpricedCalls)}, ' cost more than is shown'), '')`,
      "'. Add the price to the config file.'",
    ],
  },
  defineCallCountWarning(
    METRIC.incompleteCalls,
    '{calls} ended without final usage and may have cost more than is shown.',
  ),
  {
    condition: "max(u.unitemised AND u.price_key != '')",
    messageParts: [
      "'The spend includes unitemised usage: usage in Claude Code session totals beyond the recorded calls, such as compaction. Call counts and savings exclude it.'",
    ],
  },
  {
    condition: "max(u.unitemised AND u.status = 'incomplete')",
    messageParts: [
      "'The spend is a lower bound: a session total could not be used, because the start of that session is not in the store.'",
    ],
  },
  defineCallCountWarning(
    METRIC.unknownAdvisorStateCalls,
    'The request of {calls} was not recorded, so it is unknown whether the advisor was enabled. Rates, savings and alerts exclude such calls; import them with --advisor MODEL.',
  ),
  defineCallCountWarning(METRIC.uncomparedCalls, 'The savings exclude {calls} whose baseline model has no price.'),
  {
    condition: `notEmpty(${METRIC.unconfirmedModels})`,
    messageParts: ["'The price of '", buildCommaSeparatedList(METRIC.unconfirmedModels), "' is unconfirmed.'"],
  },
  defineCallCountWarning(METRIC.cloudCalls, 'Anthropic list prices are used for {calls} on cloud platforms.'),
  {
    condition: `${METRIC.transcriptCalls} > 0`,
    messageParts: [
      "'On a subscription, costs from Claude Code transcripts are the equivalent API costs, not billed amounts.'",
    ],
  },
  defineCallCountWarning(METRIC.undatedCalls, 'The date of {calls} is an estimate.'),
];

/** Builds SQL that evaluates to the warning's message if the warning applies, and to '' otherwise. */
function buildWarningExpression({ condition, messageParts }: WarningDefinition): string {
  // Grafana's ClickHouse plugin treats `--` as the start of a comment even in a string literal, so split the literal.
  const concatArguments = messageParts.join(', ').replace('--', "-', '-");
  return `if(${condition}, concat(${concatArguments}), '')`;
}

/** An aggregate over the rows `u`: the array of warning messages that apply. */
export const DATA_QUALITY_WARNINGS = `arrayFilter(sentence -> sentence != '', [${WARNING_DEFINITIONS.map(buildWarningExpression).join(', ')}])`;

/** Builds a scalar subquery: an array that holds the data loss warning, or an empty array if no data was lost. */
export function buildDataLossWarning(context: QueryContext): string {
  const lostCountText =
    "concat(toString(sum(l.count)), if(sum(l.count) = 1, ' call, step or message was', ' calls, steps or messages were'))";
  const message = `concat('The totals are too low: ', ${lostCountText}, ' dropped, rejected or damaged.')`;
  return `(SELECT if(count() = 0, [], [${message}]) FROM (${buildDataLossQuery(context)}) AS l)`;
}
