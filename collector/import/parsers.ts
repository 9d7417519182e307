// The record formats that can be imported. To support a new format, add its parser to RECORD_PARSERS.
import { InvalidInputError } from '../../common/errors';
import {
  asArray,
  asCount,
  asIdentifier,
  asObject,
  createFailedResponse,
  hashText,
  MessageReader,
  parseBatchResult,
  TranscriptReader,
  type JsonObject,
} from '../../instrumentation/internal';
import { readJsonRequest } from '../otlp/json';
import type { SpanBatch } from '../otlp/span-batch';
import type { FileContext } from './file-context';
import { parseRecordTimestamp } from './timestamp';

const TOKEN_COUNT_FIELDS = ['input_tokens', 'output_tokens', 'cache_read_input_tokens', 'cache_creation_input_tokens'];
const STREAM_EVENT_TYPE_PATTERN = /^(message_(start|delta|stop)|content_block_\w+|ping)$/;

export interface RecordParser {
  /** Names the format in the error message for a file that has no supported record. */
  name: string;
  /** Must have no side effects. */
  matchesRecord(record: JsonObject, context: FileContext): boolean;
  /**
   * Emits the calls or spans of `record` through `context`.
   * @param offset The byte offset in the file at which the current line starts.
   * @throws InvalidInputError if `record` is malformed. The message must not quote the record, which may be a prompt.
   */
  parseRecord(record: JsonObject, context: FileContext, offset: number): void;
}

/** A line of a Claude Code or Agent SDK transcript. */
const TRANSCRIPT_PARSER: RecordParser = {
  name: 'transcript',
  matchesRecord(record) {
    if (!TranscriptReader.isTranscriptLine(record)) return false;
    // A log record that wraps a response may also have a session ID. RESPONSE_PARSER reads that record.
    return getAssistantMessage(record) !== undefined || findResponseBody(record) === undefined;
  },
  parseRecord(record, context, offset) {
    context.isTranscript = true;
    const assistantMessage = getAssistantMessage(record);
    if (assistantMessage) checkTokenCounts(assistantMessage);
    const timeMs = assistantMessage || record.type === 'progress' ? parseRecordTimestamp(record.timestamp) : undefined;
    context.transcriptReader.readLine(record, timeMs, offset);
  },
};

/** An `ExportTraceServiceRequest`. */
const OTLP_JSON_PARSER: RecordParser = {
  name: 'OTLP/JSON',
  matchesRecord: (record) => 'resourceSpans' in record,
  parseRecord: (record, context) => context.target.addSpans((batch) => readSpans(record, batch)),
};

/** A line of the results of a Message Batch. */
const BATCH_RESULT_PARSER: RecordParser = {
  name: 'batch result',
  matchesRecord: (record) => 'custom_id' in record && 'result' in record,
  parseRecord(record, context) {
    checkTokenCounts(asObject(asObject(record.result)?.message) ?? {});
    const call = parseBatchResult(record, 'file', context.fallbackTimeMs, context.path);
    if (call) context.emitCall(call);
  },
};

/** An event of a streamed Messages API response. */
const STREAM_EVENT_PARSER: RecordParser = {
  name: 'stream event',
  matchesRecord: (record, context) =>
    STREAM_EVENT_TYPE_PATTERN.test(String(record.type)) || (record.type === 'error' && context.hasOpenStream),
  parseRecord(event, context) {
    if (event.type === 'ping' && !context.hasOpenStream) return;
    context.addStreamEvent(event);
    checkTokenCounts(asObject(event.message) ?? event);
  },
};

/** The body of an error response, which is recorded as a failed call. */
const API_ERROR_PARSER: RecordParser = {
  name: 'API error',
  matchesRecord: (record) => record.type === 'error',
  parseRecord(record, context) {
    const errorType = asIdentifier(asObject(record.error)?.type) ?? 'error';
    const requestId = asIdentifier(record.request_id);
    context.emitCall({
      ...context.createCommonFields(undefined),
      response: createFailedResponse('', errorType),
      fallbackId: requestId && hashText(requestId),
    });
  },
};

/** A Messages API response, or a log record that wraps one. */
const RESPONSE_PARSER: RecordParser = {
  name: 'response',
  matchesRecord: (record) => findResponseBody(record) !== undefined,
  parseRecord(record, context) {
    const responseBody = findResponseBody(record)!;
    checkTokenCounts(responseBody);
    const messageReader = new MessageReader();
    messageReader.readMessage(responseBody);
    context.emitMessage(messageReader, parseRecordTimestamp(record.timestamp));
  },
};

/**
 * The first parser that matches a record reads it. The order matters, because a record can match several parsers:
 *
 * - TRANSCRIPT_PARSER is first. A line with a session ID is not a failed call, even if its type is `error`.
 * - STREAM_EVENT_PARSER precedes API_ERROR_PARSER. An `error` event ends the open stream, and is not a second call.
 * - RESPONSE_PARSER is last. It also matches an assistant line of a transcript and a `message_start` event, whose
 *   `message` is only a part of a response.
 */
export const RECORD_PARSERS: readonly RecordParser[] = [
  TRANSCRIPT_PARSER,
  OTLP_JSON_PARSER,
  BATCH_RESULT_PARSER,
  STREAM_EVENT_PARSER,
  API_ERROR_PARSER,
  RESPONSE_PARSER,
];

export function findRecordParser(record: JsonObject, context: FileContext): RecordParser | undefined {
  return RECORD_PARSERS.find((parser) => parser.matchesRecord(record, context));
}

/** Returns the names of all formats, as "a, b or c". */
export function describeSupportedFormats(): string {
  const names = RECORD_PARSERS.map((parser) => parser.name);
  return `${names.slice(0, -1).join(', ')} or ${names.at(-1)}`;
}

function getAssistantMessage(transcriptLine: JsonObject): JsonObject | undefined {
  return transcriptLine.type === 'assistant' ? asObject(transcriptLine.message) : undefined;
}

function readSpans(request: JsonObject, batch: SpanBatch): void {
  const previousRejectedCount = batch.rejectedCount;
  readJsonRequest(request, batch);
  if (batch.rejectedCount > previousRejectedCount) {
    throw new InvalidInputError(`some spans were rejected: ${batch.firstValidationError}`);
  }
}

/**
 * Returns the Messages API response that `record` is or wraps.
 * Logs often wrap it to add a timestamp or a session ID.
 */
function findResponseBody(record: JsonObject): JsonObject | undefined {
  return [record, record.response, record.message, record.body].map(asObject).find(isResponseBody);
}

function isResponseBody(body: JsonObject | undefined): boolean {
  return body?.type === 'message' || (body?.model !== undefined && asObject(body.usage)?.input_tokens !== undefined);
}

/**
 * Throws if `message.usage` has a malformed token count. The instrumentation ignores such a count and marks the call
 * as incomplete. An import reports it instead, because the user can correct the file.
 */
function checkTokenCounts(message: JsonObject): void {
  const totalUsage = asObject(message.usage);
  for (const usage of [totalUsage, ...asArray(totalUsage?.iterations).map(asObject)]) {
    const invalidField = TOKEN_COUNT_FIELDS.find((field) => asCount(usage?.[field] ?? 0) === undefined);
    if (invalidField) throw new InvalidInputError(`${invalidField} is not a non-negative integer`);
  }
}
