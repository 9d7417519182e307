/** Compares `advisorscope import` and `report` with ccusage, on 1 GB and on 10 GB of generated Claude Code transcripts. */
import assert from 'node:assert';
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { SeededRandom } from '../demo/random';
import { HOUR_MS, REFERENCE_TIME } from '../test/support/calls';
import {
  createAdvisorIteration,
  createConsultationBlocks,
  createExecutorIteration,
  createMessage,
  createTextBlock,
  createToolUseBlock,
} from '../test/support/messages';
import { createTempDirectory, MATRIX_DIRECTORY, writeFileTree } from '../test/support/paths';
import { runCli, runCliJson, startCli, startCollector, startProcess } from '../test/support/processes';
import { createTranscriptLines, createUserLine } from '../test/support/transcripts';
import { generateText } from './api-payloads';
import { createMeasurement, runInterleaved, type Measurement } from './measurements';
import { measureDurationMs, pollPeakMemory, waitUntilIdle } from './resource-usage';
import { assertClose } from './util';

const CCUSAGE_PATH = join(MATRIX_DIRECTORY, 'node_modules/.bin/ccusage');
const ROUND_COUNT = 3;
const MEMORY_POLL_INTERVAL_MS = 100;

const TURNS_PER_SESSION = 100;
const TURN_INTERVAL_MS = 20_000;
const CONSULTATION_PROBABILITY = 0.12;
const PROJECT_COUNT = 20;
/** Sessions start one hour apart, and their start times wrap around after this many hours. */
const SESSION_PERIOD_HOURS = 360;

interface ComparisonResult {
  measurements: Measurement[];
  /** The peak memory of the first import in each round. */
  peakMemoryMegabytes: number[];
}

export async function runImportBenchmark(scale: number): Promise<Measurement[]> {
  const homeDirectory = createTempDirectory();
  const smallLabel = `${scale} GB`;
  const largeLabel = `${10 * scale} GB`;
  writeTranscripts(homeDirectory, 'first', 1e9 * scale);
  const smallResult = await compareWithCcusage(smallLabel, homeDirectory);
  writeTranscripts(homeDirectory, 'rest', 9e9 * scale);
  const largeResult = await compareWithCcusage(largeLabel, homeDirectory);
  return [
    ...smallResult.measurements,
    ...largeResult.measurements,
    createMeasurement({
      label: `${largeLabel}, first import`,
      unit: 'peak resident MB',
      samples: largeResult.peakMemoryMegabytes,
      peer: { name: smallLabel, samples: smallResult.peakMemoryMegabytes },
    }),
  ];
}

/** Adds at least `minBytes` of transcripts under `homeDirectory`. Each has about 1.5 MB, mostly of tool results. */
function writeTranscripts(homeDirectory: string, seed: string, minBytes: number): void {
  const random = new SeededRandom(seed);
  const sampleText = generateText(random, 100_000);
  const generateExcerpt = (maxLength: number): string => sampleText.slice(0, random.nextInteger([20, maxLength]));

  function generateExecutorIteration(): object {
    const inputTokens = random.nextInteger([1, 9]);
    const outputTokens = random.nextInteger([50, 2000]);
    const cacheReadTokens = random.nextInteger([9000, 90_000]);
    const cacheWriteTokens = random.nextInteger([0, 3000]);
    return createExecutorIteration(inputTokens, outputTokens, cacheReadTokens, cacheWriteTokens);
  }

  function generateTurnLines(sessionId: string, time: number): string[] {
    const hasConsultation = random.nextFloat() < CONSULTATION_PROBABILITY;
    const iterations = [generateExecutorIteration()];
    if (hasConsultation) {
      iterations.push(createAdvisorIteration(random.nextInteger([9000, 90_000]), 900), generateExecutorIteration());
    }
    const consultationBlocks = hasConsultation ? createConsultationBlocks() : [];
    const content = [createTextBlock(generateExcerpt(1500)), ...consultationBlocks, createToolUseBlock()];
    const body = createMessage(iterations, content, { model: 'claude-sonnet-4-6' });
    return [
      createUserLine(generateExcerpt(24_000), time, sessionId),
      ...createTranscriptLines(body, time, { sessionId }),
    ];
  }

  let writtenBytes = 0;
  for (let sessionIndex = 0; writtenBytes < minBytes; sessionIndex++) {
    const sessionId = `${seed}-${sessionIndex}`;
    const startTime = REFERENCE_TIME + (sessionIndex % SESSION_PERIOD_HOURS) * HOUR_MS;
    const lines = Array.from({ length: TURNS_PER_SESSION }, (_, turnIndex) =>
      generateTurnLines(sessionId, startTime + turnIndex * TURN_INTERVAL_MS),
    ).flat();
    const transcript = `${lines.join('\n')}\n`;
    const relativePath = `.claude/projects/project-${sessionIndex % PROJECT_COUNT}/${sessionId}.jsonl`;
    writeFileTree({ [relativePath]: transcript }, homeDirectory);
    writtenBytes += transcript.length;
  }
}

