// The file in which `import` records its progress.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { ImportState } from '../../../collector/import/import-state';
import { writeFileTree } from '../../support/paths';

const CHECKPOINT = { offset: 3, turnCount: 1, service: 'claude-code/shop', parentSessionId: 'parent-session' };

function createFixture() {
  const directory = writeFileTree({ 'fork-session.jsonl': '{"a":1}\n' });
  const file = { path: join(directory, 'fork-session.jsonl'), size: 8, modifiedTime: 1, isExplicit: false };
  return { file, statePath: join(directory, 'state.json') };
}

test('a checkpoint is restored, although the file has neither its names nor the path', async () => {
  const { file, statePath } = createFixture();
  const state = await ImportState.open(statePath, {});
  await state.saveEntries(new Map([[file.path, state.createEntry(file, CHECKPOINT)]]));

  const stateJson = readFileSync(statePath, 'utf8');
  const decodedEntries = Object.values<string>(JSON.parse(stateJson)).map((entry) => atob(entry));
  expect(stateJson + decodedEntries.join()).not.toMatch(/fork-session|parent-session|claude-code/);
  expect((await ImportState.open(statePath, {})).getCheckpoint(file)).toMatchObject(CHECKPOINT);
});

test('an entry of storage format 2, whose options are JSON, applies to the same options only', async () => {
  const { file, statePath } = createFixture();
  writeFileSync(statePath, JSON.stringify({ [file.path]: { stamp: '8:1', options: '{"tags":{"tenant":"acme"}}' } }));
  expect((await ImportState.open(statePath, { tags: { tenant: 'acme' } })).isUnchanged(file)).toBe(true);
  expect((await ImportState.open(statePath, { tags: { tenant: 'other' } })).isUnchanged(file)).toBe(false);
});

test.each(['AAAA', 'A'.repeat(100)])('a file with the malformed entry %s is read again', async (malformedEntry) => {
  const { file, statePath } = createFixture();
  const state = await ImportState.open(statePath, {});
  await state.saveEntries(new Map([[file.path, state.createEntry(file, CHECKPOINT)]]));
  writeFileSync(statePath, readFileSync(statePath, 'utf8').replace(/:".*"/, `:"${malformedEntry}"`));
  expect((await ImportState.open(statePath, {})).isUnchanged(file)).toBe(false);
});
