/** Compares the disk space per call of advisorscope and the stock Collector, for one day of traffic. */
import { DataDirectoryEngine } from '../collector/store/engine/data-directory';
import type { Engine } from '../collector/store/engine/engine';
import { compactRollups } from '../collector/store/rollup/compaction';
import { DAY_MS, REFERENCE_TIME } from '../test/support/calls';
import { createTempDirectory } from '../test/support/paths';
import { createMeasurement, type Measurement } from './measurements';
import { startAdvisorscopePipeline, startStockPipeline } from './pipelines';
import { CONVERSATIONS_PER_DAY, generateTraffic } from './traffic';

export async function runStorageBenchmark(scale: number): Promise<Measurement[]> {
  const dataDirectory = createTempDirectory();
  const advisorscope = await startAdvisorscopePipeline({ dataDirectory });
  const stock = await startStockPipeline();
  const traffic = generateTraffic({
    seed: 'storage',
    conversationCount: Math.ceil(CONVERSATIONS_PER_DAY * scale),
    startTime: REFERENCE_TIME,
    periodMs: DAY_MS * scale,
  });
  await advisorscope.ingest(traffic);
  await stock.ingest(traffic);

  const engine = await DataDirectoryEngine.open(dataDirectory);
  await compactRollups(engine);
  const advisorscopeBytes = await measureMergedSizeBytes(engine);
  const stockSpanTableBytes = await measureMergedSizeBytes(stock.engine, "table = 'otel_traces'");
  const stockTotalBytes = await measureMergedSizeBytes(stock.engine);
  await stock.engine.close();

  const callCount = traffic.calls.length;
  const commonOptions = { label: 'All our tables', unit: 'bytes a call', samples: [advisorscopeBytes / callCount] };
  return [
    createMeasurement({
      ...commonOptions,
      peer: { name: 'otel_traces', samples: [stockSpanTableBytes / callCount] },
      target: { atMost: 0.5 },
    }),
    createMeasurement({
      ...commonOptions,
      peer: { name: 'with its trace id table', samples: [stockTotalBytes / callCount] },
    }),
  ];
}

/** Fully merges the tables that match `tableCondition` in `system.parts`, and returns their total size on disk. */
async function measureMergedSizeBytes(engine: Engine, tableCondition = '1'): Promise<number> {
  const fromActiveParts = `FROM system.parts WHERE database = currentDatabase() AND active AND ${tableCondition}`;
  const { data: tables } = await engine.query(`SELECT DISTINCT table ${fromActiveParts}`);
  for (const { table } of tables) await engine.execute(`OPTIMIZE TABLE ${table} FINAL`);
  return (await engine.query<any>(`SELECT sum(bytes_on_disk) AS bytes ${fromActiveParts}`)).data[0].bytes;
}
