// The recording proxy, through the `proxy` and `run` commands, in front of a mock Anthropic API.
import { EventEmitter, once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer, request as httpRequest } from 'node:http';
import { createServer as createTlsServer } from 'node:https';
import { connect } from 'node:net';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { brotliCompressSync, gzipSync } from 'node:zlib';
import { beforeAll, describe, expect, test } from 'vitest';
import { resolveUpstreamPath } from '../../../collector/proxy/forward';
import { DAY_MS } from '../../support/calls';
import { matchUsd } from '../../support/matchers';
import {
  ADVISOR_RESPONSE_COST,
  createAdvisorResponse,
  createConsultationBlocks,
  formatSseEvent,
  isAdvisorResultEvent,
  toEventStream,
  toStreamEvents,
} from '../../support/messages';
import { createTempDirectory, findProgram, isMissingPrerequisite, writeFileTree } from '../../support/paths';
import {
  findFreePort,
  runAgent,
  runCli,
  runCliJson,
  startCli,
  startCollector,
  startProcess,
} from '../../support/processes';
import {
  createDeferred,
  sendJson,
  sendMessageResponse,
  startMockApi,
  startMockServer,
  type RequestHandler,
} from '../../support/servers';
import { createSelfSignedCertificate, ensurePythonEnvironment } from '../../support/services';
import { createTranscriptLines } from '../../support/transcripts';

// In this file, `unknownOfferCalls` counts the calls for which it is unknown whether the advisor was enabled.

const REQUEST_BODY = {
  model: 'claude-sonnet-5',
  messages: [],
  tools: [{ type: 'advisor_20260301', name: 'advisor', model: 'claude-opus-4-8' }],
};
const STREAMING_REQUEST_BODY = { ...REQUEST_BODY, stream: true };

async function startProxy(upstreamUrl: string, ...flags: string[]) {
  const proxy = startCli(['proxy', '--port', '0', '--upstream', upstreamUrl, ...flags]);
  const [, url] = await proxy.waitForOutput(/listening on (\S+)\n/);
  return { ...proxy, url: url! };
}

