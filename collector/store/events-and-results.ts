/* Writes the two tables that hold no steps: pipeline events (such as dropped calls) and task results. */
import type { PipelineEvent, TaskResult } from '../otlp/span-batch';
import { insertObjects, type Engine, type Row } from './engine/engine';

// Stored name: `notice_history` is the table of pipeline events.

export function writePipelineEvents(engine: Engine, events: PipelineEvent[]): Promise<void> {
  return insertObjects(engine, 'notice_history', events.map(convertTimeToSeconds));
}

export function writeResults(engine: Engine, results: TaskResult[]): Promise<void> {
  return insertObjects(engine, 'result_log', results.map(convertTimeToSeconds));
}

/** Converts `time` from epoch milliseconds to the decimal seconds that ClickHouse parses as DateTime64(3). */
function convertTimeToSeconds(row: PipelineEvent | TaskResult): Row {
  return { ...row, time: (row.time / 1000).toFixed(3) };
}
