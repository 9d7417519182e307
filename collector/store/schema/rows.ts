/*
 * Encodes rows for `step_log`, which has one row for each step of a call. An observation is one source's report of a
 * call; the same call may be observed several times, for example by the SDK and again in a transcript.
 */
import { SLOT, type DecodedSpan } from '../../otlp/span';
import type { PipelineEvent, SpanBatch, TaskResult } from '../../otlp/span-batch';
import type { InsertTarget } from '../engine/engine';
import { COLUMN_NAMES, COLUMNS, type Column, type StepRow } from './columns';
import { RowBinaryWriter } from './row-binary-writer';

// Stored name: `opens_call` marks a call's first step.

/** The values of the `form` column. `form < ROW_TYPE.merged` selects ingested rows; the others are correction rows. */
export const ROW_TYPE = {
  /** A step of an observation whose steps all arrived together. */
  complete: 0,
  /** A step that arrived without the other steps of its observation. */
  partial: 1,
  /** A step of a call that the aggregator has merged from several observations or partial rows. */
  merged: 2,
  /** Marks the rows that have its `call_id`, `time` and `trace_id`, in the batch named by its `hides` column, as superseded. */
  tombstone: 3,
} as const;

/** The columns that describe a row's call, so that no query has to read the call's other rows. */
const CALL_SUMMARY_COLUMNS = ['form', 'opens_call', 'price_keys'];

export const ROW_COLUMNS = [...COLUMN_NAMES, ...CALL_SUMMARY_COLUMNS];

/** For ingested rows. ClickHouse generates their `batch` column. */
export const INGEST_TARGET: InsertTarget = {
  table: 'step_log',
  format: 'RowBinary',
  columns: ROW_COLUMNS,
  isNewData: true,
};

export const CORRECTION_TARGET: InsertTarget = {
  ...INGEST_TARGET,
  isNewData: false,
  columns: [...ROW_COLUMNS, 'batch', 'hides'],
};

/** The SELECT list that reads a `StepRow` from `step_log` rows with the table alias `s`. */
export const STEP_ROW_SELECT_LIST = COLUMN_NAMES.map((name) => {
  const expression = COLUMNS[name].type === 'time' ? `toUnixTimestamp64Milli(s.${name})` : `s.${name}`;
  return `${expression} AS ${name}`;
}).join(', ');

const COLUMN_LIST: Column[] = Object.values(COLUMNS);
/** Columns that have the same value in all steps of an observation. */
const OBSERVATION_KEY_COLUMNS: Column[] = [COLUMNS.call_id, COLUMNS.time, COLUMNS.rank];
const TYPICAL_ROW_BYTES = 320;

/** A `SpanBatch` whose steps are encoded for `INGEST_TARGET`. */
export interface EncodedBatch {
  rows: Uint8Array;
  pipelineEvents: PipelineEvent[];
  results: TaskResult[];
}

/** The rows to add so that each call is counted once. */
export interface Corrections {
  /** The calls to add, each as its steps. */
  merged: StepRow[][];
  /** The rows to turn into tombstones. `batch` is the ID of the batch that contains the superseded rows. */
  superseded: Array<StepRow & { batch: string }>;
}

export function encodeBatch({ steps, pipelineEvents, results }: SpanBatch): EncodedBatch {
  return { rows: encodeSpanRows(steps), pipelineEvents, results };
}

function encodeSpanRows(spans: DecodedSpan[]): Buffer {
  const writer = new RowBinaryWriter(spans.length * TYPICAL_ROW_BYTES);
  let startIndex = 0;
  while (startIndex < spans.length) {
    const completeObservation = findCompleteObservation(spans, startIndex);
    const rowType = completeObservation ? ROW_TYPE.complete : ROW_TYPE.partial;
    const callSpans = completeObservation ?? [spans[startIndex]!];
    const priceKeys = formatPriceKeys(callSpans.map((span) => COLUMNS.price_key.getValue(span)));
    for (const span of callSpans) {
      for (const column of COLUMN_LIST) writer.writeValue(column.type, column.getValue(span));
      writeCallSummary(writer, rowType, span === callSpans[0], priceKeys);
    }
    startIndex += callSpans.length;
  }
  return writer.getBytes();
}

/** Encodes rows for `INGEST_TARGET`, with each of `steps` as a complete call. */
export function encodeSingleStepRows(steps: StepRow[]): Buffer {
  const writer = new RowBinaryWriter(steps.length * TYPICAL_ROW_BYTES);
  for (const step of steps) {
    writeStepColumns(writer, step);
    writeCallSummary(writer, ROW_TYPE.complete, true, formatPriceKeys([step.price_key]));
  }
  return writer.getBytes();
}

/** Encodes rows for `CORRECTION_TARGET`. */
export function encodeCorrectionRows({ merged, superseded }: Corrections, batchId: bigint): Buffer {
  const writer = new RowBinaryWriter((merged.length + superseded.length) * TYPICAL_ROW_BYTES);
  const writeBatchColumns = (supersededBatchId: bigint): void => {
    writer.writeUInt64(batchId);
    writer.writeUInt64(supersededBatchId);
  };
  for (const callSteps of merged) {
    const priceKeys = formatPriceKeys(callSteps.map((step) => step.price_key));
    for (const step of callSteps) {
      writeStepColumns(writer, step);
      writeCallSummary(writer, ROW_TYPE.merged, step === callSteps[0], priceKeys);
      writeBatchColumns(0n);
    }
  }
  for (const step of superseded) {
    writeStepColumns(writer, step);
    writeCallSummary(writer, ROW_TYPE.tombstone, false, '');
    writeBatchColumns(BigInt(step.batch));
  }
  return writer.getBytes();
}

function writeStepColumns(writer: RowBinaryWriter, step: StepRow): void {
  for (const name of COLUMN_NAMES) writer.writeValue(COLUMNS[name].type, step[name]);
}

/** Writes the `CALL_SUMMARY_COLUMNS`. */
function writeCallSummary(writer: RowBinaryWriter, rowType: number, isFirstStep: boolean, priceKeys: string): void {
  writer.writeUInt8(rowType);
  writer.writeUInt8(Number(isFirstStep));
  writer.writeString(priceKeys);
}

/** Formats the `price_keys` column: the distinct non-empty keys in sorted order, each followed by a comma. */
function formatPriceKeys(priceKeys: string[]): string {
  const distinctKeys = priceKeys.length === 1 ? priceKeys : [...new Set(priceKeys)].toSorted();
  return distinctKeys.reduce((list, key) => (key ? `${list}${key},` : list), '');
}

/** Returns the spans that start at `startIndex`, if they are all the steps of one observation, in order. */
function findCompleteObservation(spans: DecodedSpan[], startIndex: number): DecodedSpan[] | undefined {
  const firstSpan = spans[startIndex]!;
  const stepCount = firstSpan.attributes[SLOT.stepCount] as number;
  if (firstSpan.attributes[SLOT.stepIndex] !== 0 || stepCount === 0) return undefined;
  const observation = [firstSpan];
  for (let stepIndex = 1; stepIndex < stepCount; stepIndex++) {
    const span = spans[startIndex + stepIndex];
    const isNextStep =
      span?.attributes[SLOT.stepIndex] === stepIndex &&
      span.traceId === firstSpan.traceId &&
      span.resource === firstSpan.resource &&
      OBSERVATION_KEY_COLUMNS.every((column) => column.getValue(span) === column.getValue(firstSpan));
    if (!isNextStep) return undefined;
    observation.push(span);
  }
  return observation;
}
