import { fileURLToPath } from 'node:url';
import type { FastifyInstance, FastifyRequest } from 'fastify';
import type { Store } from '../../collector/store/store';
import { formatCsv } from '../../common/csv';
import { isLoopback } from '../../common/network';
import { buildDashboards } from '../../dashboards/grafana/dashboards';
import type { StoreStatus } from '../../dashboards/viewer/protocol';
import { ViewerQueries } from '../../dashboards/viewer/queries';
import { evaluateAlerts } from '../alert-cache';
import type { AccessTokens } from '../authentication';

const MIN_ALERT_CACHE_TTL_MS = 4000;
const MAX_ALERT_CACHE_TTL_MS = 30_000;

/** An alert evaluation that takes this long is cached for its own duration. The TTL grows quadratically. */
const REFERENCE_EVALUATION_MS = 30;

/** Tells a spreadsheet that a CSV file is UTF-8. */
const BYTE_ORDER_MARK = '\ufeff';

/** The paths in the viewer's set-up instructions. They are resolved from the bundle in dist/, not from this file. */
const INSTALLATION_PATHS = {
  command: fileURLToPath(new URL('main.js', import.meta.url)),
  register: fileURLToPath(new URL('../instrumentation/dist/register.js', import.meta.url)),
};

interface PanelRoute {
  Params: { uid: string; panelId: string };
}

interface VariableRoute {
  Params: { uid: string; variableName: string };
}

/** Registers the API of the viewer, the built-in dashboard UI. `getStore` throws while the store is not open. */
export function registerViewerApiRoutes(app: FastifyInstance, getStore: () => Store, accessTokens: AccessTokens): void {
  const dashboards = buildDashboards();
  const createQueries = (): ViewerQueries => new ViewerQueries(getStore(), dashboards);
  const queryPanel = (request: FastifyRequest<PanelRoute>): ReturnType<ViewerQueries['queryPanel']> =>
    createQueries().queryPanel(request.params.uid, Number(request.params.panelId), parseSearchParams(request));

  app.get('/api/viewer/dashboards', async () => dashboards);

  // A page requests the status first. The refresh here makes its panels include every acknowledged span.
  app.get('/api/viewer/status', async (request): Promise<StoreStatus> => {
    const stalenessWarning = await getStore().tryRefreshRollups();
    const isLocalClient = isLoopback(request.ip) && isLoopback(request.hostname);
    const sending = {
      needsToken: accessTokens.token !== undefined,
      paths: isLocalClient ? INSTALLATION_PATHS : undefined,
    };
    const storeContents = await createQueries().queryStoreContents();
    return { ...storeContents, stalenessWarning, sending };
  });

  app.get<PanelRoute>('/api/viewer/:uid/panels/:panelId', (request) => queryPanel(request));

  app.get<PanelRoute>('/api/viewer/:uid/panels/:panelId/csv', async (request, reply) => {
    const { columns, rows } = await queryPanel(request);
    const formatCell = (value: unknown, columnIndex: number): unknown =>
      columns[columnIndex]!.type === 'time' && value ? new Date(value as number).toISOString() : value;
    const csv = formatCsv([columns.map((column) => column.name), ...rows.map((row) => row.map(formatCell))]);
    return reply.type('text/csv; charset=utf-8').send(BYTE_ORDER_MARK + csv);
  });

  app.get<VariableRoute>('/api/viewer/:uid/variables/:variableName', (request) =>
    createQueries().queryVariable(request.params.uid, request.params.variableName, parseSearchParams(request)),
  );

  app.get('/api/viewer/alerts', async () => {
    const evaluation = await evaluateAlerts(getStore(), getAlertCacheTtlMs);
    return { firing: evaluation.alerts, isBehind: evaluation.isStale };
  });
}

/** Caches a slow evaluation for longer, so that an open page shows recent alerts without overloading a busy store. */
function getAlertCacheTtlMs(durationMs: number): number {
  const ttlMs = durationMs ** 2 / REFERENCE_EVALUATION_MS;
  return Math.min(MAX_ALERT_CACHE_TTL_MS, Math.max(MIN_ALERT_CACHE_TTL_MS, ttlMs));
}

function parseSearchParams(request: FastifyRequest): URLSearchParams {
  const queryStart = request.url.indexOf('?');
  return new URLSearchParams(queryStart === -1 ? '' : request.url.slice(queryStart + 1));
}
