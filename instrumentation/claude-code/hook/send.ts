// Exports the calls that were appended to a Claude Code session's transcripts since the hook last ran.
import { createReadStream, readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { RESOURCE_ATTR } from '../../attributes';
import type { Call } from '../../call';
import { ExportPipeline } from '../../export/pipeline';
import { DEFAULT_ENDPOINT, readDestination, readResourceAttributes } from '../../export/settings';
import { resolveCommandTags } from '../../tags';
import { hashText } from '../../util/ids';
import { parseObject } from '../../util/json';
import { LineSplitter } from '../../util/line-splitter';
import { parseTimestamp } from '../../util/timestamp';
import { runIgnoringErrors } from '../../util/warnings';
import { createFileProgress, findValidCheckpoint, isFileUnchanged, type FileStatus } from '../transcript-progress';
import { TranscriptReader, type TranscriptCheckpoint } from '../transcript-reader';
import { getHookStatePath, type HookOptions } from './options';
import { readProgressFile, writeProgressFile } from './progress-file';

/** Claude Code runs its hooks before it has written a turn's last lines, so the files are read again after this delay. */
const SECOND_READ_DELAY_MS = 1500;
const READ_CHUNK_BYTES = 1024 * 1024;

/** `projectName` is the default service name of `call`. */
type CallHandler = (call: Call, projectName: string) => void;

/** Sends the new calls in the transcript at `transcriptPath` and in those of its subagents. */
export async function sendSession(transcriptPath: string, options: HookOptions): Promise<void> {
  // The OTEL_* endpoint is ignored, because in a session it is the destination of Claude Code's own telemetry.
  const url = options.url ?? (process.env.ADVISORSCOPE_ENDPOINT || DEFAULT_ENDPOINT);
  const savedToken = runIgnoringErrors(() => readFileSync(getHookStatePath(url, 'token')!, 'utf8'));
  const token = options.token ?? savedToken ?? process.env.ADVISORSCOPE_TOKEN;
  const destination = readDestination({ ...process.env, ADVISORSCOPE_ENDPOINT: url, ADVISORSCOPE_TOKEN: token });
  const pipeline = new ExportPipeline(destination);
  const resource = readResourceAttributes(process.env, undefined);
  const tags = resolveCommandTags(options.tag);
  const enqueueCall: CallHandler = (call, projectName) => {
    const service = options.service ?? (process.env.ADVISORSCOPE_SERVICE || projectName);
    pipeline.queue.createSink({ ...resource, [RESOURCE_ATTR.service]: service }).addCall({ ...call, tags });
  };

  for (const delayMs of [0, SECOND_READ_DELAY_MS]) {
    await sleep(delayMs);
    for (const path of listSessionFiles(transcriptPath)) {
      await enqueueNewCalls(getFileStatus(path), getHookStatePath(url, hashText(path)), pipeline, enqueueCall);
    }
    await pipeline.queue.flush();
  }
  pipeline.queue.close();
}

/** @param progressPath Undefined if no state directory is writable. `file` is then read from its start. */
async function enqueueNewCalls(
  file: FileStatus,
  progressPath: string | undefined,
  pipeline: ExportPipeline,
  enqueueCall: CallHandler,
): Promise<void> {
  const progress = progressPath === undefined ? undefined : readProgressFile(progressPath, file);
  if (file.size === 0 || isFileUnchanged(file, progress)) return;
  const checkpoint = await readTranscript(file, findValidCheckpoint(file, progress), enqueueCall);

  // Progress is saved only once the calls are in the journal or at the collector. Sending a call twice changes no total.
  if (!pipeline.isDurable) await pipeline.queue.flush();
  const areCallsPersisted = pipeline.isDurable || pipeline.queue.pendingCount === 0;
  if (progressPath && areCallsPersisted) writeProgressFile(progressPath, createFileProgress(file, checkpoint));
}

function listSessionFiles(transcriptPath: string): string[] {
  const subagentDirectory = join(transcriptPath.replace(/\.jsonl$/, ''), 'subagents');
  const fileNames =
    runIgnoringErrors(() => readdirSync(subagentDirectory, { recursive: true, encoding: 'utf8' })) ?? [];
  const subagentPaths = fileNames
    .filter((name) => name.endsWith('.jsonl'))
    .map((name) => join(subagentDirectory, name));
  return [...subagentPaths, transcriptPath];
}

/** A missing file has the size 0. */
function getFileStatus(path: string): FileStatus {
  const { size = 0, mtimeMs = 0 } = runIgnoringErrors(() => statSync(path)) ?? {};
  return { path, size, modifiedTime: Math.floor(mtimeMs) };
}

/** Reads `file` from `checkpoint`, or from its start, and returns the next checkpoint. Invalid lines are skipped. */
async function readTranscript(
  file: FileStatus,
  checkpoint: TranscriptCheckpoint | undefined,
  onCall: CallHandler,
): Promise<TranscriptCheckpoint> {
  const startOffset = checkpoint?.offset ?? 0;
  const reader = new TranscriptReader(file.modifiedTime, onCall, checkpoint);
  const readLine = (bytes: Buffer, start: number, end: number): void => {
    if (reader.canSkip(bytes.subarray(start, end))) return;
    const line = parseObject(bytes.toString('utf8', start, end));
    if (line) reader.readLine(line, parseTimestamp(line.timestamp), startOffset + splitter.offset);
  };
  const splitter = new LineSplitter(readLine, () => {});
  const chunks = createReadStream(file.path, {
    start: startOffset,
    end: file.size - 1,
    highWaterMark: READ_CHUNK_BYTES,
  });
  for await (const chunk of chunks) splitter.push(chunk as Buffer);
  splitter.end();
  reader.end();
  return reader.getCheckpoint(startOffset + splitter.offset);
}
