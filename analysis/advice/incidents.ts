/**
 * Detects incidents. An incident is a one-hour window that contains most of a service's advisor cost. Advice excludes
 * it, because monthly savings extrapolated from a single spike would be far too high.
 */
import { HOUR_SECONDS, toSqlString, type StoreReader } from '../../collector/store/reader';
import { groupBy, sumBy } from '../../common/collections';
import { mapInChunks } from '../../common/event-loop';
import { formatQuantity, formatRoundedUsd } from '../../common/format';
import { HOUR_MS } from '../../common/time';
import { buildFromClause, buildSelectClause, withFiveMinuteResolution, type QueryContext } from '../query/context';
import { HAS_CONVERSATION } from '../query/conversations';
import { queryRows } from '../query/execute';
import { IS_ADVISOR, IS_ADVISOR_ENABLED, KNOWN_COST, METRIC } from '../query/metrics';

// A peak hour is an outlier only if the traffic outside it has at least this many buckets and spans this much time.
const MIN_NORMAL_BUCKETS = 6;
const MIN_NORMAL_DURATION_MS = 6 * HOUR_MS;
/** An incident, and a runaway conversation within it, must have more consultations than this. */
const MAX_NORMAL_CONSULTATIONS = 10;
/** An incident is attributed to runaway conversations if at most this many account for most of its cost. */
const MAX_RUNAWAY_CONVERSATIONS = 3;
const BUCKETS_PER_HOUR = 12;

const ADVISOR_ROW_CONDITIONS = [IS_ADVISOR, IS_ADVISOR_ENABLED];
const ADVISOR_USAGE_COLUMNS = {
  service: 'toString(u.service)',
  cost: KNOWN_COST.advisor,
  consultations: METRIC.consultations,
};

/** The property names are public: they appear in `advise --json`. */
export interface Incident {
  service: string;
  /** The start of the hour, in epoch milliseconds. */
  from: number;
  /** The exclusive end of the hour, in epoch milliseconds. */
  to: number;
  /** The advisor's cost in USD. */
  cost: number;
  consultations: number;
  summary: string;
}

/** A 60-minute window that has most of a service's advisor cost. */
interface PeakHour extends Omit<Incident, 'summary'> {
  /** Whether the service has enough normal traffic to show that the window is an outlier. */
  isOutlier: boolean;
}

/** A row of `ADVISOR_USAGE_COLUMNS`. */
interface AdvisorUsage {
  service: string;
  cost: number;
  consultations: number;
}

/** A service's advisor usage in one 5-minute time bucket. */
interface UsageBucket extends AdvisorUsage {
  startMs: number;
}

/** Returns at most one incident per service. */
export async function findIncidents(store: StoreReader, context: QueryContext): Promise<Incident[]> {
  const candidateServices = await queryCandidateServices(store, context);
  if (candidateServices.length === 0) return [];
  const buckets = await queryUsageBuckets(store, context, candidateServices);
  const bucketsByService = groupBy(buckets, (bucket) => bucket.service);
  const peakHours = (await mapInChunks([...bucketsByService.values()], findPeakHour)).flatMap((hour) => hour ?? []);
  if (peakHours.length === 0) return [];
  const runawaysByService = groupBy(await queryRunawayConversations(store, context, peakHours), (row) => row.service);
  const incidents = await mapInChunks(peakHours, (hour) => detectIncident(hour, runawaysByService.get(hour.service)));
  return incidents.flatMap((incident) => incident ?? []);
}

/**
 * Builds a condition that is true for the rows `u` that belong to one of `incidents`. `transform` is a hash lookup, so
 * the cost per row does not depend on their number.
 *
 * @param incidents At most one for each service.
 */
export function buildIncidentCondition(incidents: Array<Pick<Incident, 'service' | 'from'>>): string {
  if (incidents.length === 0) return '0';
  const services = incidents.map(({ service }) => toSqlString(service));
  const startSeconds = incidents.map(({ from }) => from / 1000);
  const incidentStart = `transform(toString(u.service), [${services.join()}], [${startSeconds.join()}], 0)`;
  return `toInt64(toUnixTimestamp(u.time)) - ${incidentStart} BETWEEN 0 AND ${HOUR_SECONDS - 1}`;
}

/**
 * A cheap prefilter on hourly totals. Any 60-minute window overlaps at most two clock hours, so a service can have an
 * incident only if twice the cost of its peak clock hour reaches half of its total cost.
 */
async function queryCandidateServices(store: StoreReader, context: QueryContext): Promise<string[]> {
  const hourlyCostQuery = `${buildSelectClause({ service: 'toString(u.service)', cost: KNOWN_COST.advisor })}
    ${buildFromClause('usage', context, ...ADVISOR_ROW_CONDITIONS)} GROUP BY u.service, toStartOfHour(u.time)`;
  const sql = `SELECT h.service AS service FROM (${hourlyCostQuery}) AS h
    GROUP BY h.service HAVING 2 * max(h.cost) >= sum(h.cost) / 2`;
  const rows = await queryRows<{ service: string }>(store, sql);
  return rows.map((row) => row.service);
}