describe('the proxy command', () => {
  /** Each test assigns the behaviour of the mock upstream. */
  let upstreamHandler: RequestHandler;
  let upstream: Awaited<ReturnType<typeof startMockServer>>;
  let collector: Awaited<ReturnType<typeof startCollector>>;
  let proxy: Awaited<ReturnType<typeof startProxy>>;

  beforeAll(async () => {
    upstream = await startMockServer((request, response) => upstreamHandler(request, response));
    collector = await startCollector();
    proxy = await startProxy(`${upstream.url}/base`, '--url', collector.url);
  });

  /** Sends a Messages request through the proxy as `service`, and returns the response with its body unread. */
  async function postMessage(service: string, body: object, headers = {}) {
    const request = httpRequest(`${proxy.url}/v1/messages`, {
      method: 'POST',
      headers: { 'content-type': 'application/json', 'x-advisorscope-service': service, ...headers },
    });
    const [response] = await once(request.end(JSON.stringify(body)), 'response');
    return response;
  }

  const pollReport = (service: string) =>
    expect.poll(() => collector.fetchReport(`service=${service}&by=conversation`));

  test('forwards any path, status, header and body unchanged', async () => {
    const binaryBody = Buffer.from([0, 255, 13, 10]);
    const rawHeaders = [
      ['X-Custom', 'a'],
      ['Set-Cookie', 'a=1'],
      ['Set-Cookie', 'b=2'],
      ['Location', 'http://127.0.0.1:1/'],
      ['Content-Length', '4'],
    ].flat();
    upstreamHandler = (_, response) => response.writeHead(307, 'Elsewhere', rawHeaders).end(binaryBody);
    const request = httpRequest(proxy.url, {
      method: 'PUT',
      path: '//127.0.0.1:1/a%2Fb?c=%20',
      headers: { 'X-Api-Key': 'dummy', 'x-advisorscope-service': 'header-service' },
    });

    const [response] = await once(request.end(binaryBody), 'response');
    expect(response.statusCode).toBe(307);
    expect(response.statusMessage).toBe('Elsewhere');
    expect(response.rawHeaders.slice(0, rawHeaders.length)).toEqual(rawHeaders);
    expect(await buffer(response)).toEqual(binaryBody);

    const forwardedRequest = upstream.requests.at(-1)!;
    expect(forwardedRequest.method).toBe('PUT');
    expect(forwardedRequest.url).toBe('/base//127.0.0.1:1/a%2Fb?c=%20');
    expect(forwardedRequest.bytes).toEqual(binaryBody);
    expect(forwardedRequest.headers['x-advisorscope-service']).toBeUndefined();
    expect(forwardedRequest.rawHeaders).toContain('X-Api-Key');
  });

  test('does not crash on a header that cannot be forwarded verbatim, and rejects a cross-origin request', async () => {
    upstreamHandler = (_, response) => sendJson(response, createAdvisorResponse());

    /** Returns the status code of the response, as a string. */
    async function sendRawRequest(headerLines: string) {
      const socket = connect(Number(new URL(proxy.url).port), '127.0.0.1');
      socket.write(`POST /v1/messages HTTP/1.1\r\n${headerLines}\r\nContent-Length: 2\r\nConnection: close\r\n\r\n{}`);
      return String(await buffer(socket)).split(' ')[1];
    }

    expect(await sendRawRequest('Host: 127.0.0.1\r\nTrailer: x-sum')).toBe('200');
    const upstreamRequestCount = upstream.requests.length;
    const crossOriginHeaders = 'Host: evil.example\r\nOrigin: http://evil.example\r\nContent-Type: text/plain';
    expect(await sendRawRequest(crossOriginHeaders)).toBe('403');
    expect(upstream.requests.length).toBe(upstreamRequestCount);
    expect((await postMessage('alive', REQUEST_BODY)).statusCode).toBe(200);
  });

  test('attributes the cost of concurrent requests to the tenant in x-advisorscope-tags', async () => {
    upstreamHandler = (request, response) =>
      sendMessageResponse(request, response, createAdvisorResponse(), { pauseMs: 20 });
    const tenants = Array.from({ length: 12 }, (_, index) => (index % 3 === 0 ? 'a%2Cb' : 'c'));
    await Promise.all(
      tenants.map(async (tenant) =>
        buffer(await postMessage('tagged', STREAMING_REQUEST_BODY, { 'x-advisorscope-tags': `tenant=${tenant}` })),
      ),
    );
    await expect
      .poll(async () => (await collector.fetchReport('service=tagged&by=tag:tenant')).groups)
      .toMatchObject([
        { key: 'c', cost: { total: matchUsd(8 * ADVISOR_RESPONSE_COST.total) } },
        { key: 'a,b', cost: { total: matchUsd(4 * ADVISOR_RESPONSE_COST.total) } },
      ]);
    expect(upstream.requests.at(-1)!.headers).not.toHaveProperty('x-advisorscope-tags');
  });

  test('rejects a request whose message history exceeds --max-consultations', async () => {
    upstreamHandler = (_, response) => sendJson(response, createAdvisorResponse());
    const limitedProxy = await startProxy(upstream.url, '--url', collector.url, '--max-consultations', '1');

    function postHistory(consultationCount: number) {
      const content = Array.from({ length: consultationCount }, () => createConsultationBlocks()).flat();
      return fetch(`${limitedProxy.url}/v1/messages`, {
        method: 'POST',
        headers: { 'content-type': 'application/json' },
        body: JSON.stringify({ ...REQUEST_BODY, messages: [{ role: 'assistant', content }] }),
      });
    }

    expect((await postHistory(1)).status).toBe(200);
    expect((await postHistory(2)).status).toBe(400);
  });

  test('rejects an absolute request URL instead of acting as a forward proxy', async () => {
    const otherServer = await startMockServer((_, response) => response.end());
    const [response] = await once(httpRequest(proxy.url, { path: `${otherServer.url}/` }).end(), 'response');
    expect(response.statusCode).toBe(400);
    expect(otherServer.requests).toEqual([]);
  });

  test.each([
    ['gzip', gzipSync],
    ['br', brotliCompressSync],
  ] as const)('records a %s-encoded response and forwards its compressed bytes', async (encoding, compress) => {
    const upstreamResponses = [
      { contentType: 'application/json', body: JSON.stringify(createAdvisorResponse()) },
      { contentType: 'text/event-stream', body: toEventStream(createAdvisorResponse()) },
    ];
    for (const { contentType, body } of upstreamResponses) {
      upstreamHandler = (_, response) =>
        response.writeHead(200, { 'content-type': contentType, 'content-encoding': encoding }).end(compress(body));
      const response = await postMessage(encoding, REQUEST_BODY, {
        'x-advisorscope-conversation': 'header-conversation',
      });
      expect(await buffer(response)).toEqual(compress(body));
    }
    await pollReport(encoding).toMatchObject({
      calls: 2,
      cost: { total: matchUsd(2 * ADVISOR_RESPONSE_COST.total) },
      groups: [{ key: 'header-conversation' }],
    });
  });

  test('streams without buffering, past the idle timeout, with the Claude Code session ID as conversation ID', async () => {
    upstreamHandler = (request, response) =>
      sendMessageResponse(request, response, createAdvisorResponse(), { pauseMs: 6000 });
    const response = await postMessage('slow', STREAMING_REQUEST_BODY, { 'x-claude-code-session-id': 'session-9' });
    const chunks = await response.toArray();
    expect(String(chunks[0])).toMatch(/^event: message_start(?![^]*advisor_tool_result)/);
    await pollReport('slow').toMatchObject({
      cost: ADVISOR_RESPONSE_COST,
      pauseMs: { measured: 1 },
      groups: [{ key: 'session-9' }],
    });
  });

  test('closes the upstream connection when the client cancels a stream', async () => {
    const upstreamClosed = createDeferred();
    upstreamHandler = (request, response) => {
      response.on('close', upstreamClosed.resolve);
      return sendMessageResponse(request, response, createAdvisorResponse(), { failureDuringPause: 'hang' });
    };
    const response = await postMessage('cancelled', STREAMING_REQUEST_BODY);
    // Leaving the loop destroys the response, at the start of the advisor's pause.
    for await (const chunk of response) {
      if (/server_tool_use[^]*content_block_stop/.test(String(chunk))) break;
    }
    await upstreamClosed.promise;
    await pollReport('cancelled').toMatchObject({ incompleteCalls: 1 });
  });

  test('aborts the response to the client when the upstream stream is interrupted', async () => {
    upstreamHandler = (request, response) =>
      sendMessageResponse(request, response, createAdvisorResponse(), { failureDuringPause: 'disconnect' });
    await expect(buffer(await postMessage('disconnect', STREAMING_REQUEST_BODY))).rejects.toThrow('aborted');
    await pollReport('disconnect').toMatchObject({ incompleteCalls: 1, outcomes: { interrupted: 1 } });
  });

  test('records a failed request and its retry as one call', async () => {
    upstreamHandler = (_, response) => sendJson(response, {}, 529);
    await buffer(await postMessage('retried', REQUEST_BODY));
    upstreamHandler = (_, response) => sendJson(response, createAdvisorResponse());
    await buffer(await postMessage('retried', REQUEST_BODY));
    await pollReport('retried').toMatchObject({ calls: 1, failedCalls: 0, cost: ADVISOR_RESPONSE_COST });
  });

  test('returns 502 in the API error format when the upstream is unreachable', async () => {
    const unreachableUrl = `http://127.0.0.1:${await findFreePort()}`;
    const disconnectedProxy = await startProxy(unreachableUrl, '--url', collector.url);
    const response = await fetch(`${disconnectedProxy.url}/v1/models`);
    expect(response.status).toBe(502);
    expect(await response.json()).toMatchObject({ error: { message: expect.stringContaining('could not reach') } });
  });
});

