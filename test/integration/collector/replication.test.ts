/** Tests the settings and statements that the engine sends to replicated ClickHouse servers, against a mock server. */
import { expect, test } from 'vitest';
import { openServerEngine } from '../../../collector/store/engine/clickhouse-server';
import { sendJson, startMockServer } from '../../support/servers';

/**
 * Opens an engine on a mock server whose handshake response has `handshakeOverrides`, and runs one query.
 *
 * @returns The settings of that query, and the text of all statements that the server received.
 */
async function recordEngineRequests(handshakeOverrides: object, cluster?: string) {
  const handshakeRow = { version: '26.8.1.1', readonly: 0, exists: 1, cloud: 0, engines: [], ...handshakeOverrides };
  const server = await startMockServer((_, response) => sendJson(response, { meta: [], data: [handshakeRow] }));
  const engine = await openServerEngine({ url: server.url, cluster });
  await engine.query('SELECT 1');
  await engine.close();
  const settings = Object.fromEntries(new URL(server.requests.at(-1)!.url!, server.url).searchParams);
  return { settings, statements: server.requests.map(({ bytes }) => String(bytes)).join() };
}

test('replicated tables enable quorum inserts without a flag or DDL, with timeouts below the client timeout', async () => {
  const { settings, statements } = await recordEngineRequests({ engines: ['ReplicatedMergeTree'] });
  expect(settings).toMatchObject({ insert_quorum: 'auto', insert_quorum_timeout: '60000' });
  expect(statements).not.toContain('CREATE');
  expect((await recordEngineRequests({}, 'main')).settings.distributed_ddl_task_timeout).toBe('60');
  expect((await recordEngineRequests({ engines: ['MergeTree'] })).settings).not.toHaveProperty('insert_quorum');
});

test('on ClickHouse Cloud, CREATE DATABASE has no ENGINE clause and reads are sequentially consistent', async () => {
  const { settings, statements } = await recordEngineRequests({ cloud: 1, exists: 0 });
  expect(settings.select_sequential_consistency).toBe('1');
  expect(statements).toMatch(/CREATE DATABASE IF NOT EXISTS advisorscope(?! ENGINE)/);
});