/** Returns the buckets that have advisor usage, in chronological order. */
function queryUsageBuckets(store: StoreReader, context: QueryContext, services: string[]): Promise<UsageBucket[]> {
  const columns = { ...ADVISOR_USAGE_COLUMNS, startMs: 'toUnixTimestamp(toStartOfFiveMinutes(u.time)) * 1000' };
  const fromClause = buildFromClause(
    'usage',
    withFiveMinuteResolution(context),
    ...ADVISOR_ROW_CONDITIONS,
    `u.service IN [${services.map(toSqlString).join()}]`,
  );
  return queryRows(
    store,
    `${buildSelectClause(columns)} ${fromClause} GROUP BY u.service, "startMs" ORDER BY "startMs"`,
  );
}

/** @param buckets The buckets of one service, in chronological order. */
function findPeakHour(buckets: UsageBucket[]): PeakHour | undefined {
  const peakBuckets = findPeakHourBuckets(buckets);
  const { service, startMs } = peakBuckets[0]!;
  const cost = sumCost(peakBuckets);
  const consultations = sumBy(peakBuckets, (bucket) => bucket.consultations);
  if (cost <= sumCost(buckets) / 2 || consultations <= MAX_NORMAL_CONSULTATIONS) return undefined;
  const isOutlier = hasEnoughNormalTraffic(buckets.filter((bucket) => !peakBuckets.includes(bucket)));
  return { service, from: startMs, to: startMs + HOUR_MS, cost, consultations, isOutlier };
}

/** The peak hour is an incident if it is an outlier, or if a few runaway conversations caused it. */
function detectIncident(peakHour: PeakHour, runawayConversations: AdvisorUsage[] = []): Incident | undefined {
  const { isOutlier, ...incident } = peakHour;
  const isCausedByRunaways = sumCost(runawayConversations) > peakHour.cost / 2;
  if (!isOutlier && !isCausedByRunaways) return undefined;
  return { ...incident, summary: describeIncident(peakHour, isCausedByRunaways ? runawayConversations.length : 0) };
}

/** Returns the buckets of the 60-minute window with the highest cost. The earliest window wins a tie. */
function findPeakHourBuckets(buckets: UsageBucket[]): UsageBucket[] {
  const windows = buckets.map(({ startMs }, index) =>
    buckets.slice(index, index + BUCKETS_PER_HOUR).filter((bucket) => bucket.startMs < startMs + HOUR_MS),
  );
  return windows.reduce((peakWindow, window) => (sumCost(window) > sumCost(peakWindow) ? window : peakWindow));
}

function hasEnoughNormalTraffic(normalBuckets: UsageBucket[]): boolean {
  if (normalBuckets.length < MIN_NORMAL_BUCKETS) return false;
  return normalBuckets.at(-1)!.startMs - normalBuckets[0]!.startMs >= MIN_NORMAL_DURATION_MS;
}

/** Returns the usage within each of `peakHours` of its costliest runaway conversations. */
function queryRunawayConversations(
  store: StoreReader,
  context: QueryContext,
  peakHours: PeakHour[],
): Promise<AdvisorUsage[]> {
  const fromClause = buildFromClause(
    'conversation_usage',
    withFiveMinuteResolution(context),
    ...ADVISOR_ROW_CONDITIONS,
    buildIncidentCondition(peakHours),
    HAS_CONVERSATION,
  );
  const sql = `${buildSelectClause(ADVISOR_USAGE_COLUMNS)} ${fromClause}
    GROUP BY u.service, u.conversation HAVING "consultations" > ${MAX_NORMAL_CONSULTATIONS}
    ORDER BY "cost" DESC LIMIT ${MAX_RUNAWAY_CONVERSATIONS} BY "service"`;
  return queryRows(store, sql);
}

/** @param runawayCount The number of runaway conversations that caused the incident, or 0 if they are not the cause. */
function describeIncident({ from, consultations, cost }: PeakHour, runawayCount: number): string {
  const startTime = new Date(from).toISOString().slice(0, 'YYYY-MM-DDTHH:MM'.length).replace('T', ' ');
  const cause =
    runawayCount > 0
      ? `, mostly in ${formatQuantity(runawayCount, 'runaway conversation')}. A conversation budget would have prevented this`
      : '';
  return `Incident: in the hour from ${startTime} UTC, ${formatQuantity(consultations, 'consultation')} cost about ${formatRoundedUsd(cost)}${cause}. The monthly estimates exclude this hour.`;
}

function sumCost(usages: AdvisorUsage[]): number {
  return sumBy(usages, (usage) => usage.cost);
}
