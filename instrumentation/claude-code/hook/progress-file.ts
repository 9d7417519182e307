// The hook keeps one progress file for each transcript and collector.
import { readFileSync } from 'node:fs';
import { writeFileAtomically } from '../../util/atomic-write';
import { parseObject } from '../../util/json';
import { fromStored, toStored } from '../../util/stored-format';
import { runIgnoringErrors } from '../../util/warnings';
import { createFileProgress, FILE_PROGRESS_FORMAT, type FileProgress, type FileStatus } from '../transcript-progress';

/** Returns undefined if there is no readable progress file at `progressPath`. */
export function readProgressFile(progressPath: string, transcript: FileStatus): FileProgress | undefined {
  const stored = runIgnoringErrors(() => parseObject(readFileSync(progressPath, 'utf8')));
  if (!stored) return undefined;
  const progress = fromStored(stored, FILE_PROGRESS_FORMAT);
  if (typeof stored.size !== 'number') return progress;
  // A file of storage format 3 has the transcript's `size` instead of a signature and a content hash.
  if (transcript.size < stored.size) return undefined;
  return createFileProgress({ ...transcript, size: stored.size }, progress.checkpoint);
}

export function writeProgressFile(progressPath: string, progress: FileProgress): void {
  writeFileAtomically(progressPath, JSON.stringify(toStored(progress, FILE_PROGRESS_FORMAT)));
}
