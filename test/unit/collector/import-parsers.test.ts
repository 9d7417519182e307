import { describe, expect, test } from 'vitest';
import { FileContext } from '../../../collector/import/file-context';
import { describeSupportedFormats, findRecordParser, RECORD_PARSERS } from '../../../collector/import/parsers';
import { RecordReader } from '../../../collector/import/records';
import { SpanBatch } from '../../../collector/otlp/span-batch';
import { InvalidInputError } from '../../../common/errors';
import type { Call } from '../../../instrumentation/call';
import { createCall, encodeOtlpJson, REFERENCE_TIME } from '../../support/calls';
import { createTextResponse, toStreamEvents } from '../../support/messages';

const FALLBACK_TIME_MS = REFERENCE_TIME - 60_000;
const TIMESTAMP = new Date(REFERENCE_TIME).toISOString();

const RESPONSE = createTextResponse();
const TRANSCRIPT_LINE = { type: 'assistant', sessionId: 'session-1', timestamp: TIMESTAMP, message: RESPONSE };
const OTLP_REQUEST = JSON.parse(encodeOtlpJson([createCall(RESPONSE)]));
const BATCH_RESULT = { custom_id: 'request-1', result: { type: 'succeeded', message: RESPONSE } };
const STREAM_EVENTS = toStreamEvents(RESPONSE);
const MESSAGE_START_EVENT = STREAM_EVENTS[0];
const API_ERROR = { type: 'error', error: { type: 'overloaded_error' } };

const RECORD_BY_PARSER_NAME = {
  transcript: TRANSCRIPT_LINE,
  'OTLP/JSON': OTLP_REQUEST,
  'batch result': BATCH_RESULT,
  'stream event': MESSAGE_START_EVENT,
  'API error': API_ERROR,
  response: RESPONSE,
};

function createReader() {
  const calls: Call[] = [];
  const batch = new SpanBatch();
  const context = new FileContext('/records.jsonl', FALLBACK_TIME_MS, {
    addCall: (call) => calls.push(call),
    addSpans: (addToBatch) => addToBatch(batch),
  });
  return { reader: new RecordReader(context), context, calls, batch };
}

function readRecords(...records: unknown[]) {
  const { reader, calls, batch } = createReader();
  for (const record of records) reader.readRecord(record, 0);
  reader.end();
  return { calls, batch, hasRecognizedRecord: reader.hasRecognizedRecord };
}

/** Lists every parser that matches `record` after `precedingRecords` have been read, in order of precedence. */
function listMatchingParsers(record: any, precedingRecords: unknown[] = []) {
  const { reader, context } = createReader();
  for (const precedingRecord of precedingRecords) reader.readRecord(precedingRecord, 0);
  return RECORD_PARSERS.filter((parser) => parser.matchesRecord(record, context)).map((parser) => parser.name);
}

