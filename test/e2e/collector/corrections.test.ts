// Who may override stored calls over HTTP, and how `import` reports rejected calls.
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { decodeJson } from '../../../collector/otlp/json';
import { SLOT } from '../../../collector/otlp/span';
import { DataDirectoryEngine } from '../../../collector/store/engine/data-directory';
import { Store } from '../../../collector/store/store';
import { createCall, encodeOtlpJson } from '../../support/calls';
import { createAdvisorResponse, createTextResponse } from '../../support/messages';
import { createTempDirectory, writeFileTree } from '../../support/paths';
import { runCli, runCliJson, startCollector } from '../../support/processes';
import { toProtobuf } from '../../support/protobuf';

function writeTempFile(name: string, content: string) {
  return join(writeFileTree({ [name]: content }), name);
}

function writeResponseFile() {
  return writeTempFile('response.json', JSON.stringify(createAdvisorResponse()));
}

function encodeCorrection(revision = 1) {
  return encodeOtlpJson([createCall(createTextResponse())], 'correction', { 'advisorscope.revision': revision });
}

describe('with three tokens', () => {
  let collector: Awaited<ReturnType<typeof startCollector>>;

  beforeAll(async () => {
    const env = { ADVISORSCOPE_TOKEN: 'send', ADVISORSCOPE_READ_TOKEN: 'read', ADVISORSCOPE_ADMIN_TOKEN: 'admin' };
    collector = await startCollector([], { env });
  });

  const fetchReport = (token = 'read') => runCliJson(['report', '--url', collector.url, '--token', token]);

  test('the sending token allows an import, and only the admin token allows import --force', async () => {
    const responsePath = writeResponseFile();
    const env = { HOME: createTempDirectory() };
    const importAs = (service: string, token: string, ...flags: string[]) =>
      runCli(['import', responsePath, '--service', service, '--url', collector.url, '--token', token, ...flags], {
        env,
      });

    const rejectedImport = await importAs('unauthorized', 'send', '--force');
    expect(rejectedImport.code).toBe(1);
    expect(rejectedImport.stdout).toContain('Rejected and not stored: 3 spans.');
    expect(rejectedImport.stderr).toContain('--admin-token');
    expect(await fetchReport()).toMatchObject({ calls: 0, losses: [] });

    // The rejected import has not marked the file as imported.
    expect((await importAs('original', 'send')).code).toBe(0);
    expect((await importAs('unauthorized', 'send', '--force')).code).toBe(1);
    expect(await fetchReport()).toMatchObject({ calls: 1, groups: [{ key: 'original' }], losses: [] });

    expect((await importAs('corrected', 'admin', '--force')).code).toBe(0);
    expect(await fetchReport('admin')).toMatchObject({ calls: 1, groups: [{ key: 'corrected' }], losses: [] });
  });

  test('the sending token cannot store a damaged event or the highest revision, in either encoding', async () => {
    const attributes = ['advisorscope.notice.kind', 'damaged'];
    const eventSpan = { name: 'event', start: Date.now(), end: Date.now(), failed: false, attributes };
    const reportBefore = await fetchReport();
    for (const json of [encodeOtlpJson([], 'agent', {}, [eventSpan]), encodeCorrection(4_294_967_295)]) {
      for (const body of [json, toProtobuf(json)]) {
        const response = await collector.sendTraces(body, { authorization: 'Bearer send' });
        expect(await response.text()).toMatch(/reserved for the collector|admin token/);
      }
    }
    expect(await fetchReport()).toEqual(reportBefore);
  });

  test('import --results exits 1 if the collector rejects a result', async () => {
    const resultsPath = writeTempFile('results.csv', 'conversation,success\nfirst,true\n');
    const flags = ['--service', 's'.repeat(1025), '--url', collector.url, '--token', 'send'];
    const { code, stdout } = await runCli(['import', '--results', resultsPath, ...flags]);
    expect(code).toBe(1);
    expect(stdout).toContain('Rejected and not stored: 1 span.');
  });
});

test.each([
  { flags: [], isAllowed: true },
  { flags: ['--read-token', 'read'], isAllowed: false },
  { flags: ['--admin-token', 'admin'], isAllowed: false },
])('with --token and $flags, that token allows a correction: $isAllowed', async ({ flags, isAllowed }) => {
  const collector = await startCollector(['--token', 'send', ...flags]);
  const response = await collector.sendTraces(encodeCorrection(), { authorization: 'Bearer send' });
  expect(await response.json()).toEqual(
    isAllowed ? {} : { partialSuccess: { rejectedSpans: '1', errorMessage: expect.stringContaining('admin token') } },
  );
  await collector.stop();
});

test('--admin-token without --token is an error', async () => {
  const { code, stderr } = await runCli(['serve', '--port', '0', '--admin-token', 'admin']);
  expect(code).toBe(2);
  expect(stderr).toContain('--admin-token needs --token');
});

test('an import into a store exits 1 if a call is rejected', async () => {
  const { code, stdout, stderr } = await runCli(['import', writeResponseFile(), '--service', 's'.repeat(1025)]);
  expect(code).toBe(1);
  expect(stdout).toContain('Rejected and not stored: 3 spans.');
  expect(stderr).toContain('calls were rejected');
});

test('import --force works on a store in which an earlier release accepted revision 4294967295', async () => {
  const dataDirectory = createTempDirectory();
  const batch = decodeJson(Buffer.from(encodeCorrection()));
  batch.steps[0]!.resource[SLOT.revision] = 4_294_967_295;
  const store = await Store.open(await DataDirectoryEngine.open(dataDirectory));
  await store.write(batch);
  await store.close();

  const importArgs = ['import', writeResponseFile(), '--data', dataDirectory];
  await runCli([...importArgs, '--service', 'original']);
  expect((await runCli([...importArgs, '--service', 'corrected', '--force'])).code).toBe(0);
  const { groups } = await runCliJson(['report', '--data', dataDirectory]);
  expect(groups.map(({ key }: any) => key).toSorted()).toEqual(['corrected', 'correction']);
});