test.each([
  ['https://api.anthropic.com', '/messages', 'ai/7 ai-sdk-anthropic/4', '/v1/messages'],
  ['https://api.anthropic.com', '/v1/messages', 'ai/7 ai-sdk-anthropic/4', '/v1/messages'],
  ['https://api.anthropic.com', '/api/hello', 'claude-cli/2', '/api/hello'],
  ['https://gateway.example/anthropic/', '/messages', 'ai/7 ai-sdk-anthropic/4', '/anthropic/messages'],
])('with upstream %s, path %s from user agent %s resolves to %s', (upstreamUrl, path, userAgent, expected) => {
  expect(resolveUpstreamPath(new URL(upstreamUrl), path, userAgent)).toBe(expected);
});

test.skipIf(!findProgram('openssl'))(
  'an HTTPS upstream with a base path is reached through HTTPS_PROXY, and its calls are recorded',
  async () => {
    const { keyPath, certPath } = createSelfSignedCertificate();
    const upstream = createTlsServer(
      { key: readFileSync(keyPath), cert: readFileSync(certPath) },
      (request, response) => sendJson(response, createAdvisorResponse(), request.url === '/v1/messages' ? 200 : 404),
    );
    // The upstream does not listen on a port, so a CONNECT tunnel is the only way to reach it.
    const tunnelTargets: string[] = [];
    const tunnelProxy = createServer().on('connect', (request, socket) => {
      tunnelTargets.push(request.url!);
      socket.write('HTTP/1.1 200 OK\r\n\r\n');
      upstream.emit('connection', socket);
    });
    const port = await findFreePort();
    await once(tunnelProxy.listen(port, '127.0.0.1').unref(), 'listening');

    const clientScript = `
      fetch(process.env.ANTHROPIC_BASE_URL + '/messages', { method: 'POST', body: '{}' })
        .then((response) => response.text());`;
    const flags = ['--data', createTempDirectory(), '--upstream', 'https://localhost:1/v1'];
    const env = { HTTPS_PROXY: `http://127.0.0.1:${port}`, NODE_EXTRA_CA_CERTS: certPath };
    const { stderr } = await runCli(['run', ...flags, '--', process.execPath, '-e', clientScript], { env });
    expect(tunnelTargets).toEqual(['localhost:1']);
    expect(stderr).toContain('1 call cost $0.0276');
  },
);