describe('formats', () => {
  test('has an example record for every parser', () => {
    expect(Object.keys(RECORD_BY_PARSER_NAME)).toEqual(RECORD_PARSERS.map((parser) => parser.name));
  });

  test.each(Object.entries(RECORD_BY_PARSER_NAME))(
    'selects the %s parser for its example record',
    (expectedName, record) => {
      expect(findRecordParser(record, createReader().context)?.name).toBe(expectedName);
    },
  );

  test('lists every format for the error message', () => {
    expect(describeSupportedFormats()).toBe('transcript, OTLP/JSON, batch result, stream event, API error or response');
  });

  test('reads a transcript line', () => {
    expect(readRecords(TRANSCRIPT_LINE).calls).toMatchObject([
      { source: 'transcript', startTime: REFERENCE_TIME, response: { id: RESPONSE.id } },
    ]);
  });

  test('reads OTLP/JSON into the span batch', () => {
    const { calls, batch } = readRecords(OTLP_REQUEST);
    expect(calls).toEqual([]);
    expect(batch.steps).toHaveLength(1);
  });

  test('reads a batch result, and skips a request that expired', () => {
    const expiredResult = { custom_id: 'request-2', result: { type: 'expired' } };
    expect(readRecords(BATCH_RESULT, expiredResult).calls).toMatchObject([
      { source: 'file', response: { id: RESPONSE.id, serviceTier: 'batch' } },
    ]);
  });

  test('reads the events of a stream as one call, and skips a ping outside the stream', () => {
    expect(readRecords({ type: 'ping' }, ...STREAM_EVENTS, { type: 'ping' }).calls).toMatchObject([
      { response: { id: RESPONSE.id, status: 'complete' } },
    ]);
  });

  test('reads each API error as a failed call, with a distinct and deterministic ID', () => {
    const { calls } = readRecords(API_ERROR, API_ERROR);
    const failedCall = { response: { status: 'failed', error: 'overloaded_error' } };
    expect(calls).toMatchObject([failedCall, failedCall]);
    expect(calls[0]!.fallbackId).not.toBe(calls[1]!.fallbackId);
    expect(readRecords(API_ERROR, API_ERROR).calls).toEqual(calls);
  });

  test('reads a response without a timestamp at the fallback time', () => {
    expect(readRecords(RESPONSE).calls).toMatchObject([
      { source: 'file', startTime: FALLBACK_TIME_MS, timeEstimated: true, response: { id: RESPONSE.id } },
    ]);
  });

  test.each(['response', 'message', 'body'])(
    'reads a response in the %s field of a log record with a session ID',
    (field) => {
      expect(readRecords({ session_id: 'session-1', timestamp: TIMESTAMP, [field]: RESPONSE }).calls).toMatchObject([
        { source: 'file', startTime: REFERENCE_TIME, timeEstimated: false, response: { id: RESPONSE.id } },
      ]);
    },
  );
});

describe('records that match several parsers', () => {
  test('reads an assistant line as a transcript, not as a wrapped response', () => {
    expect(listMatchingParsers(TRANSCRIPT_LINE)).toEqual(['transcript', 'response']);
  });

  test('does not count an error line of a transcript as a failed call', () => {
    const errorLine = { ...API_ERROR, sessionId: 'session-1' };
    expect(listMatchingParsers(errorLine)).toEqual(['transcript', 'API error']);
    expect(readRecords(errorLine).calls).toEqual([]);
  });

  test('reads message_start as a stream event, not as a wrapped response', () => {
    expect(listMatchingParsers(MESSAGE_START_EVENT)).toEqual(['stream event', 'response']);
  });

  test('reads an error in an open stream as the end of that call, and a later error as a call of its own', () => {
    expect(listMatchingParsers(API_ERROR, [MESSAGE_START_EVENT])).toEqual(['stream event', 'API error']);
    const { calls } = readRecords(MESSAGE_START_EVENT, API_ERROR, API_ERROR);
    expect(calls.map((call) => call.response.id)).toEqual([RESPONSE.id, undefined]);
    expect(calls[0]!.response.error).toBe('overloaded_error');
  });
});

describe('invalid records', () => {
  const invalidResponse = { ...RESPONSE, usage: { ...RESPONSE.usage, input_tokens: 'many' } };

  test('ignores a record of an unknown format without token counts', () => {
    expect(readRecords({ level: 'info' })).toMatchObject({ calls: [], hasRecognizedRecord: false });
  });

  test.each([
    ['a value that is not an object', 7, 'not a JSON object'],
    ['token counts in an unknown format', { metrics: { input_tokens: 1 } }, 'not in a supported format'],
    ['a transcript line with an invalid count', { ...TRANSCRIPT_LINE, message: invalidResponse }, 'input_tokens'],
    ['a batch result with an invalid count', { ...BATCH_RESULT, result: { message: invalidResponse } }, 'input_tokens'],
    ['a stream event with an invalid count', { ...MESSAGE_START_EVENT, message: invalidResponse }, 'input_tokens'],
    ['a response with an invalid count', invalidResponse, 'input_tokens'],
    ['a timestamp without a UTC offset', { timestamp: '2026-12-15T12:00:00', response: RESPONSE }, 'timestamp'],
  ])('rejects %s', (_, record, expectedMessage) => {
    expect(() => readRecords(record)).toThrow(InvalidInputError);
    expect(() => readRecords(record)).toThrow(expectedMessage);
  });
});
