/** Measures the CPU time that each kind of tracing adds to one Messages API call. */
import assert from 'node:assert';
import { join } from 'node:path';
import { writeFileTree } from '../test/support/paths';
import { startProcess } from '../test/support/processes';
import { startMockCollector } from '../test/support/servers';
import { createRequest, createResponseCycle, OUTPUT_TOKENS_PER_CYCLE, RESPONSES_PER_CYCLE } from './api-payloads';
import { createMeasurement, runInterleaved, subtractBaseline, type Measurement } from './measurements';

export const AGENT_PATH = join(import.meta.dirname, 'programs/agent.js');

const WARM_UP_ROUND_COUNT = 10;
const MEASURED_ROUND_COUNT = 60;

/** programs/tracing.js describes each variant. */
const TRACING_VARIANTS = ['none', 'register', 'provider', 'sdk', 'openinference'] as const;
type TracingVariant = (typeof TRACING_VARIANTS)[number];
type ExportMode = 'no-export' | 'export';
type MockCollector = Awaited<ReturnType<typeof startMockCollector>>;

interface Agent {
  variant: TracingVariant;
  port: number;
}

interface Workload {
  /** The number of calls per round, a multiple of `RESPONSES_PER_CYCLE`. */
  callCount: number;
  request: object;
  responses: string[][];
  shouldFlushEachCall?: boolean;
}

const WORKLOADS: Record<string, Workload> = {
  small: { callCount: 500, request: createRequest(), responses: createResponseCycle() },
  '200 KB history': {
    callCount: 100,
    request: createRequest({ historyBytes: 200_000 }),
    responses: createResponseCycle(),
  },
  'one call now and then': {
    callCount: 25,
    shouldFlushEachCall: true,
    request: createRequest(),
    responses: createResponseCycle(),
  },
  '300 deltas': { callCount: 25, request: createRequest({ stream: true }), responses: createResponseCycle(300) },
};

/** Writes the input file of programs/agent.js, and returns its path. */
export function writeWorkloadFile(workloads: object): string {
  return join(writeFileTree({ 'workloads.json': JSON.stringify(workloads) }), 'workloads.json');
}

export async function runOverheadBenchmark(scale: number): Promise<Measurement[]> {
  const workloadPath = writeWorkloadFile(WORKLOADS);
  const collector = await startMockCollector();
  const env = { OTEL_EXPORTER_OTLP_ENDPOINT: collector.url };
  const measurements: Measurement[] = [];
  for (const exportMode of ['no-export', 'export'] as const) {
    const agents = await Promise.all(
      TRACING_VARIANTS.map(async (variant) => {
        const agentProcess = startProcess(process.execPath, [AGENT_PATH, variant, exportMode, workloadPath], { env });
        const [, port] = await agentProcess.waitForOutput(/port (\d+)/);
        return { variant, port: Number(port), stop: agentProcess.stop };
      }),
    );
    for (const [workloadName, { shouldFlushEachCall }] of Object.entries(WORKLOADS)) {
      if (shouldFlushEachCall && exportMode === 'no-export') continue;
      const runners = Object.fromEntries(
        agents.map((agent) => [agent.variant, () => runRound(agent, workloadName, collector)]),
      ) as Record<TracingVariant, () => Promise<number>>;
      await runInterleaved(WARM_UP_ROUND_COUNT, runners);
      const samples = await runInterleaved(Math.ceil(MEASURED_ROUND_COUNT * scale), runners);
      measurements.push(...createOverheadMeasurements(workloadName, exportMode, samples));
    }
    await Promise.all(agents.map((agent) => agent.stop()));
  }
  return measurements;
}

/** Runs one round of a workload in `agent`, checks its results, and returns the CPU microseconds per call. */
async function runRound({ variant, port }: Agent, workloadName: string, collector: MockCollector): Promise<number> {
  const { callCount } = WORKLOADS[workloadName]!;
  const response = await fetch(`http://127.0.0.1:${port}/${workloadName}/${callCount}`);
  const { cpuMicrosecondsPerCall, outputTokens, unexportedCallCount }: any = await response.json();
  const exportedCallCount = collector.listSpans().length - collector.listStepSpans().length;
  collector.requests.length = 0;

  assert.equal(outputTokens, (callCount / RESPONSES_PER_CYCLE) * OUTPUT_TOKENS_PER_CYCLE);
  const tracedCallCount = unexportedCallCount + exportedCallCount;
  const expectedCallCount = variant === 'none' ? 0 : callCount;
  assert.equal(
    tracedCallCount,
    expectedCallCount,
    `Variant ${variant} traced ${tracedCallCount} calls, but ${expectedCallCount} were expected`,
  );
  return cpuMicrosecondsPerCall;
}

function createOverheadMeasurements(
  workloadName: string,
  exportMode: ExportMode,
  samples: Record<TracingVariant, number[]>,
): Measurement[] {
  const computeOverhead = (variant: TracingVariant): number[] => subtractBaseline(samples[variant], samples.none);
  const sdkPeer = { name: "SDK's tracing", samples: computeOverhead('sdk') };
  const openInferencePeer = { name: 'OpenInference', samples: computeOverhead('openinference') };
  const unit = 'µs a call';
  const label = `${workloadName}, ${exportMode === 'export' ? 'with' : 'without'} export`;
  const measurements = [
    createMeasurement({ label, unit, samples: computeOverhead('register'), peer: sdkPeer, target: { atMost: 0.5 } }),
    createMeasurement({ label, unit, samples: computeOverhead('register'), peer: openInferencePeer }),
  ];
  if (exportMode === 'export') {
    measurements.push(
      createMeasurement({
        label: `${workloadName}, through the application's provider`,
        unit,
        samples: computeOverhead('provider'),
        peer: sdkPeer,
      }),
    );
  }
  return measurements;
}
