/** Measures query latency on 30 days of data through the HTTP API, against SQL on the stock Collector's table. */
import { DataDirectoryEngine } from '../collector/store/engine/data-directory';
import { getSourcePanelId } from '../dashboards/viewer/shared-query';
import { DAY_MS, HOUR_MS } from '../test/support/calls';
import { createTempDirectory } from '../test/support/paths';
import { backfillAdvisorscopeStore, backfillStockTable, DAY_COUNT } from './backfill';
import {
  computeQuartiles,
  createMeasurement,
  runInterleaved,
  type Measurement,
  type PeerSamples,
} from './measurements';
import { startAdvisorscopePipeline, startStockPipeline, type Pipeline } from './pipelines';
import { measureDurationMs, waitUntilIdle } from './resource-usage';
import { createStockRollupView, HEADLINE_QUERIES, type HeadlineQuery } from './stock-queries';
import { CONVERSATIONS_PER_DAY, generateTraffic, sendTraffic, type Traffic } from './traffic';
import { assertClose, fetchJson, mapSequentially } from './util';

const ROUND_COUNT = 3;
const HEADLINE_ROUND_COUNT = 21;
const REPORTED_SLOW_PANEL_COUNT = 3;

interface Panel {
  dashboardTitle: string;
  title: string;
  /** The API URL of the panel's data. */
  url: string;
}

/** The durations in milliseconds of running all headline queries, one per round. */
interface HeadlineDurations {
  advisorscope: number[];
  rawTable: number[];
  rollupView: number[];
}

export async function runQueriesBenchmark(scale: number): Promise<Measurement[]> {
  const dataDirectory = createTempDirectory();
  const advisorscope = await startAdvisorscopePipeline({ dataDirectory });
  const now = Date.now();
  const dayTraffic = generateTraffic({
    seed: 'queries',
    conversationCount: Math.ceil(CONVERSATIONS_PER_DAY * scale),
    startTime: now - DAY_MS - HOUR_MS / 4,
    periodMs: DAY_MS,
  });
  await advisorscope.ingest(dayTraffic);
  const engine = await DataDirectoryEngine.open(dataDirectory);
  await backfillAdvisorscopeStore(engine);

  const panels = await listPanels(advisorscope.url, now);
  const headlineDurations = await measureHeadlineQueries(dayTraffic, advisorscope, selectOverviewPanels(panels));
  const peer = { name: 'those four on otel_traces', samples: headlineDurations.rawTable };
  const measurements = [
    ...createHeadlineMeasurements(headlineDurations),
    ...(await measurePanels(panels, peer)),
    ...(await measureApiQueries(advisorscope.url, panels, peer)),
    await measureDataFreshness(advisorscope.url, now),
  ];
  await engine.close();
  return measurements;
}

/** Lists the panels that run a query of their own. */
async function listPanels(serverUrl: string, now: number): Promise<Panel[]> {
  // As in a dashboard's "last 30 days", neither boundary is aligned to an hour.
  const from = now - DAY_COUNT * DAY_MS - HOUR_MS / 3;
  const queryString = `from=${from}&to=${now}&var-breakdown=tenant&var-arms=tag:arm`;
  const dashboards = await fetchJson(`${serverUrl}/api/viewer/dashboards`);
  return dashboards.flatMap((dashboard: any) =>
    dashboard.panels
      .filter((panel: any) => getSourcePanelId(panel) === panel.id)
      .map(({ id, title }: any) => ({
        dashboardTitle: dashboard.title,
        title,
        url: `${serverUrl}/api/viewer/${dashboard.uid}/panels/${id}?${queryString}`,
      })),
  );
}

function selectOverviewPanels(panels: Panel[]): Panel[] {
  return panels.filter(({ dashboardTitle }) => dashboardTitle === 'Overview');
}

function getPanelUrl(panels: Panel[], title: string): string {
  return panels.find((panel) => panel.title === title)!.url;
}

/**
 * Loads the same 30 days into a stock pipeline, times the headline queries on both pipelines, and asserts that their
 * results agree. Stops the stock pipeline before returning.
 */
