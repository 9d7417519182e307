// What the release of storage format 3 leaves on disk, or shares in one process, must work with this version.
import { appendFileSync, cpSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { REFERENCE_TIME } from '../support/calls';
import { matchUsd } from '../support/matchers';
import { ADVISOR_RESPONSE_COST, createAdvisorResponse, createTextResponse } from '../support/messages';
import { createTempDirectory, findFilesContaining, isMissingPrerequisite, ROOT, writeFileTree } from '../support/paths';
import { findFreePort, runAgent, startCollector, startProcess, waitForCollector } from '../support/processes';
import { buildRelease } from '../support/release';
import { sendJson, startMockApi, startMockCollector, startMockServer } from '../support/servers';
import { createTranscriptLines } from '../support/transcripts';

type Version = 'released' | 'current';

const getPath = (version: Version, file: string) => join(version === 'released' ? buildRelease(3) : ROOT, file);
const getLibraryPath = (version: Version) => JSON.stringify(getPath(version, 'instrumentation/dist/index.mjs'));
const startCommand = (version: Version, args: string[], env = {}) =>
  startProcess(process.execPath, [getPath(version, 'dist/main.js'), ...args], { env });

/** Runs an agent with `--import` of each version's `register`, in the given order. */
function runRegisteredAgent(versions: Version[], source: string, apiUrl: string, collectorUrl: string, env = {}) {
  const flags = versions.map((version) => `--import ${getPath(version, 'instrumentation/dist/register.js')}`);
  return runAgent(source, { apiUrl, collectorUrl, register: false, env: { ...env, NODE_OPTIONS: flags.join(' ') } });
}

/** Returns the lines of `count` new messages. */
const createTranscript = (count: number) =>
  Array.from(
    { length: count },
    () => `${createTranscriptLines(createAdvisorResponse(), REFERENCE_TIME).join('\n')}\n`,
  ).join('');

const VERSION_PAIRS: Array<[Version, Version]> = [
  ['released', 'current'],
  ['current', 'released'],
];

describe.skipIf(isMissingPrerequisite('the migration tests'))('the release of format 3', () => {
  beforeAll(() => void buildRelease(3));

  test.each(VERSION_PAIRS)(
    'a journal of the %s version gives the same report in the %s one',
    async (writer, reader) => {
      const api = await startMockApi(undefined, { pauseMs: 20 });
      const stateDirectory = createTempDirectory();
      const collectorUrl = `http://127.0.0.1:${await findFreePort()}`;
      const source = `const { withConversation, recordResult } = await import(${getLibraryPath(writer)});
      await withConversation({ id: 'ticket', tags: { tenant: 'acme' } }, async () => {
        await client.beta.messages.create(request);
        await client.beta.messages.stream(request).finalMessage();
        recordResult({ success: true });
      });`;
      await runRegisteredAgent([writer], source, api.url, collectorUrl, { ADVISORSCOPE_STATE: stateDirectory });

      const reportJournal = async (version: Version) => {
        const env = { ADVISORSCOPE_STATE: createTempDirectory(), ADVISORSCOPE_ENDPOINT: collectorUrl };
        cpSync(stateDirectory, env.ADVISORSCOPE_STATE, { recursive: true });
        const { stdout } = await startCommand(version, ['report', '--json', '--by', 'tag:tenant,conversation'], env)
          .done;
        return JSON.parse(stdout);
      };
      const report = await reportJournal(reader);
      expect(report).toMatchObject({
        calls: 2,
        successes: 1,
        pauseMs: { measured: 1 },
        groups: [{ key: 'acme,ticket' }],
      });
      expect(report).toEqual(await reportJournal(writer));
    },
  );

  test('its import state skips an unchanged file, and resumes a file that has grown', async () => {
    const transcript = join(writeFileTree({ 'session.jsonl': createTranscript(5) }), 'session.jsonl');
    const args = [
      'import',
      transcript,
      '--data',
      createTempDirectory(),
      '--advisor',
      'claude-opus-4-8',
      '--tag',
      'team=pay',
    ];
    expect((await startCommand('released', args).done).stdout).toContain('Read 5 calls');
    expect((await startCommand('current', args).done).stdout).toContain('Skipped 1 unchanged file');
    appendFileSync(transcript, createTranscript(1));
    // The checkpoint is the start of the last message, so that message is read again.
    expect((await startCommand('current', args).done).stdout).toContain('Read 2 calls');
  });

  test('delete removes the session ID and the project from its import state, which still skips the file', async () => {
    const transcript = join(writeFileTree({ 'session-1.jsonl': createTranscript(5) }), 'session-1.jsonl');
    const dataDirectory = createTempDirectory();
    const runCommand = async (version: Version, ...args: string[]) =>
      (await startCommand(version, [...args, '--data', dataDirectory]).done).stdout;
    await runCommand('released', 'import', transcript);
    expect(findFilesContaining(join(dataDirectory, 'imports'), 'session-1')).toHaveLength(1);

    expect(await runCommand('current', 'delete', '--conversation', 'session-1', '--yes')).toContain('Deleted 5 calls');
    expect(findFilesContaining(dataDirectory, 'session-1')).toEqual([]);
    expect(findFilesContaining(dataDirectory, 'claude-code/shop')).toEqual([]);
    expect(await runCommand('current', 'import', transcript)).toContain('Skipped 1 unchanged file');
  });

  test('its hook progress resumes a transcript at the right turn', async () => {
    const collector = await startMockCollector();
    const transcript = join(writeFileTree({ 'session.jsonl': createTranscript(5) }), 'session.jsonl');
    const env = { ADVISORSCOPE_STATE: createTempDirectory() };
    const sendTurns = async (version: Version) => {
      collector.requests.length = 0;
      const args = [getPath(version, 'instrumentation/dist/hook.js'), 'send', transcript, '--url', collector.url];
      await startProcess(process.execPath, args, { env }).done;
      return [...new Set(collector.listStepSpans().map((span) => span.attributes['advisorscope.conversation.turn']))];
    };
    expect(await sendTurns('released')).toEqual([1, 2, 3, 4, 5]);
    expect(await sendTurns('current')).toEqual([]);
    appendFileSync(transcript, createTranscript(1));
    expect(await sendTurns('current')).toEqual([5, 6]);
  });

  test('its batch metadata gives the results their tags, conversation and advisor', async () => {
    const results = ['with-advisor', 'without-advisor'].map((id) =>
      JSON.stringify({
        custom_id: id,
        result: { type: 'succeeded', message: createTextResponse({ id: `msg_${id}` }) },
      }),
    );
    const api = await startMockServer((request, response) => {
      if (request.url!.includes('/results')) return response.end(results.join('\n'));
      return sendJson(response, { id: 'msgbatch_1', results_url: `${api.url}/v1/messages/batches/msgbatch_1/results` });
    });
    const collector = await startMockCollector();
    const env = { ADVISORSCOPE_STATE: createTempDirectory() };
    const createBatch = `const { withConversation } = await import(${getLibraryPath('released')});
      const requests = [{ custom_id: 'with-advisor', params: request }, { custom_id: 'without-advisor', params: { ...request, tools: [] } }];
      await withConversation({ id: 'nightly', tags: { tenant: 'acme' } }, () => client.messages.batches.create({ requests }));`;
    await runRegisteredAgent(['released'], createBatch, api.url, collector.url, env);
    const readResults = "for await (const _ of await client.messages.batches.results('msgbatch_1'));";
    await runRegisteredAgent(['current'], readResults, api.url, collector.url, env);

    const attributeNames = ['advisorscope.tag.tenant', 'gen_ai.conversation.id', 'advisorscope.advisor.model'];
    expect(collector.listStepSpans().map((span) => attributeNames.map((name) => span.attributes[name]))).toEqual([
      ['acme', 'nightly', 'claude-opus-4-8'],
      ['acme', 'nightly', undefined],
    ]);
  });

  test.each([
    { owner: 'released', client: 'current', expectedMessage: 'An older advisorscope has the data directory open' },
    { owner: 'current', client: 'released', expectedMessage: 'written by a newer advisorscope' },
  ] as const)('a $client command leaves the store of a running $owner collector unchanged', async (versions) => {
    const store = ['--data', createTempDirectory()];
    const collector = await waitForCollector(startCommand(versions.owner, ['serve', '--port', '0', ...store]));
    const transcriptDirectory = writeFileTree({ 'session.jsonl': createTranscript(3) });
    expect(await startCommand(versions.client, ['import', transcriptDirectory, ...store]).done).toMatchObject({
      code: 2,
      stderr: expect.stringContaining(versions.expectedMessage),
    });
    await startCommand(versions.client, ['import', transcriptDirectory, '--url', collector.url]).done;
    expect(await collector.fetchReport()).toMatchObject({ calls: 3 });
    await collector.stop();
  });

  test.each(VERSION_PAIRS)('a %s copy and a %s copy in one process export each call once', async (first, second) => {
    const api = await startMockApi();
    const collector = await startMockCollector();
    // The custom fetch rebuilds `init`, which drops the symbol that marks a request as observed.
    const source = `const first = await import(${getLibraryPath(first)});
      const second = await import(${getLibraryPath(second)});
      const rebuild = (url, { method, headers, body }) => fetch(url, { method, headers, body });
      const traced = first.instrument(second.instrument(new Anthropic({ fetch: second.instrumentFetch(fetch) })));
      await traced.beta.messages.create(request);
      await new Anthropic({ fetch: rebuild }).beta.messages.stream(request).finalMessage();
      const headers = { 'anthropic-version': '2023-06-01', 'content-type': 'application/json' };
      await (await fetch(process.env.ANTHROPIC_BASE_URL + '/v1/messages', { method: 'POST', headers, body: JSON.stringify(request) })).json();`;
    expect(await runRegisteredAgent([first, second], source, api.url, collector.url)).toMatchObject({
      code: 0,
      stderr: '',
    });
    const messageIds = collector.listStepSpans().map((span) => span.attributes['gen_ai.response.id']);
    expect(messageIds).toHaveLength(9);
    expect(new Set(messageIds).size).toBe(3);
  });

  test.each(VERSION_PAIRS)(
    'a %s register follows the tags and the budget of a %s library',
    async (registered, library) => {
      const api = await startMockApi();
      const collector = await startCollector();
      const source = `const { withConversation } = await import(${getLibraryPath(library)});
      const options = { id: 'ticket', tags: { tenant: 'acme' }, maxAdvisorTokens: 3000, reject: true };
      await withConversation(options, async () => {
        for (let index = 0; index < 3; index++) await client.beta.messages.create(request).catch((error) => console.log(error.name));
      });`;
      const { stdout } = await runRegisteredAgent([registered], source, api.url, collector.url);
      expect(stdout).toBe('BudgetExceededError\n');
      expect(await collector.fetchReport('by=tag:tenant,conversation')).toMatchObject({
        groups: [{ key: 'acme,ticket', calls: 2, cost: { total: matchUsd(2 * ADVISOR_RESPONSE_COST.total) } }],
      });
      await collector.stop();
    },
  );

  test('recordResult and flush of this version reach a released register', async () => {
    const api = await startMockApi();
    const collector = await startCollector();
    const source = `const { flush, recordResult, withConversation } = await import(${getLibraryPath('current')});
      await withConversation('ticket', () => client.beta.messages.create(request));
      recordResult({ conversation: 'ticket', success: true });
      await flush();
      process.kill(process.pid, 'SIGKILL');`;
    await runRegisteredAgent(['released'], source, api.url, collector.url);
    expect(await collector.fetchReport()).toMatchObject({ calls: 1, successes: 1 });
    await collector.stop();
  });
});