describe('the run command', () => {
  function startWrappedCommand(command: string[], options = {}) {
    const flags = ['--data', createTempDirectory(), '--upstream', 'http://127.0.0.1:1'];
    return startCli(['run', ...flags, '--', ...command], options);
  }

  /** Runs a client under `run --url collectorUrl`. The client makes one call and prints ADVISORSCOPE_SERVICE. */
  async function runSingleCallClient(collectorUrl: string, env: Record<string, string>) {
    const clientScript = `
      fetch(process.env.ANTHROPIC_BASE_URL + '/v1/messages', {
        method: 'POST',
        body: '{}',
        headers: { 'content-type': 'application/json' },
      }).then((response) => response.text());
      process.env.ADVISORSCOPE_SERVICE`;
    const api = await startMockApi();
    const flags = ['--url', collectorUrl, '--upstream', api.url, '--service', 'flag-service'];
    return runCli(['run', ...flags, '--', process.execPath, '-p', clientScript], { env });
  }

  test('forwards stdio, arguments and the exit status', async () => {
    const shell = startWrappedCommand(['sh', '-c', 'cat; echo "$1"; exit 7', '-', '--json $HOME'], { input: 'in ' });
    expect(await shell.done).toMatchObject({ code: 7, stdout: 'in --json $HOME\n' });
    expect(await startWrappedCommand(['no-such-program']).done).toMatchObject({
      code: 127,
      stderr: expect.stringContaining('command not found'),
    });
  });

  test('writes calls to the embedded store when the collector is unreachable', async () => {
    const env = { HOME: createTempDirectory() };
    expect(await runSingleCallClient(`http://127.0.0.1:${await findFreePort()}`, env)).toMatchObject({
      code: 0,
      stdout: 'flag-service\n',
      stderr: expect.stringContaining('did not accept the pending calls'),
    });
    expect(await runCliJson(['report'], { env })).toMatchObject({
      cost: ADVISOR_RESPONSE_COST,
      groups: [{ key: 'flag-service' }],
    });
  });

  test("prints the collector's error message and keeps the call when the export is rejected", async () => {
    const env = { HOME: createTempDirectory() };
    const collector = await startCollector(['--token', 'secret']);
    const { stderr } = await runSingleCallClient(collector.url, env);
    expect(stderr).toContain("responded with 401: This endpoint requires the collector's token");
    expect((await runCliJson(['report'], { env })).calls).toBe(1);
  });

  test('exports calls with a write-only token, and reports that the token cannot read', async () => {
    const collector = await startCollector(['--token', 'send', '--read-token', 'read']);
    const { stderr } = await runSingleCallClient(collector.url, { ADVISORSCOPE_TOKEN: 'send' });
    expect(stderr).toContain('the token does not have read access');
    expect((await runCliJson(['report', '--url', collector.url, '--token', 'read'])).calls).toBe(1);
  });

  test('forwards a signal to the child process, and exits with the same signal', async () => {
    const shell = startWrappedCommand(['sh', '-c', 'echo ready; exec sleep 60']);
    await shell.waitForOutput(/ready/);
    expect((await shell.stop()).signal).toBe('SIGTERM');
  });

  test.skipIf(isMissingPrerequisite('the Python client tests'))(
    'gives the Python client the same bytes as a direct connection, and records the correct cost and pause',
    async () => {
      // The agent sends an index into this list as `max_tokens`, so that both of its runs get the same responses.
      const responseBodies = [createAdvisorResponse(), createAdvisorResponse(), createAdvisorResponse()];
      // The client acknowledges the events before and after the pause. The proxy sees each event between its write
      // and its acknowledgement, which bounds the measured pause on a machine of any speed.
      const acknowledgements = new EventEmitter();
      const acknowledgementServer = await startMockServer((request, response) => {
        acknowledgements.emit(request.url!);
        response.end();
      });
      const pauseBounds: Array<{ minMs: number; maxMs: number }> = [];
      const api = await startMockServer(async (request, response) => {
        const body = responseBodies[request.body.max_tokens];
        if (!request.body.stream) return sendJson(response, body);
        const streamEvents = [...toStreamEvents(body)];
        const frames = streamEvents.map((event) => formatSseEvent(event));
        const resultIndex = streamEvents.findIndex(isAdvisorResultEvent);
        const writeFrames = async (startIndex: number, endIndex: number, acknowledgementPath: string) => {
          const writtenAt = Date.now();
          response.write(frames.slice(startIndex, endIndex).join(''));
          await once(acknowledgements, acknowledgementPath);
          return { writtenAt, acknowledgedAt: Date.now() };
        };
        // The 100 ms before and after the pause are part of the call, and must not be measured.
        response.writeHead(200, { 'content-type': 'text/event-stream' }).write(frames[0]);
        await sleep(100);
        const pauseStart = await writeFrames(1, resultIndex, '/paused');
        await sleep(500);
        const pauseEnd = await writeFrames(resultIndex, resultIndex + 1, '/resumed');
        pauseBounds.push({
          minMs: pauseEnd.writtenAt - pauseStart.acknowledgedAt,
          maxMs: pauseEnd.acknowledgedAt - pauseStart.writtenAt,
        });
        await sleep(100);
        return response.end(frames.slice(resultIndex + 1).join(''));
      });
      const agentDirectory = writeFileTree({
        'agent.py': `import anthropic, json, urllib.request
def send_acknowledgement(path):
    urllib.request.urlopen('${acknowledgementServer.url}' + path).close()
messages = anthropic.Anthropic().beta.messages
request = json.loads('${JSON.stringify(REQUEST_BODY)}')
for index, is_streaming in enumerate([False, True]):
    with messages.with_streaming_response.create(**request, max_tokens=index, stream=is_streaming) as response:
        body = b''
        for chunk in response.iter_bytes():
            body += chunk
            if b'advisor_tool_result' in body:
                send_acknowledgement('/resumed')
            elif b'content_block_stop' in body.partition(b'srvtoolu_')[2]:
                send_acknowledgement('/paused')
        print(response.status_code, response.headers['content-type'], body)
with messages.stream(**request, max_tokens=2) as stream:
    for event in stream:
        if event.type == 'content_block_stop' and event.content_block.type == 'server_tool_use':
            send_acknowledgement('/paused')
        if event.type == 'content_block_start' and event.content_block.type == 'advisor_tool_result':
            send_acknowledgement('/resumed')
    print(stream.get_final_message().usage.output_tokens)`,
      });
      const dataDirectory = createTempDirectory();
      const env = { ANTHROPIC_BASE_URL: api.url };
      const pythonPath = ensurePythonEnvironment();
      const agentPath = join(agentDirectory, 'agent.py');

      const directResult = await startProcess(pythonPath, [agentPath], { env }).done;
      expect(directResult).toMatchObject({ code: 0, stdout: expect.stringContaining('advisor_tool_result') });
      const proxiedResult = await runCli(['run', '--data', dataDirectory, '--', pythonPath, agentPath], { env });
      expect(proxiedResult).toMatchObject({
        code: 0,
        stdout: directResult.stdout,
        stderr: expect.stringContaining('3 calls cost $0.0828'),
      });
      const upstreamRequests = api.requests.map(({ url, bytes, headers }) => ({ url, bytes, headers }));
      expect(upstreamRequests.slice(3)).toEqual(upstreamRequests.slice(0, 3));

      const report = await runCliJson(['report', '--data', dataDirectory]);
      expect(report).toMatchObject({
        cost: { total: matchUsd(3 * ADVISOR_RESPONSE_COST.total) },
        pauseMs: { measured: 2 },
        groups: [{ key: 'agent' }],
      });
      const proxiedBounds = pauseBounds.slice(2);
      expect(proxiedBounds).toHaveLength(2);
      expect(report.pauseMs.p50).toBeGreaterThanOrEqual(Math.min(...proxiedBounds.map(({ minMs }) => minMs)));
      expect(report.pauseMs.p50).toBeLessThanOrEqual(Math.max(...proxiedBounds.map(({ maxMs }) => maxMs)));
    },
  );
});

