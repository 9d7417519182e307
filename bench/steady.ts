/**
 * Compares the CPU usage and latency of advisorscope and the stock Collector under a constant load. The load is the
 * worst case of the manual's sizing example: one request per call, with a full hour of calls already stored.
 */
import { setTimeout as sleep } from 'node:timers/promises';
import { getSourcePanelId } from '../dashboards/viewer/shared-query';
import type { Call } from '../instrumentation/call';
import { encodeOtlpJson, HOUR_MS } from '../test/support/calls';
import { computeExpectedTotals, generateConversation, TURNS_PER_CONVERSATION } from '../test/support/workload';
import { createMeasurement, type Measurement } from './measurements';
import { startAdvisorscopePipeline, startStockPipeline, type Pipeline } from './pipelines';
import { measureDurationMs, readPeakMemoryMegabytes, waitUntilIdle } from './resource-usage';
import { generateTraffic, SERVICE_COUNT } from './traffic';
import { assertClose, fetchJson } from './util';

const CALLS_PER_SECOND = 125;
const ROUND_COUNT = 2;
/** One refresh cycle of the viewer, in which a page requests its panels once and polls the alerts. */
const ROUND_SECONDS = 60;
const ALERT_POLL_INTERVAL_MS = 5000;
/** Alert polling stops this much earlier than the load, so that the last poll does not extend the round. */
const ALERT_POLL_MARGIN_SECONDS = 8;
/** The timestamp properties of a `Call`. `start` and `end` belong to `Consultation.pause`. */
const TIMESTAMP_KEYS = ['startTime', 'endTime', 'firstChunkTime', 'start', 'end'];

interface LoadOptions {
  seed: string;
  durationSeconds: number;
  /** Whether to also send the requests of an open overview page. */
  isOverviewOpen?: boolean;
}

interface LoadResult {
  calls: Call[];
  /** CPU seconds per wall-clock second. */
  cpuCores: number;
  latenciesMs: number[];
}

export async function runSteadyLoadBenchmark(scale: number): Promise<Measurement[]> {
  const advisorscope = await startAdvisorscopePipeline();
  const stock = await startStockPipeline({ isDurable: true });
  const previousHourTraffic = generateTraffic({
    seed: 'hour',
    conversationCount: Math.ceil((CALLS_PER_SECOND * 3600 * scale) / TURNS_PER_CONVERSATION),
    startTime: Date.now() - HOUR_MS - 300_000,
    periodMs: HOUR_MS,
  });
  await advisorscope.ingest(previousHourTraffic);
  await stock.ingest(previousHourTraffic);
  await waitUntilIdle([...advisorscope.processes, ...stock.processes]);

  let loadCount = 0;
  function createLoadOptions(): LoadOptions {
    const seed = `steady/${loadCount}`;
    loadCount++;
    return { seed, durationSeconds: Math.ceil(ROUND_SECONDS * scale) };
  }

  const ingestOnlyResults: LoadResult[] = [];
  const stockResults: LoadResult[] = [];
  const overviewOpenResults: LoadResult[] = [];
  for (let round = 0; round < ROUND_COUNT; round++) {
    const [ingestOnlyResult, stockResult] = await Promise.all([
      applyLoad(advisorscope, createLoadOptions()),
      applyLoad(stock, createLoadOptions()),
    ]);
    ingestOnlyResults.push(ingestOnlyResult);
    stockResults.push(stockResult);
    overviewOpenResults.push(await applyLoad(advisorscope, { ...createLoadOptions(), isOverviewOpen: true }));
  }

  const sentCalls = [previousHourTraffic, ...ingestOnlyResults, ...overviewOpenResults].flatMap(({ calls }) => calls);
  const { executor, advisor } = computeExpectedTotals(sentCalls);
  assertClose((await fetchJson(`${advisorscope.url}/api/report`)).cost.total, executor + advisor);
  await stock.engine.close();

  const stockCpuCores = { name: 'stock Collector', samples: stockResults.map(({ cpuCores }) => cpuCores) };
  return [
    createMeasurement({
      label: 'With the overview open',
      unit: 'cores',
      samples: overviewOpenResults.map(({ cpuCores }) => cpuCores),
      peer: stockCpuCores,
      target: { atMost: 0.5 },
    }),
    createMeasurement({
      label: 'With no page open',
      unit: 'cores',
      samples: ingestOnlyResults.map(({ cpuCores }) => cpuCores),
      peer: stockCpuCores,
    }),
    createMeasurement({
      label: 'With no page open',
      unit: 'ms to a 200',
      samples: ingestOnlyResults.flatMap(({ latenciesMs }) => latenciesMs),
      peer: { name: 'stock Collector', samples: stockResults.flatMap(({ latenciesMs }) => latenciesMs) },
    }),
    createMeasurement({
      label: 'Throughout',
      unit: 'peak resident MB',
      samples: [readPeakMemoryMegabytes(advisorscope.processes[0]!)],
    }),
  ];
}

