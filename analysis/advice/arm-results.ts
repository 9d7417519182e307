/**
 * Treats the configurations that a service has used as the arms of an experiment, so that advice can rule out a change
 * whose reported results show a higher cost per success.
 */
import type { StoreReader } from '../../collector/store/reader';
import { buildSelectClause, type QueryContext } from '../query/context';
import { hasAnyRow, queryRows } from '../query/execute';
import {
  buildConversationResultsQuery,
  CONVERSATION_COST_COLUMNS,
  IS_MAIN_AGENT_CALL,
  RESULT_COLUMNS,
  type ResultMetrics,
} from '../query/results';
import { CONFIGURATION_COLUMNS, type AdvisorConfiguration } from './configuration';

/** The settings that define an arm. Caching is not one of them, because it cannot affect the quality of answers. */
type ArmSettings = Omit<AdvisorConfiguration, 'caching'>;

const ARM_FIELDS = ['service', 'executor', 'advisor', 'maxTokens', 'maxUses'] satisfies Array<keyof ArmSettings>;

function getArmKey(settings: ArmSettings): string {
  return JSON.stringify(ARM_FIELDS.map((field) => settings[field]));
}

/**
 * Returns one row per arm, with its `ArmSettings` and `ResultMetrics`. A conversation is excluded if its main agent's
 * calls belong to more than one arm.
 */
function buildArmResultsQuery(context: QueryContext): string {
  const armTuple = `(${ARM_FIELDS.map((field) => CONFIGURATION_COLUMNS[field]).join(', ')})`;
  const conversationsQuery = buildConversationResultsQuery(
    context,
    { arms: `groupUniqArrayIf(${armTuple}, ${IS_MAIN_AGENT_CALL})`, ...CONVERSATION_COST_COLUMNS },
    IS_MAIN_AGENT_CALL,
    'u.conversation IN (SELECT conversation FROM results)',
  );
  const armColumns = Object.fromEntries(
    ARM_FIELDS.map((field, index) => [field, `tupleElement(c.arms[1], ${index + 1})`]),
  );
  return `${buildSelectClause({ ...armColumns, ...RESULT_COLUMNS })}
    FROM (${conversationsQuery}) AS c WHERE length(c.arms) = 1 GROUP BY ${ARM_FIELDS.join(', ')}`;
}

/** An arm with fewer results is not used as evidence. */
const MIN_RESULTS_PER_ARM = 10;

/** Keyed by `getArmKey`. */
export type ResultsByArm = Map<string, ResultMetrics>;

/** Returns the result metrics of the arms that have a success rate and at least `MIN_RESULTS_PER_ARM` results. */
export async function queryResultsByArm(store: StoreReader, context: QueryContext): Promise<ResultsByArm> {
  if (!(await hasAnyRow(store, 'results'))) return new Map();
  const rows = await queryRows<ArmSettings & ResultMetrics>(store, buildArmResultsQuery(context));
  const conclusiveRows = rows.filter((row) => row.results >= MIN_RESULTS_PER_ARM && row.successRate !== null);
  return new Map(conclusiveRows.map((row) => [getArmKey(row), row]));
}

/** Returns true only if both configurations have results. An arm without successes has an infinite cost per success. */
export function hasHigherCostPerSuccess(
  resultsByArm: ResultsByArm,
  currentConfiguration: AdvisorConfiguration,
  changedConfiguration: AdvisorConfiguration,
): boolean {
  const currentResults = resultsByArm.get(getArmKey(currentConfiguration));
  const changedResults = resultsByArm.get(getArmKey(changedConfiguration));
  if (!currentResults || !changedResults) return false;
  return (changedResults.costPerSuccess ?? Infinity) > (currentResults.costPerSuccess ?? Infinity);
}