describe.skipIf(isMissingPrerequisite('the Python client tests'))(
  'a message batch from the Python client, through the proxy',
  { timeout: 180_000 },
  () => {
    const endedAt = new Date(Date.now() - 3 * DAY_MS).toISOString();
    const resultLines = ['a', 'b', 'c']
      .map((customId) =>
        JSON.stringify({ custom_id: customId, result: { type: 'succeeded', message: createAdvisorResponse() } }),
      )
      .join('\n');
    const CREATE_BATCH_SCRIPT = `
params = json.loads('${JSON.stringify(REQUEST_BODY)}')
batches.create(requests=[{'custom_id': custom_id, 'params': params} for custom_id in 'abc'])`;
    const READ_RESULTS_SCRIPT = `
print(batches.retrieve('b1').results_url, [result.custom_id for result in batches.results('b1')])`;

    /**
     * Starts a mock Message Batches API. The client downloads results from `results_url`, on a second server that
     * bypasses the proxy, so the proxy has to download them from the API itself.
     * @param failures The responses to the proxy's first downloads: an HTTP status or a truncated body.
     */
    async function startBatchApi(...failures: Array<number | 'truncated'>) {
      const resultsServer = await startMockServer((_, response) => response.end(resultLines));
      const endedBatch = {
        id: 'b1',
        ended_at: endedAt,
        results_url: `${resultsServer.url}/v1/messages/batches/b1/results`,
      };
      const api = await startMockServer((request, response) => {
        if (!request.url!.includes('/results')) {
          return sendJson(response, request.method === 'POST' ? { id: 'b1', results_url: null } : endedBatch);
        }
        const failure = failures.shift();
        if (failure === 'truncated') return response.write(resultLines.slice(0, -20), () => response.destroy());
        if (failure) return sendJson(response, {}, failure);
        return response.writeHead(200, { 'content-encoding': 'gzip' }).end(gzipSync(resultLines));
      });
      const env = { ANTHROPIC_BASE_URL: api.url, HOME: createTempDirectory() };
      const dataFlags = ['--data', join(env.HOME, 'store')];

      function runPython(script: string, ...flags: string[]) {
        const program = `import anthropic, json\nbatches = anthropic.Anthropic().beta.messages.batches\n${script}`;
        return runCli(['run', ...dataFlags, ...flags, '--', ensurePythonEnvironment(), '-c', program], { env });
      }

      const fetchReport = (dimension: string) => runCliJson(['report', ...dataFlags, '--by', dimension]);
      return { runPython, fetchReport, endedBatch, api };
    }

    test('is counted once, on its end date, with the advisor configuration and tags from its creation', async () => {
      const { runPython, fetchReport, endedBatch, api } = await startBatchApi();
      expect((await runPython(CREATE_BATCH_SCRIPT, '--tag', 'team=pay')).stderr).toContain('no new calls');
      expect(await runPython(READ_RESULTS_SCRIPT)).toMatchObject({
        code: 0,
        stdout: `${endedBatch.results_url} ['a', 'b', 'c']\n`,
        stderr: expect.stringContaining('3 calls cost $0.0414'),
      });

      // The proxy downloads the results once, with the headers and API key of the client's retrieve request.
      const downloads = api.requests.filter(({ url }) => url!.includes('/results'));
      expect(downloads.map(({ url }) => url)).toEqual(['/v1/messages/batches/b1/results']);
      expect(downloads[0]!.rawHeaders).toEqual(api.requests[1]!.rawHeaders);
      expect(downloads[0]!.rawHeaders.join()).toContain('dummy');

      await runPython(READ_RESULTS_SCRIPT);
      expect(await fetchReport('day')).toMatchObject({
        calls: 3,
        unknownOfferCalls: 0,
        consultationsPer100Calls: 100,
        cost: { total: matchUsd(1.5 * ADVISOR_RESPONSE_COST.total) },
        groups: [{ key: endedAt.slice(0, 10) }],
      });
      expect((await fetchReport('tag:team')).groups).toMatchObject([{ key: 'pay', calls: 3 }]);
    });

    test('is downloaded again after a 429 and a truncated response', async () => {
      const { runPython } = await startBatchApi(429, 'truncated');
      expect((await runPython(READ_RESULTS_SCRIPT)).stderr).toContain('3 calls cost $0.0414');
    });

    test('is named in a warning if every download fails, without affecting the client', async () => {
      const { runPython } = await startBatchApi(403, 403, 403);
      expect(await runPython(READ_RESULTS_SCRIPT)).toMatchObject({
        code: 0,
        stdout: expect.stringContaining("['a', 'b', 'c']"),
        stderr: expect.stringContaining('could not read the results of b1: the upstream responded with status 403'),
      });
    });
  },
);

