/** Compares the CPU time and added latency of `advisorscope proxy` with those of a minimal pass-through proxy. */
import assert from 'node:assert';
import { once } from 'node:events';
import { Agent, request } from 'node:http';
import { join } from 'node:path';
import { text as readText } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { generateId } from '../test/support/messages';
import { startCli, startCollector, startProcess, type TestProcess } from '../test/support/processes';
import { startMockServer } from '../test/support/servers';
import { createRequest, createResponseCycle } from './api-payloads';
import {
  computeQuartiles,
  createMeasurement,
  runInterleaved,
  subtractBaseline,
  type Measurement,
} from './measurements';
import { readCpuSeconds } from './resource-usage';

interface Load {
  concurrency: number;
  callsPerClient: number;
  /** The delay between streamed events, so that each event is a separate socket write, as with the real API. */
  eventIntervalMs: number;
}

/** Where the clients send their requests, and the proxy processes whose CPU time is measured. */
interface Endpoint {
  url: string;
  processes: TestProcess[];
}

interface RoundResult {
  cpuMsPerCall: number;
  /** The median time to first byte. */
  firstByteMs: number;
}

const LOADS: Load[] = [
  { concurrency: 1, callsPerClient: 25, eventIntervalMs: 1 },
  { concurrency: 500, callsPerClient: 1, eventIntervalMs: 40 },
];
const WARM_UP_ROUND_COUNT = 1;
const MEASURED_ROUND_COUNT = 5;
const CLIENT_START_INTERVAL_MS = 2;
/** The time after the last call in which the proxy exports its last batch of spans. */
const EXPORT_DELAY_MS = 400;
/** The request header that passes `Load.eventIntervalMs` to the mock API. */
const EVENT_INTERVAL_HEADER = 'event-interval-ms';

const PASS_THROUGH_PATH = join(import.meta.dirname, 'programs/pass-through.js');
const RESPONSES = createResponseCycle(100);
const MESSAGE_STOP_EVENT = RESPONSES[0]!.at(-1)!;
const REQUEST_BODY = JSON.stringify(createRequest({ historyBytes: 50_000, stream: true }));

const httpAgent = new Agent({ keepAlive: true });

export async function runProxyBenchmark(scale: number): Promise<Measurement[]> {
  const apiUrl = await startStreamingApi();
  const collector = await startCollector();
  const proxyProcess = startCli(['proxy', '--port', '0', '--upstream', apiUrl, '--url', collector.url]);
  const passThroughProcess = startProcess(process.execPath, [PASS_THROUGH_PATH, apiUrl]);
  const directEndpoint = { url: apiUrl, processes: [] };
  const proxyEndpoint = await waitForEndpoint(proxyProcess);
  const passThroughEndpoint = await waitForEndpoint(passThroughProcess);

  const roundCount = Math.ceil(MEASURED_ROUND_COUNT * scale);
  const measurements: Measurement[] = [];
  let proxiedCallCount = 0;
  for (const load of LOADS) {
    const variants = {
      direct: () => runRound(directEndpoint, load),
      advisorscope: () => runRound(proxyEndpoint, load),
      passThrough: () => runRound(passThroughEndpoint, load),
    };
    await runInterleaved(WARM_UP_ROUND_COUNT, variants);
    measurements.push(...createLoadMeasurements(load, await runInterleaved(roundCount, variants)));
    proxiedCallCount += (WARM_UP_ROUND_COUNT + roundCount) * load.concurrency * load.callsPerClient;
  }

  await proxyProcess.stop();
  const report = await collector.fetchReport();
  assert.equal(report.calls, proxiedCallCount);
  assert.equal(report.incompleteCalls, 0);
  return measurements;
}

/** Starts a mock API that streams `RESPONSES` in rotation, each with a new message ID, and returns its URL. */
async function startStreamingApi(): Promise<string> {
  let responseCount = 0;
  const api = await startMockServer(async ({ headers }, response) => {
    // Discard the recorded requests, which would otherwise accumulate in memory.
    api.requests.length = 0;
    const events = RESPONSES[responseCount % RESPONSES.length]!;
    responseCount++;
    response.writeHead(200, { 'content-type': 'text/event-stream' });
    for (const event of events) {
      response.write(event.replace(/"msg_\w+"/, () => `"${generateId('msg')}"`));
      await sleep(Number(headers[EVENT_INTERVAL_HEADER]));
    }
    response.end();
  });
  return api.url;
}

async function waitForEndpoint(proxyProcess: TestProcess): Promise<Endpoint> {
  const [, url] = await proxyProcess.waitForOutput(/listening on (\S+)/);
  return { url: url!, processes: [proxyProcess] };
}

async function runRound({ url, processes }: Endpoint, load: Load): Promise<RoundResult> {
  const initialCpuSeconds = readCpuSeconds(processes);
  const firstByteTimesMs: number[] = [];
  const runClient = async (clientIndex: number): Promise<void> => {
    await sleep(clientIndex * CLIENT_START_INTERVAL_MS);
    for (let callIndex = 0; callIndex < load.callsPerClient; callIndex++) {
      firstByteTimesMs.push(await measureFirstByteMs(url, load.eventIntervalMs));
    }
  };
  await Promise.all(Array.from({ length: load.concurrency }, (_, clientIndex) => runClient(clientIndex)));
  await sleep(EXPORT_DELAY_MS);
  const cpuMs = (readCpuSeconds(processes) - initialCpuSeconds) * 1000;
  return { cpuMsPerCall: cpuMs / firstByteTimesMs.length, firstByteMs: computeQuartiles(firstByteTimesMs).median };
}

/** Makes one streaming call, reads the entire response, and returns the time to the first byte of its body. */
async function measureFirstByteMs(url: string, eventIntervalMs: number): Promise<number> {
  const startTime = performance.now();
  const options = { method: 'POST', agent: httpAgent, headers: { [EVENT_INTERVAL_HEADER]: eventIntervalMs } };
  const clientRequest = request(`${url}/v1/messages`, options).end(REQUEST_BODY);
  const [response] = await once(clientRequest, 'response');
  await once(response, 'readable');
  const firstByteMs = performance.now() - startTime;
  assert((await readText(response)).endsWith(MESSAGE_STOP_EVENT));
  return firstByteMs;
}

function createLoadMeasurements(
  { concurrency }: Load,
  { direct, advisorscope, passThrough }: Record<'direct' | 'advisorscope' | 'passThrough', RoundResult[]>,
): Measurement[] {
  const listCpuMs = (rounds: RoundResult[]): number[] => rounds.map(({ cpuMsPerCall }) => cpuMsPerCall);
  const listFirstByteMs = (rounds: RoundResult[]): number[] => rounds.map(({ firstByteMs }) => firstByteMs);
  const computeAddedLatency = (rounds: RoundResult[]): number[] =>
    subtractBaseline(listFirstByteMs(rounds), listFirstByteMs(direct));
  const label = `${concurrency} at once`;
  return [
    createMeasurement({
      label,
      unit: 'CPU ms a call',
      samples: listCpuMs(advisorscope),
      peer: { name: 'bare pass-through', samples: listCpuMs(passThrough) },
      target: { atMost: 1.25 },
    }),
    createMeasurement({
      label,
      unit: 'added ms to the first byte',
      samples: computeAddedLatency(advisorscope),
      peer: { name: 'bare pass-through', samples: computeAddedLatency(passThrough) },
    }),
  ];
}
