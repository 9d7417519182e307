// The part of the instrumentation that the collector, the server, the CLI and the demo use. The public API is index.ts.
export { ATTR, RESOURCE_ATTR, RESULT_EVALUATION_NAME, SCOPE_NAME, TAG_PREFIX, type Attributes } from './attributes';
export { isExecutorMessage, type Call } from './call';
export { createClaudeCodeRedirect } from './claude-code/proxy-redirect';
export { LINEAGE_PREFIX, SESSION_TOTAL_KIND } from './claude-code/session-total';
export {
  createFileProgress,
  FILE_PROGRESS_FORMAT,
  findValidCheckpoint,
  isFileUnchanged,
  type FileProgress,
  type FileStatus,
} from './claude-code/transcript-progress';
export { TranscriptReader, type TranscriptCheckpoint } from './claude-code/transcript-reader';
export { BATCH_METADATA_TTL_MS } from './conversation/batch-metadata';
export { isToolUseId } from './conversation/correlation-keys';
export { createBudget, withConversation } from './conversation/scope';
export { Journal, type JournalEntry } from './export/journal';
export { isRetryableStatus, OtlpClient, type HttpResponse } from './export/otlp-client';
export { DEMO_WARNING_PREFIX, ExportQueue, type ExportResult } from './export/queue';
export { DEFAULT_ENDPOINT, normalizeCollectorUrl, readDestination, readResourceAttributes } from './export/settings';
export { buildCallSpans, buildResultSpan, type AttributeList, type SpanData } from './export/span-builder';
export { createFailedResponse, parseBatchResult } from './parse/batch-results';
export type { BodyObserver } from './parse/body-observer';
export { BodyCollector, MAX_OBSERVED_BYTES } from './parse/json-body';
export { MessageReader } from './parse/message-reader';
export { classifyEndpoint, parseServerAddress } from './parse/request';
export { RetryWindow } from './patch/retry-window';
export { patchSdkClient } from './patch/sdk-client';
export { Recorder, type CallContext, type OpenCall } from './recorder';
export { mergeTags, NO_TAGS, parseKeyValueList, resolveCommandTags, type Tags } from './tags';
export { createFileAtomically, writeFileAtomically } from './util/atomic-write';
export { BoundedCache } from './util/bounded-cache';
export { generateRandomId, hashText } from './util/ids';
export { asArray, asCount, asIdentifier, asObject, parseObject, type JsonObject } from './util/json';
export { LineSplitter, MAX_LINE_BYTES } from './util/line-splitter';
export { fromStored, toStored, type StoredFormat } from './util/stored-format';
export { normalizeIsoTime, parseTimestamp } from './util/timestamp';
export { runIgnoringErrors, runWithErrorWarning, warnOnce } from './util/warnings';
