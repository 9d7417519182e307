/** The entry point of `npm run bench`. docs/benchmarks.md describes each benchmark and lists the results. */
import { rmSync } from 'node:fs';
import { cpus, totalmem } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { installIfStale } from '../scripts/install.js';
import { CACHE_DIRECTORY, createTempDirectory, MATRIX_DIRECTORY } from '../test/support/paths';
import { stopAllProcesses } from '../test/support/processes';
import { runCommandsBenchmark } from './commands';
import { runImportBenchmark } from './import';
import { runIngestBenchmark } from './ingest';
import type { Measurement } from './measurements';
import { formatMarkdownTable, toJsonRecord } from './output';
import { runOverheadBenchmark } from './overhead';
import { runProxyBenchmark } from './proxy';
import { runQueriesBenchmark } from './queries';
import { runStartupBenchmark } from './startup';
import { runSteadyLoadBenchmark } from './steady';
import { runStorageBenchmark } from './storage';

/**
 * @param scale The fraction of the full workload to run.
 * @throws If advisorscope or its peer returns an incorrect result.
 */
type Benchmark = (scale: number) => Promise<Measurement[]>;

const BENCHMARKS: Record<string, Benchmark> = {
  overhead: runOverheadBenchmark,
  startup: runStartupBenchmark,
  ingest: runIngestBenchmark,
  steady: runSteadyLoadBenchmark,
  queries: runQueriesBenchmark,
  storage: runStorageBenchmark,
  proxy: runProxyBenchmark,
  import: runImportBenchmark,
  commands: runCommandsBenchmark,
};

/** Runs `benchmark`, then stops its processes and removes its temporary files. */
async function runWithCleanup(benchmark: Benchmark, scale: number): Promise<Measurement[]> {
  const tempDirectory = createTempDirectory(join(CACHE_DIRECTORY, 'bench'));
  process.env.TEST_TEMP_DIRECTORY = tempDirectory;
  try {
    return await benchmark(scale);
  } finally {
    await stopAllProcesses();
    rmSync(tempDirectory, { recursive: true, force: true });
  }
}

function describeMachine(): string {
  const memoryGibibytes = Math.round(totalmem() / 2 ** 30);
  return `${cpus().length} × ${cpus()[0]?.model}, ${memoryGibibytes} GiB, Node ${process.version}`;
}

const { values: flags, positionals: requestedNames } = parseArgs({
  allowPositionals: true,
  options: { json: { type: 'boolean' }, scale: { type: 'string', default: '1' } },
});
const scale = Number(flags.scale);
const hasValidArguments = scale > 0 && requestedNames.every((name) => name in BENCHMARKS);
if (!hasValidArguments) {
  console.error(`Usage: npm run bench -- [${Object.keys(BENCHMARKS).join('|')}]… [--json] [--scale 0.1]`);
  process.exit(2);
}

installIfStale(MATRIX_DIRECTORY, '--ignore-scripts --legacy-peer-deps');
const machine = `${describeMachine()}, scale ${scale}`;
if (!flags.json) console.log(machine);

const results: Record<string, object[]> = {};
for (const name of requestedNames.length > 0 ? requestedNames : Object.keys(BENCHMARKS)) {
  const measurements = await runWithCleanup(BENCHMARKS[name]!, scale);
  if (flags.json) results[name] = measurements.map(toJsonRecord);
  else console.log(`\n## ${name}\n\n${formatMarkdownTable(measurements)}`);
}
if (flags.json) console.log(JSON.stringify({ machine, results }, null, 2));
