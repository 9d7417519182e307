import { mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { createFileAtomically, writeFileAtomically } from '../../../instrumentation/util/atomic-write';
import { writeFileTree } from '../../support/paths';

test('replaces a file with one that only its owner can read', () => {
  const directory = writeFileTree({ state: 'old' });
  writeFileAtomically(join(directory, 'state'), 'new');
  expect(readFileSync(join(directory, 'state'), 'utf8')).toBe('new');
  expect(statSync(join(directory, 'state')).mode & 0o777).toBe(0o600);
  expect(readdirSync(directory)).toEqual(['state']);
});

test('deletes the temporary file if the rename fails', () => {
  const directory = writeFileTree({});
  mkdirSync(join(directory, 'state'));
  expect(() => writeFileAtomically(join(directory, 'state'), 'new')).toThrow('EISDIR');
  expect(readdirSync(directory)).toEqual(['state']);
});

test('keeps the old content if the writer fails after a partial write', async () => {
  const directory = writeFileTree({ export: 'old' });
  const writePartially = async (tempPath: string) => {
    writeFileSync(tempPath, 'ne');
    throw new Error('disk full');
  };
  await expect(createFileAtomically(join(directory, 'export'), writePartially)).rejects.toThrow('disk full');
  expect(readFileSync(join(directory, 'export'), 'utf8')).toBe('old');
  expect(readdirSync(directory)).toEqual(['export']);
});
