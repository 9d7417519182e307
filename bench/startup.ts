/** Measures the CPU time that tracing adds to a process that makes one call, and the installed size of the packages. */
import assert from 'node:assert';
import { execSync } from 'node:child_process';
import { join } from 'node:path';
import { createTempDirectory, ROOT } from '../test/support/paths';
import { startMockCollector } from '../test/support/servers';
import { createRequest, createResponseCycle } from './api-payloads';
import { createMeasurement, runInterleaved, subtractBaseline, type Measurement } from './measurements';
import { AGENT_PATH, writeWorkloadFile } from './overhead';
import { measureCommandCpuMs } from './resource-usage';

const ROUND_COUNT = 41;
/** The packages that the Anthropic SDK's built-in tracing needs in order to export spans. */
const PEER_PACKAGES = [
  '@opentelemetry/api',
  '@opentelemetry/sdk-trace',
  '@opentelemetry/context-async-hooks',
  '@opentelemetry/exporter-trace-otlp-http',
];

export async function runStartupBenchmark(scale: number): Promise<Measurement[]> {
  const workloadPath = writeWorkloadFile({ small: { request: createRequest(), responses: createResponseCycle() } });
  const collector = await startMockCollector();

  async function measureAgentCpuMs(tracingVariant: string, expectedSpanCount: number): Promise<number> {
    const command = [process.execPath, AGENT_PATH, tracingVariant, 'export', workloadPath, 'once'];
    const cpuMs = await measureCommandCpuMs(command, { env: { OTEL_EXPORTER_OTLP_ENDPOINT: collector.url } });
    assert.equal(collector.listSpans().length, expectedSpanCount);
    collector.requests.length = 0;
    return cpuMs;
  }

  const samples = await runInterleaved(Math.ceil(ROUND_COUNT * scale), {
    untraced: () => measureAgentCpuMs('none', 0),
    advisorscope: () => measureAgentCpuMs('register', 2),
    sdk: () => measureAgentCpuMs('sdk', 1),
  });
  const peerPackageSpecs = await Promise.all(PEER_PACKAGES.map(getInstalledPackageSpec));
  return [
    createMeasurement({
      label: 'Start, one call and exit',
      unit: 'added CPU ms',
      samples: subtractBaseline(samples.advisorscope, samples.untraced),
      peer: { name: "SDK's tracing and exporter", samples: subtractBaseline(samples.sdk, samples.untraced) },
      target: { atMost: 0.5 },
    }),
    createMeasurement({
      label: 'Installed with @opentelemetry/api',
      unit: 'MB',
      samples: [measureInstalledMegabytes([join(ROOT, 'instrumentation')])],
      target: { atMost: 3 },
    }),
    createMeasurement({
      label: "The peer's packages installed",
      unit: 'MB',
      samples: [measureInstalledMegabytes(peerPackageSpecs)],
    }),
  ];
}

/** Returns `name@version` for the version of the package that this repository has installed. */
async function getInstalledPackageSpec(packageName: string): Promise<string> {
  const { version } = await import(join(ROOT, 'node_modules', packageName, 'package.json'));
  return `${packageName}@${version}`;
}

/** Installs `packageSpecs` into an empty directory, and returns the size of its node_modules. */
function measureInstalledMegabytes(packageSpecs: string[]): number {
  const cwd = createTempDirectory();
  const quotedSpecs = packageSpecs.map((spec) => `'${spec}'`).join(' ');
  execSync(`npm install --prefix . --install-links --silent ${quotedSpecs}`, { cwd });
  const sizeBytes = parseInt(execSync('du -sb node_modules', { cwd }).toString());
  return sizeBytes / 1e6;
}