/** Sends `CALLS_PER_SECOND` requests per second on a fixed schedule, without waiting for earlier responses. */
async function applyLoad(
  pipeline: Pipeline,
  { seed, durationSeconds, isOverviewOpen = false }: LoadOptions,
): Promise<LoadResult> {
  const conversationCount = (durationSeconds * CALLS_PER_SECOND) / TURNS_PER_CONVERSATION;
  const calls = Array.from({ length: conversationCount }, (_, index) =>
    generateConversation(`${seed}/${index}`, 0),
  ).flat();

  const initialCpuSeconds = pipeline.readCpuSeconds();
  const startTime = performance.now();
  const pendingPageRequests = isOverviewOpen ? simulateOverviewPage(pipeline.url, durationSeconds) : undefined;
  const pendingLatencies: Array<Promise<number>> = [];
  for (const [callIndex, call] of calls.entries()) {
    const scheduledTime = startTime + (callIndex * 1000) / CALLS_PER_SECOND;
    await sleep(Math.max(0, scheduledTime - performance.now()));
    const serviceIndex = Math.floor(callIndex / TURNS_PER_CONVERSATION) % SERVICE_COUNT;
    const body = encodeOtlpJson([withEndTime(call, Date.now())], `service-${serviceIndex}`);
    const request = { method: 'POST', headers: { 'content-type': 'application/json' }, body };
    pendingLatencies.push(measureDurationMs(async () => (await fetch(`${pipeline.url}/v1/traces`, request)).text()));
  }
  const [latenciesMs] = await Promise.all([Promise.all(pendingLatencies), pendingPageRequests]);

  const cpuSeconds = pipeline.readCpuSeconds() - initialCpuSeconds;
  const elapsedSeconds = (performance.now() - startTime) / 1000;
  return { calls, cpuCores: cpuSeconds / elapsedSeconds, latenciesMs };
}

async function simulateOverviewPage(serverUrl: string, durationSeconds: number): Promise<void> {
  const apiUrl = `${serverUrl}/api/viewer`;
  const [overview] = await fetchJson(`${apiUrl}/dashboards`);
  await fetchJson(`${apiUrl}/status`);
  const panelIds = new Set(overview.panels.map(getSourcePanelId));
  await Promise.all([...panelIds].map((id) => fetchJson(`${apiUrl}/${overview.uid}/panels/${id}`)));
  const pollingEndTime = Date.now() + (durationSeconds - ALERT_POLL_MARGIN_SECONDS) * 1000;
  while (Date.now() < pollingEndTime) {
    await fetchJson(`${apiUrl}/alerts`);
    await sleep(ALERT_POLL_INTERVAL_MS);
  }
}

/** Returns a copy of `call` with all timestamps shifted so that the call ends at `endTime`. */
function withEndTime(call: Call, endTime: number): Call {
  const offsetMs = endTime - call.endTime;
  return JSON.parse(JSON.stringify(call), (key, value) => (TIMESTAMP_KEYS.includes(key) ? value + offsetMs : value));
}