/** Times both tools on the transcripts under `homeDirectory`, and asserts that every run reports the same total cost. */
async function compareWithCcusage(label: string, homeDirectory: string): Promise<ComparisonResult> {
  const env = { HOME: homeDirectory };
  const dataDirectory = join(createTempDirectory(), 'data');
  const dataArgs = ['--data', dataDirectory];
  const reportedCosts: number[] = [];
  const peakMemoryMegabytes: number[] = [];

  async function runCcusage(): Promise<void> {
    const { stdout } = await startProcess(CCUSAGE_PATH, ['claude', 'monthly', '--offline', '--json'], { env }).done;
    reportedCosts.push(JSON.parse(stdout).totals.totalCost);
  }

  async function runFirstImport(): Promise<void> {
    const importProcess = startCli(['import', ...dataArgs], { env });
    const peakMemory = pollPeakMemory(importProcess, MEMORY_POLL_INTERVAL_MS);
    assert.equal((await importProcess.done).code, 0);
    peakMemoryMegabytes.push(peakMemory.megabytes);
  }

  async function runReport(): Promise<void> {
    const report = await runCliJson(['report', ...dataArgs]);
    reportedCosts.push(report.cost.total);
  }

  async function runImportAndReport(): Promise<void> {
    await runCli(['import', ...dataArgs], { env });
    await runReport();
  }

  const coldDurations = await runInterleaved(ROUND_COUNT, {
    ccusage: () => measureDurationMs(runCcusage),
    firstImport: () => {
      rmSync(dataDirectory, { recursive: true, force: true });
      return measureDurationMs(runFirstImport);
    },
  });

  const collector = await startCollector(dataArgs);
  await waitUntilIdle([collector]);
  const warmDurations = await runInterleaved(ROUND_COUNT, {
    ccusage: () => measureDurationMs(runCcusage),
    report: () => measureDurationMs(runReport),
    importAndReport: () => measureDurationMs(runImportAndReport),
  });
  await collector.stop();
  for (const cost of reportedCosts) assertClose(cost, reportedCosts[0]!);

  const measurements = [
    createMeasurement({
      label: `${label}, first import`,
      unit: 'ms',
      samples: coldDurations.firstImport,
      peer: { name: 'ccusage', samples: coldDurations.ccusage },
      target: { atMost: 1 },
    }),
    createMeasurement({
      label: `${label}, report with serve running`,
      unit: 'ms',
      samples: warmDurations.report,
      peer: { name: 'ccusage', samples: warmDurations.ccusage },
    }),
    createMeasurement({
      label: `${label}, import again and report`,
      unit: 'ms',
      samples: warmDurations.importAndReport,
      peer: { name: 'ccusage', samples: warmDurations.ccusage },
      target: { atMost: 0.5 },
    }),
  ];
  return { measurements, peakMemoryMegabytes };
}
