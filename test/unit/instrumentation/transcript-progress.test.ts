import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { readProgressFile, writeProgressFile } from '../../../instrumentation/claude-code/hook/progress-file';
import {
  createFileProgress,
  findValidCheckpoint,
  isFileUnchanged,
} from '../../../instrumentation/claude-code/transcript-progress';
import { createTempDirectory } from '../../support/paths';

const FIRST_LINE = '{"sessionId":"first"}\n';
const SECOND_LINE = '{"sessionId":"first","type":"assistant"}\n';
const CHECKPOINT = { offset: FIRST_LINE.length, turnCount: 1 };

function createTranscript() {
  const directory = createTempDirectory();
  const path = join(directory, 'session.jsonl');
  const writeContent = (content: string, modifiedTime = 1000) => {
    writeFileSync(path, content);
    return { path, size: content.length, modifiedTime };
  };
  return { writeContent, progressPath: join(directory, 'progress') };
}

test('a file is unchanged only while its size and modification time are', () => {
  const { writeContent } = createTranscript();
  const progress = createFileProgress(writeContent(FIRST_LINE), CHECKPOINT);
  expect(isFileUnchanged(writeContent(FIRST_LINE), progress)).toBe(true);
  expect(isFileUnchanged(writeContent(FIRST_LINE, 2000), progress)).toBe(false);
  expect(isFileUnchanged(writeContent(FIRST_LINE + SECOND_LINE), progress)).toBe(false);
  expect(isFileUnchanged(writeContent(FIRST_LINE), undefined)).toBe(false);
});

test.each([
  { change: 'grown', content: FIRST_LINE + SECOND_LINE, expectedOffset: FIRST_LINE.length },
  { change: 'replaced by a longer file', content: SECOND_LINE + SECOND_LINE, expectedOffset: undefined },
  { change: 'truncated', content: FIRST_LINE.slice(0, 5), expectedOffset: undefined },
])('a transcript that was $change resumes at $expectedOffset', ({ content, expectedOffset }) => {
  const { writeContent, progressPath } = createTranscript();
  writeProgressFile(progressPath, createFileProgress(writeContent(FIRST_LINE), CHECKPOINT));
  const file = writeContent(content);
  expect(findValidCheckpoint(file, readProgressFile(progressPath, file))?.offset).toBe(expectedOffset);
});

describe("the hook's progress file of storage format 3", () => {
  function readFormat3Progress(content: string) {
    const { writeContent, progressPath } = createTranscript();
    writeFileSync(progressPath, '{"size":22,"bookmark":{"offset":22,"turns":1}}');
    const file = writeContent(content);
    const progress = readProgressFile(progressPath, file);
    return { isUnchanged: isFileUnchanged(file, progress), checkpoint: findValidCheckpoint(file, progress) };
  }

  test('skips a transcript of the same size', () => {
    expect(readFormat3Progress(FIRST_LINE).isUnchanged).toBe(true);
  });

  test('resumes a longer transcript', () => {
    expect(readFormat3Progress(FIRST_LINE + SECOND_LINE)).toMatchObject({ isUnchanged: false, checkpoint: CHECKPOINT });
  });

  test('reads a shorter transcript from its start', () => {
    expect(readFormat3Progress('{"a":1}\n')).toEqual({ isUnchanged: false, checkpoint: undefined });
  });
});
