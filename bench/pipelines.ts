/**
 * Starts the two ingest pipelines that the benchmarks compare: advisorscope, and the stock (unmodified) OpenTelemetry
 * Collector with its ClickHouse exporter.
 */
import assert from 'node:assert';
import { openServerEngine } from '../collector/store/engine/clickhouse-server';
import type { Engine } from '../collector/store/engine/engine';
import { createTempDirectory } from '../test/support/paths';
import { findFreePort, startCollector } from '../test/support/processes';
import { startClickHouseAdapter, startOtelCollector } from '../test/support/services';
import { computeExpectedTotals } from '../test/support/workload';
import { readCpuSeconds, readMainThreadCpuSeconds, type MeasuredProcess } from './resource-usage';
import { sendTraffic, type Traffic } from './traffic';
import { assertClose, fetchJson, waitUntil } from './util';

export const KAFKA_TOPICS = { advisorscope: 'advisorscope', stock: 'stock' };
export const MAX_KAFKA_MESSAGE_BYTES = 4_000_000;

export interface Pipeline {
  /** The base URL of the HTTP server. Without Kafka, this is also the OTLP endpoint. */
  url: string;
  /** All processes except the Kafka broker. */
  processes: MeasuredProcess[];
  /** Returns the CPU time that `processes` have used, excluding the JavaScript of the ClickHouse HTTP adapter. */
  readCpuSeconds(): number;
  /** Sends `traffic`, waits until it can be queried, and asserts that all of it was stored. */
  ingest(traffic: Traffic): Promise<void>;
}

export interface StockPipeline extends Pipeline {
  /** Connected to the database that has the `otel_traces` table. */
  engine: Engine;
}

interface AdvisorscopePipelineOptions {
  /** If set, a receiver process and a consumer process communicate through this Kafka broker. */
  brokerAddress?: string;
  dataDirectory?: string;
}

interface StockPipelineOptions {
  /** If set, a producing Collector and a consuming Collector communicate through this Kafka broker. */
  brokerAddress?: string;
  /** If true, a request is acknowledged only after its spans are on disk, as in advisorscope. */
  isDurable?: boolean;
}

export async function startAdvisorscopePipeline({
  brokerAddress,
  dataDirectory = createTempDirectory(),
}: AdvisorscopePipelineOptions = {}): Promise<Pipeline> {
  const buildKafkaArgs = (role: string): string[] =>
    brokerAddress ? ['--kafka', brokerAddress, '--kafka-topic', KAFKA_TOPICS.advisorscope, '--role', role] : [];
  const storeServer = await startCollector(['--data', dataDirectory, ...buildKafkaArgs('consumer')]);
  const receiver = brokerAddress ? await startCollector(buildKafkaArgs('receiver')) : storeServer;
  const processes = brokerAddress ? [storeServer, receiver] : [storeServer];

  let expectedSpanCount = 0;
  return {
    url: storeServer.url,
    processes,
    readCpuSeconds: () => readCpuSeconds(processes),
    async ingest(traffic) {
      const initialCost = await fetchTotalCost(storeServer.url);
      await sendTraffic(receiver.url, traffic);
      // The receiver forwards only the step spans to Kafka, not the call spans.
      expectedSpanCount += brokerAddress ? traffic.spanCount - traffic.calls.length : traffic.spanCount;
      await waitUntil(
        `advisorscope has accepted ${expectedSpanCount} spans`,
        async () => (await storeServer.fetchMetric('spans_accepted')) >= expectedSpanCount,
      );
      const { executor, advisor } = computeExpectedTotals(traffic.calls);
      assertClose(await fetchTotalCost(storeServer.url), initialCost + executor + advisor);
    },
  };
}

/** Reads the overview's total cost as the viewer does: after a status request, which refreshes the rollups. */
async function fetchTotalCost(url: string): Promise<number> {
  await fetchJson(`${url}/api/viewer/status`);
  const { columns, rows } = await fetchJson(
    `${url}/api/viewer/advisorscope-overview/panels/1?from=2020-01-01&to=2099-01-01`,
  );
  return rows[0][columns.findIndex(({ name }: any) => name === 'Spend: total')];
}

/** The stock Collector writes through the ClickHouse HTTP adapter, so both pipelines use the same engine, chdb. */
export async function startStockPipeline({
  brokerAddress,
  isDurable = false,
}: StockPipelineOptions = {}): Promise<StockPipeline> {
  const adapter = await startClickHouseAdapter();
  const engine = await openServerEngine({ url: `${adapter.url}/otel` });
  const endpoint = `127.0.0.1:${await findFreePort()}`;
  const otlpReceiver = { otlp: { protocols: { http: { endpoint } } } };
  const clickHouseExporter = buildClickHouseExporterConfig(adapter.url, isDurable);
  const collectors = brokerAddress
    ? [
        await startStockCollector(otlpReceiver, buildKafkaExporterConfig(brokerAddress)),
        await startStockCollector(buildKafkaReceiverConfig(brokerAddress), clickHouseExporter),
      ]
    : [await startStockCollector(otlpReceiver, clickHouseExporter)];
  if (isDurable) {
    await engine.execute('ALTER TABLE otel_traces MODIFY SETTING fsync_after_insert = 1, fsync_part_directory = 1');
  }

  const url = `http://${endpoint}`;
  const processes = [...collectors, adapter.getProcess()];
  const countStoredSpans = async (): Promise<number> =>
    (await engine.query<any>('SELECT count() AS spans FROM otel_traces')).data[0].spans;
  return {
    engine,
    url,
    processes,
    readCpuSeconds: () => readCpuSeconds(processes) - readMainThreadCpuSeconds(adapter.getProcess()),
    async ingest(traffic) {
      const expectedSpanCount = (await countStoredSpans()) + traffic.spanCount;
      await sendTraffic(url, traffic);
      await waitUntil(
        `otel_traces has ${expectedSpanCount} spans`,
        async () => (await countStoredSpans()) >= expectedSpanCount,
      );
      assert.equal(await countStoredSpans(), expectedSpanCount);
    },
  };
}

function startStockCollector(receivers: object, exporters: object): Promise<MeasuredProcess> {
  const traces = { receivers: Object.keys(receivers), exporters: Object.keys(exporters) };
  return startOtelCollector({ receivers, exporters, service: { pipelines: { traces } } });
}

/** Batches as the exporter's README recommends. `flush_timeout` equals the time for which advisorscope batches. */
function buildClickHouseExporterConfig(clickHouseUrl: string, isDurable: boolean): object {
  return {
    clickhouse: {
      endpoint: clickHouseUrl,
      database: 'otel',
      compress: 'none',
      async_insert: false,
      timeout: '120s',
      sending_queue: {
        num_consumers: 2,
        sizer: 'items',
        queue_size: 100_000,
        block_on_overflow: true,
        wait_for_result: isDurable,
        batch: { min_size: 20_000, flush_timeout: '1s' },
      },
    },
  };
}

function buildKafkaExporterConfig(brokerAddress: string): object {
  return {
    kafka: {
      brokers: [brokerAddress],
      traces: { topic: KAFKA_TOPICS.stock },
      producer: { required_acks: -1, max_message_bytes: MAX_KAFKA_MESSAGE_BYTES },
      sending_queue: { enabled: false },
    },
  };
}

function buildKafkaReceiverConfig(brokerAddress: string): object {
  return { kafka: { brokers: [brokerAddress], traces: { topics: [KAFKA_TOPICS.stock] }, initial_offset: 'earliest' } };
}
