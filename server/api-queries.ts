import * as z from 'zod';
import { buildAdvice } from '../analysis/advice/advise';
import { findFiringAlerts } from '../analysis/alerts/evaluate';
import { listActiveSilences } from '../analysis/alerts/silences';
import { experimentRequestSchema, runExperiment } from '../analysis/experiment/experiment';
import { queryRecordedSpend } from '../analysis/invoice/recorded-spend';
import { filterParametersSchema } from '../analysis/query/filter';
import { buildComparison, compareRequestSchema } from '../analysis/report/compare';
import { buildReport, reportRequestSchema } from '../analysis/report/report';
import { repeatAfterRepair } from '../collector/store/engine/repair-detection';
import type { Store } from '../collector/store/store';
import { InvalidInputError } from '../common/errors';
import type { Config } from './config';
import { getStoredAlertSettings } from './settings';

/** The public field `behind` is present if the rollups could not be refreshed. It says how stale the result is. */
type ApiQuery<Result> = (store: Store, parameters: unknown, config?: Config) => Promise<Result & { behind?: string }>;

/** Returns a query that validates its parameters against `schema`, refreshes the rollups and then calls `execute`. */
function defineQuery<QueryRequest, Result extends object>(
  schema: z.ZodType<QueryRequest>,
  execute: (store: Store, request: QueryRequest, config?: Config) => Promise<Result>,
): ApiQuery<Result> {
  return async (store, parameters, config) => {
    const parsed = schema.safeParse(parameters);
    if (!parsed.success) throw new InvalidInputError(z.prettifyError(parsed.error));
    return repeatAfterRepair(store.engine, async () => {
      const stalenessWarning = await store.tryRefreshRollups();
      const result = await execute(store, parsed.data, config);
      return { ...result, ...(stalenessWarning && { behind: stalenessWarning }) };
    });
  };
}

/** The queries that a collector serves at `/api/NAME`. Commands run the same queries on a store that they open. */
export const API_QUERIES = {
  report: defineQuery(reportRequestSchema, (store, request) => buildReport(store, request)),
  compare: defineQuery(compareRequestSchema, (store, request) => buildComparison(store, request)),
  advice: defineQuery(filterParametersSchema, (store, request) => buildAdvice(store, request)),
  experiment: defineQuery(experimentRequestSchema, (store, request) => runExperiment(store, request)),
  spend: defineQuery(filterParametersSchema, (store, request) => queryRecordedSpend(store, request)),
  alerts: defineQuery(z.strictObject({}), async (store, _request, config) => ({
    firing: await findFiringAlerts(store, config?.alerts ?? (await getStoredAlertSettings(store))),
    silences: await listActiveSilences(store, Date.now()),
  })),
};

export type ApiQueryName = keyof typeof API_QUERIES;
export type ApiQueryResult<Name extends ApiQueryName> = Awaited<ReturnType<(typeof API_QUERIES)[Name]>>;
