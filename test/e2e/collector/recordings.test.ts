// Checks costs against recordings of real API responses. The recordings are kept outside the repository, and the
// tests are skipped without them.
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { matchUsd } from '../../support/matchers';
import { createTempDirectory, RECORDINGS_DIRECTORY } from '../../support/paths';
import { runAgent, runCli, runCliJson, startCollector } from '../../support/processes';
import { toProtobuf } from '../../support/protobuf';
import { startMockServer } from '../../support/servers';

// In this file, `losses` lists the data that did not reach the store.

function readRecording(fileName: string) {
  return readFileSync(join(RECORDINGS_DIRECTORY, fileName), 'utf8');
}

const hasRecordings = existsSync(RECORDINGS_DIRECTORY);
/** The model, cost, baseline and consultation count of each successful response, by file name. */
const expectedByFile: Record<string, any> = hasRecordings ? JSON.parse(readRecording('expected.json')) : {};

function buildExpectedGroup(fileName: string) {
  const { cost, baseline, consultations } = expectedByFile[fileName];
  const costMatchers = Object.entries<number>(cost).map(([component, amount]) => [component, matchUsd(amount)]);
  return {
    calls: 1,
    incompleteCalls: 0,
    consultations,
    cost: Object.fromEntries(costMatchers),
    ...(baseline && { baseline: { cost: matchUsd(baseline.cost) } }),
  };
}

/** Returns the recorded request for the response in `fileName`, or a minimal request if none was recorded. */
function loadRequestBody(fileName: string) {
  const requestFileName = fileName.replace(/\.\w+$/, '.request.json');
  const body = existsSync(join(RECORDINGS_DIRECTORY, requestFileName))
    ? JSON.parse(readRecording(requestFileName))
    : { model: expectedByFile[fileName].model, max_tokens: 9, messages: [] };
  return { ...body, stream: fileName.endsWith('.sse') };
}

describe.skipIf(!hasRecordings)('recorded API responses', () => {
  let collector: Awaited<ReturnType<typeof startCollector>>;

  beforeAll(async () => {
    collector = await startCollector();
  });

  test('every response replayed through the instrumented SDK has the expected cost and baseline', async () => {
    const fileNames = readdirSync(RECORDINGS_DIRECTORY).filter((fileName) =>
      /(?<!\.request|^expected)\.(json|sse)$/.test(fileName),
    );
    expect(Object.keys(expectedByFile).toSorted()).toEqual(
      fileNames.filter((fileName) => fileName !== 'error-400.json'),
    );
    const api = await startMockServer(({ headers }, response) => {
      const fileName = headers.recording as string;
      const status = fileName in expectedByFile ? 200 : 400;
      const contentType = fileName.endsWith('.sse') ? 'text/event-stream' : 'application/json';
      response.writeHead(status, { 'content-type': contentType }).end(readRecording(fileName));
    });
    const requests = fileNames.map((fileName) => ({ fileName, body: loadRequestBody(fileName) }));
    const agentScript = `
      for (const { fileName, body } of ${JSON.stringify(requests)}) {
        const options = {
          headers: { recording: fileName },
          timeout: 9000,
          openTelemetry: { conversationId: fileName },
        };
        const result = await client.beta.messages.create(body, options).catch(() => []);
        if (body.stream) {
          for await (const _ of result) {}
        }
      }`;
    const { stderr } = await runAgent(agentScript, { apiUrl: api.url, collectorUrl: collector.url });
    expect(stderr).not.toContain('advisorscope');

    const { groups } = await collector.fetchReport('by=conversation&baseline=advisor');
    const groupsByFile = Object.fromEntries(groups.map((group: any) => [group.key, group]));
    for (const fileName of Object.keys(expectedByFile)) {
      expect(groupsByFile[fileName], fileName).toMatchObject(buildExpectedGroup(fileName));
    }
    expect(groupsByFile['error-400.json']).toMatchObject({ failedCalls: 1, cost: { total: 0 } });
  });

  test('importing the response files gives the same total cost', async () => {
    const dataDirectory = createTempDirectory();
    const paths = Object.keys(expectedByFile).map((fileName) => join(RECORDINGS_DIRECTORY, fileName));
    expect(await runCli(['import', '--data', dataDirectory, '--date', '2027-01-01', ...paths])).toMatchObject({
      code: 0,
      stderr: '',
    });
    const expectedTotal = Object.values(expectedByFile).reduce((sum, { cost }) => sum + cost.total, 0);
    expect(await runCliJson(['report', '--data', dataDirectory])).toMatchObject({
      calls: paths.length,
      cost: { total: matchUsd(expectedTotal) },
    });
  });

  test('spans from other instrumentations are not counted, and their service is listed as uninstrumented', async () => {
    const emptyCollector = await startCollector();
    const encoders = { json: String, protobuf: toProtobuf };
    for (const fileName of readdirSync(join(RECORDINGS_DIRECTORY, 'otlp'))) {
      const request = JSON.parse(readRecording(`otlp/${fileName}`));
      for (const [encoding, encodeRequest] of Object.entries(encoders)) {
        const service = `${fileName} ${encoding}`;
        for (const { resource } of request.resourceSpans) {
          resource.attributes = [{ key: 'service.name', value: { stringValue: service } }];
        }
        expect((await emptyCollector.sendTraces(encodeRequest(JSON.stringify(request)))).status).toBe(200);
        expect((await emptyCollector.fetchReport()).uninstrumentedServices).toContain(service);
      }
    }
    expect(await emptyCollector.fetchReport()).toMatchObject({ calls: 0, losses: [] });
    const { stdout } = await runCli(['report', '--url', emptyCollector.url]);
    expect(stdout).toContain('node --import advisorscope/register');
  });
});
