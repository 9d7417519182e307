/** Compares the ingest throughput per CPU-second of advisorscope and the stock Collector, with and without Kafka. */
import { HOUR_MS, REFERENCE_TIME } from '../test/support/calls';
import { startKafkaBroker } from '../test/support/kafka';
import { createMeasurement, type Measurement } from './measurements';
import {
  KAFKA_TOPICS,
  MAX_KAFKA_MESSAGE_BYTES,
  startAdvisorscopePipeline,
  startStockPipeline,
  type Pipeline,
} from './pipelines';
import { readPeakMemoryMegabytes, waitUntilIdle } from './resource-usage';
import { generateTraffic, type OtlpEncoding, type Traffic } from './traffic';

const MEASURED_ROUND_COUNT = 3;
/** Gives 135,000 calls per round. */
const CONVERSATIONS_PER_ROUND = 5400;
/** The size of the warm-up round, relative to a measured round. */
const WARM_UP_FRACTION = 0.2;

interface ComparisonOptions {
  label: string;
  scale: number;
  encoding: OtlpEncoding;
  brokerAddress?: string;
}

export async function runIngestBenchmark(scale: number): Promise<Measurement[]> {
  const protobuf = await comparePipelines({ label: 'Protobuf', scale, encoding: 'protobuf' });
  const json = await comparePipelines({ label: 'JSON', scale, encoding: 'json' });
  const brokerAddress = await startBrokerWithTopics();
  const kafka = await comparePipelines({ label: 'Protobuf through Kafka', scale, encoding: 'protobuf', brokerAddress });
  return [...protobuf, ...json, ...kafka];
}

/** Returns the broker's address. */
async function startBrokerWithTopics(): Promise<string> {
  const broker = await startKafkaBroker();
  const configEntries = [{ name: 'max.message.bytes', value: String(MAX_KAFKA_MESSAGE_BYTES) }];
  const topics = Object.values(KAFKA_TOPICS).map((topic) => ({ topic, numPartitions: 6, configEntries }));
  await broker.withAdminClient((admin) => admin.createTopics({ topics, waitForLeaders: false }));
  return broker.address;
}

async function comparePipelines({ label, scale, encoding, brokerAddress }: ComparisonOptions): Promise<Measurement[]> {
  const advisorscope = await startAdvisorscopePipeline({ brokerAddress });
  const stock = await startStockPipeline({ brokerAddress });
  const advisorscopeRates: number[] = [];
  const stockRates: number[] = [];
  for (let round = 0; round <= MEASURED_ROUND_COUNT; round++) {
    const isWarmUp = round === 0;
    const traffic = generateTraffic({
      seed: `${label}/${round}`,
      conversationCount: Math.ceil(CONVERSATIONS_PER_ROUND * scale * (isWarmUp ? WARM_UP_FRACTION : 1)),
      startTime: REFERENCE_TIME + round * HOUR_MS,
      periodMs: HOUR_MS,
      encoding,
    });
    const advisorscopeRate = await measureCallsPerCpuSecond(advisorscope, traffic);
    const stockRate = await measureCallsPerCpuSecond(stock, traffic);
    if (!isWarmUp) {
      advisorscopeRates.push(advisorscopeRate);
      stockRates.push(stockRate);
    }
  }
  const peakMemoryMegabytes = Math.max(...advisorscope.processes.map(readPeakMemoryMegabytes));

  await stock.engine.close();
  const processes = [...advisorscope.processes, ...stock.processes];
  await Promise.all(processes.map((pipelineProcess) => pipelineProcess.stop('SIGKILL')));
  return [
    createMeasurement({
      label,
      unit: 'calls a CPU-second',
      samples: advisorscopeRates,
      peer: { name: 'stock Collector', samples: stockRates },
      target: { atLeast: 2 },
    }),
    createMeasurement({ label, unit: 'peak resident MB', samples: [peakMemoryMegabytes], target: { atMost: 1000 } }),
  ];
}

async function measureCallsPerCpuSecond(pipeline: Pipeline, traffic: Traffic): Promise<number> {
  const initialCpuSeconds = pipeline.readCpuSeconds();
  await pipeline.ingest(traffic);
  await waitUntilIdle(pipeline.processes);
  return traffic.calls.length / (pipeline.readCpuSeconds() - initialCpuSeconds);
}