test('the proxy forwards a request while 256 others are stalled in their bodies', async () => {
  const upstream = await startMockServer((_, response) => sendJson(response, {}));
  const proxy = await startProxy(upstream.url, '--data', createTempDirectory());
  const options = { method: 'POST', headers: { expect: '100-continue' }, agent: false };
  const stalledRequests = Array.from({ length: 256 }, () =>
    httpRequest(`${proxy.url}/v1/files`, options).on('error', () => {}),
  );
  await Promise.all(stalledRequests.map((request) => once(request, 'continue').then(() => request.write('{'))));
  expect((await fetch(`${proxy.url}/v1/models`)).status).toBe(200);
  for (const request of stalledRequests) request.destroy();
  await proxy.stop();
});

test('a call observed by the SDK, the proxy and a transcript dated the previous day counts once, with its measured pause', async () => {
  const responseBody = createAdvisorResponse();
  const collector = await startCollector();
  const api = await startMockApi(() => responseBody, { pauseMs: 300 });
  const proxy = await startProxy(api.url, '--url', collector.url);
  await runAgent('await client.beta.messages.stream(request).finalMessage();', {
    apiUrl: proxy.url,
    collectorUrl: collector.url,
  });
  await proxy.stop();
  const livePause = (await collector.fetchReport('by=day')).pauseMs;
  expect(livePause.measured).toBe(1);

  const beforeMidnight = new Date().setUTCHours(0, 0, -30, 0);
  const transcriptDirectory = writeFileTree({
    'session.jsonl': createTranscriptLines(responseBody, beforeMidnight).join('\n'),
  });
  await runCli(['import', '--url', collector.url, transcriptDirectory]);
  // Each source sends three step spans. The SDK instrumentation also sends a span for the call.
  expect(await collector.fetchMetric('spans_accepted')).toBe(4 + 3 + 3);
  const report = await collector.fetchReport('by=day');
  expect(report).toMatchObject({
    calls: 1,
    consultations: 1,
    cost: ADVISOR_RESPONSE_COST,
    pauseMs: livePause,
  });
  expect(report.groups.map(({ key }: any) => key)).toEqual([new Date(beforeMidnight).toISOString().slice(0, 10)]);

  await runCli(['import', '--force', '--url', collector.url, transcriptDirectory]);
  expect(await collector.fetchReport('by=day')).toEqual(report);
});