async function measureHeadlineQueries(
  dayTraffic: Traffic,
  advisorscope: Pipeline,
  overviewPanels: Panel[],
): Promise<HeadlineDurations> {
  const stock = await startStockPipeline();
  await stock.ingest(dayTraffic);
  await backfillStockTable(stock.engine);
  await createStockRollupView(stock.engine);
  await waitUntilIdle([...advisorscope.processes, ...stock.processes]);

  /** The headline panels share the query of the first one. Returns the values of each, in the order of `HEADLINE_QUERIES`. */
  const fetchHeadlineRows = async (): Promise<number[][]> => {
    const { columns, rows } = await fetchJson(overviewPanels[0]!.url);
    return HEADLINE_QUERIES.map(({ panelTitle }) =>
      rows[0].filter((_: number, index: number) => columns[index].name.startsWith(`${panelTitle}: `)),
    );
  };
  const queryStockRow = async (sql: string): Promise<number[]> =>
    Object.values((await stock.engine.query<any>(sql)).data[0]);

  /** For each variant, the first result row of each headline query. */
  const resultRows: Record<keyof HeadlineDurations, number[][]> = { advisorscope: [], rawTable: [], rollupView: [] };
  const measureVariant = (variant: keyof HeadlineDurations, fetchRows: () => Promise<number[][]>): Promise<number> =>
    measureDurationMs(async () => {
      resultRows[variant] = await fetchRows();
    });
  const measureStockQueries = (
    variant: keyof HeadlineDurations,
    getSql: (query: HeadlineQuery) => string,
  ): Promise<number> => measureVariant(variant, () => mapSequentially(HEADLINE_QUERIES.map(getSql), queryStockRow));
  const durations = {
    // The raw table is measured first and separately, because each of its rounds takes half a minute.
    ...(await runInterleaved(ROUND_COUNT, {
      rawTable: () => measureStockQueries('rawTable', (query) => query.rawTableSql),
    })),
    ...(await runInterleaved(HEADLINE_ROUND_COUNT, {
      advisorscope: () => measureVariant('advisorscope', fetchHeadlineRows),
      rollupView: () => measureStockQueries('rollupView', (query) => query.rollupViewSql),
    })),
  };
  assertRowsClose(resultRows.advisorscope, resultRows.rawTable);
  assertRowsClose(resultRows.advisorscope, resultRows.rollupView);

  await stock.engine.close();
  await Promise.all(stock.processes.map((stockProcess) => stockProcess.stop('SIGKILL')));
  return durations;
}

/** Ignores additional trailing columns in `actualRows`. */
function assertRowsClose(actualRows: number[][], expectedRows: number[][]): void {
  for (const [rowIndex, expectedRow] of expectedRows.entries()) {
    for (const [columnIndex, expected] of expectedRow.entries()) {
      assertClose(actualRows[rowIndex]![columnIndex]!, expected);
    }
  }
}

function createHeadlineMeasurements(durations: HeadlineDurations): Measurement[] {
  const commonOptions = { label: 'The four headline questions', unit: 'ms', samples: durations.advisorscope };
  return [
    createMeasurement({
      ...commonOptions,
      peer: { name: 'otel_traces', samples: durations.rawTable },
      target: { atMost: 0.01 },
    }),
    createMeasurement({
      ...commonOptions,
      peer: { name: 'with a materialized view', samples: durations.rollupView },
      target: { atMost: 1.5 },
    }),
  ];
}

/** Returns the distribution of the median duration over all panels, followed by the slowest panels. */
async function measurePanels(panels: Panel[], peer: PeerSamples): Promise<Measurement[]> {
  const timedPanels = await mapSequentially(panels, async (panel) => {
    const durationsMs = await measureRoundDurationsMs(() => fetchJson(panel.url));
    return { ...panel, durationsMs, medianMs: computeQuartiles(durationsMs).median };
  });
  const slowestPanels = timedPanels.toSorted((a, b) => b.medianMs - a.medianMs).slice(0, REPORTED_SLOW_PANEL_COUNT);
  return [
    createMeasurement({
      label: `Each of ${panels.length} panels`,
      unit: 'ms',
      samples: timedPanels.map(({ medianMs }) => medianMs),
    }),
    ...slowestPanels.map(({ dashboardTitle, title, durationsMs }) =>
      createMeasurement({
        label: `Slow panel: ${dashboardTitle}, ${title}`,
        unit: 'ms',
        samples: durationsMs,
        peer,
        target: { atMost: 0.015 },
      }),
    ),
  ];
}

function measureApiQueries(serverUrl: string, panels: Panel[], peer: PeerSamples): Promise<Measurement[]> {
  const requestGroups = [
    { label: 'All alerts', urls: [`${serverUrl}/api/alerts`] },
    { label: 'report', urls: [`${serverUrl}/api/report`] },
    { label: 'advise', urls: [`${serverUrl}/api/advice`] },
    { label: 'experiment', urls: [`${serverUrl}/api/experiment?by=tag:arm&control=0`] },
    { label: 'The whole overview', urls: selectOverviewPanels(panels).map(({ url }) => url) },
    { label: 'Spend by a tag of 100,000 values', urls: [getPanelUrl(panels, 'By tag')] },
  ];
  return mapSequentially(requestGroups, async ({ label, urls }) => {
    const samples = await measureRoundDurationsMs(() => mapSequentially(urls, fetchJson));
    return createMeasurement({ label, unit: 'ms', samples, peer, target: { atMost: 0.03 } });
  });
}

/** Measures the time from sending new calls until the rollups include them. */
async function measureDataFreshness(serverUrl: string, now: number): Promise<Measurement> {
  const samples = await measureRoundDurationsMs(async (round) => {
    const options = { seed: `late/${round}`, conversationCount: 4, startTime: now - HOUR_MS / 2, periodMs: 1000 };
    await sendTraffic(serverUrl, generateTraffic(options));
    // The status request refreshes the rollups.
    await fetchJson(`${serverUrl}/api/viewer/status`);
  });
  return createMeasurement({
    label: 'From sending 100 more calls to totals that have them',
    unit: 'ms',
    samples,
    target: { atMost: 2000 },
  });
}

async function measureRoundDurationsMs(operation: (round: number) => Promise<unknown>): Promise<number[]> {
  const durationsMs = [];
  for (let round = 0; round < ROUND_COUNT; round++) durationsMs.push(await measureDurationMs(() => operation(round)));
  return durationsMs;
}
