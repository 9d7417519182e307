// Records how much of a file has been read, so that `import` and the Claude Code hook read only what was appended to it.
import { closeSync, openSync, readSync } from 'node:fs';
import { hashText } from '../util/ids';
import type { StoredFormat } from '../util/stored-format';
import { runIgnoringErrors } from '../util/warnings';
import { CHECKPOINT_FORMAT, type TranscriptCheckpoint } from './transcript-reader';

/** The content hash covers this many bytes at the start of the file, and as many before the checkpoint's offset. */
const HASHED_RANGE_BYTES = 512;

export interface FileStatus {
  path: string;
  /** In bytes. */
  size: number;
  /** In epoch milliseconds. */
  modifiedTime: number;
}

export interface FileProgress {
  /** The size and modification time of the file when it was read. */
  fileSignature: string;
  /** Where to resume a transcript. `contentHash` distinguishes a file that has grown from one that was replaced. */
  checkpoint?: TranscriptCheckpoint & { contentHash: string };
}

/** The strings are the JSON keys that existing state files have. */
export const FILE_PROGRESS_FORMAT: StoredFormat<FileProgress> = {
  fileSignature: 'stamp',
  checkpoint: ['bookmark', { ...CHECKPOINT_FORMAT, contentHash: 'sample' }],
};

export function createFileProgress(file: FileStatus, checkpoint: TranscriptCheckpoint | undefined): FileProgress {
  const contentHash = checkpoint && hashContentBefore(file, checkpoint.offset);
  return {
    fileSignature: getFileSignature(file),
    checkpoint: contentHash ? { ...checkpoint, contentHash } : undefined,
  };
}

export function isFileUnchanged(file: FileStatus, progress: FileProgress | undefined): boolean {
  return progress?.fileSignature === getFileSignature(file);
}

/** Returns where to resume reading `file`, or undefined if it must be read from the start. */
export function findValidCheckpoint(
  file: FileStatus,
  progress: FileProgress | undefined,
): TranscriptCheckpoint | undefined {
  const checkpoint = progress?.checkpoint;
  if (!checkpoint) return undefined;
  return hashContentBefore(file, checkpoint.offset) === checkpoint.contentHash ? checkpoint : undefined;
}

function getFileSignature(file: FileStatus): string {
  return `${file.size}:${file.modifiedTime}`;
}

/**
 * Hashes the first and the last HASHED_RANGE_BYTES of the bytes before `offset`. Returns undefined if the file is
 * unreadable or does not start with `{"`: in a compressed or UTF-16 file, `offset` is not a position in the file.
 */
function hashContentBefore(file: FileStatus, offset: number): string | undefined {
  return runIgnoringErrors(() => {
    const fileDescriptor = openSync(file.path, 'r');
    const bytes = Buffer.alloc(2 * HASHED_RANGE_BYTES);
    const rangeBytes = Math.min(offset, HASHED_RANGE_BYTES);
    try {
      readSync(fileDescriptor, bytes, 0, rangeBytes, 0);
      readSync(fileDescriptor, bytes, HASHED_RANGE_BYTES, rangeBytes, offset - rangeBytes);
    } finally {
      closeSync(fileDescriptor);
    }
    const content = bytes.toString('latin1');
    return content.startsWith('{"') ? hashText(content) : undefined;
  });
}
