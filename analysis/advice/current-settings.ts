/** Determines which advisor configurations a service still uses, so that no advice is given for retired ones. */
import { groupBy } from '../../common/collections';
import { DAY_MS, HOUR_MS } from '../../common/time';
import {
  buildFromClause,
  buildSelectClause,
  disablePricing,
  withFiveMinuteResolution,
  type QueryContext,
} from '../query/context';
import { IS_ADVISOR_ENABLED, METRIC } from '../query/metrics';
import { CONFIGURATION_COLUMNS, type AdvisorConfiguration } from './configuration';

/** A new configuration with fewer calls than this is treated as a trial, and not as a rollout. */
const MIN_ROLLOUT_CALLS = 10;
/** During a rollout, the old and the new configuration are both in use for less than this time. */
const MAX_ROLLOUT_OVERLAP_MS = HOUR_MS;
/** A configuration is retired if a newer one has been in use for longer than this after its last call. */
const MAX_IDLE_MS = DAY_MS;

/** The time span in which a configuration was in use, whether or not its calls consulted the advisor. */
export interface ConfigurationPeriod extends AdvisorConfiguration {
  firstCallMs: number;
  lastCallMs: number;
  callCount: number;
}

/** Returns one `ConfigurationPeriod` per configuration, in descending order of call count. */
export function buildPeriodsQuery(context: QueryContext): string {
  const columns = {
    ...CONFIGURATION_COLUMNS,
    firstCallMs: 'toUnixTimestamp64Milli(min(u.time))',
    lastCallMs: 'toUnixTimestamp64Milli(max(u.time))',
    callCount: METRIC.calls,
  };
  const fromClause = buildFromClause(
    'usage',
    withFiveMinuteResolution(disablePricing(context)),
    `${IS_ADVISOR_ENABLED} AND u.status != 'failed'`,
  );
  return `${buildSelectClause(columns)} ${fromClause}
    GROUP BY ${Object.values(CONFIGURATION_COLUMNS).join(', ')} ORDER BY "callCount" DESC`;
}

/** Returns the periods whose configuration has not been replaced by that of a newer period of the same service. */
export function selectCurrentPeriods(periods: ConfigurationPeriod[]): ConfigurationPeriod[] {
  const idlePeriods = findOutlastedPeriods(periods, {
    getGroupKey: (period) => period.service,
    canReplace: () => true,
    getStartBoundMs: (period) => period.firstCallMs,
    marginMs: MAX_IDLE_MS,
  });
  const rolledOverPeriods = findOutlastedPeriods(periods, {
    getGroupKey: (period) => JSON.stringify([period.service, period.executor]),
    canReplace: (candidate) => candidate.callCount >= MIN_ROLLOUT_CALLS,
    getStartBoundMs: (period) => Math.max(period.firstCallMs, period.lastCallMs - MAX_ROLLOUT_OVERLAP_MS),
    marginMs: 0,
  });
  const replacedPeriods = new Set([...idlePeriods, ...rolledOverPeriods]);
  return periods.filter((period) => !replacedPeriods.has(period));
}

/** The conditions under which a candidate replaces a period. */
interface ReplacementRule {
  /** Both have the same key. */
  getGroupKey(period: ConfigurationPeriod): string;
  canReplace(candidate: ConfigurationPeriod): boolean;
  /** The candidate's first call is later than this. */
  getStartBoundMs(period: ConfigurationPeriod): number;
  /** The candidate's last call is later than the period's by more than this. */
  marginMs: number;
}

/** Sweeps each group backwards in time, because comparing all pairs would take quadratic time. */
function findOutlastedPeriods(periods: ConfigurationPeriod[], rule: ReplacementRule): ConfigurationPeriod[] {
  return [...groupBy(periods, rule.getGroupKey).values()].flatMap((group) => {
    const candidates = group.filter(rule.canReplace).toSorted((a, b) => a.firstCallMs - b.firstCallMs);
    let latestCallMs = -Infinity;
    return group
      .toSorted((a, b) => rule.getStartBoundMs(b) - rule.getStartBoundMs(a))
      .filter((period) => {
        while (candidates.length > 0 && candidates.at(-1)!.firstCallMs > rule.getStartBoundMs(period)) {
          latestCallMs = Math.max(latestCallMs, candidates.pop()!.lastCallMs);
        }
        return latestCallMs > period.lastCallMs + rule.marginMs;
      });
  });
}
