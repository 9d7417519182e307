/* SDK middleware may send several requests for one call, or none. The report must match what the API bills. */
import { beforeAll, describe, expect, test } from 'vitest';
import { matchUsd } from '../../support/matchers';
import { createTextResponse } from '../../support/messages';
import { runAgent, startCli, startCollector } from '../../support/processes';
import { sendJson, sendMessageResponse, startMockApi, startMockServer } from '../../support/servers';

const PAUSE_TURN_FIELDS = {
  stop_reason: 'pause_turn',
  stop_details: { type: 'pause_turn', resumption: { type: 'available', token: 't' } },
};
const REFUSAL_FIELDS = {
  stop_reason: 'refusal',
  stop_details: { type: 'refusal', category: 'cyber', fallback_credit_token: 't', fallback_has_prefill_claim: true },
};

const AUTO_RESUME_MIDDLEWARE = 'sdk.betaAutoResumeMiddleware({ maxResumes: 3 })';
const REFUSAL_FALLBACK_MIDDLEWARE = "sdk.betaRefusalFallbackMiddleware([{ model: 'claude-sonnet-5' }])";

/** Each response of `createTextResponse` costs 0.003 USD. */
const TWO_CALL_REPORT = { calls: 2, incompleteCalls: 0, cost: { total: matchUsd(0.006) } };

let collector: Awaited<ReturnType<typeof startCollector>>;
let runCount = 0;

beforeAll(async () => {
  collector = await startCollector();
});

/** Runs an agent that makes one SDK call through `middlewareSource`. Returns the agent's unique service name. */
async function runAgentWithMiddleware(middlewareSource: string, stream: boolean, apiUrl: string) {
  runCount++;
  const service = `run-${runCount}`;
  const agentSource = `const sdk = await import('@anthropic-ai/sdk');
    const { messages } = new Anthropic({ middleware: [${middlewareSource}], logLevel: 'off' }).beta;
    await ${stream ? 'messages.stream(request).finalMessage()' : 'messages.create(request)'};`;
  const env = { ADVISORSCOPE_SERVICE: service };
  const result = await runAgent(agentSource, { apiUrl, collectorUrl: collector.url, env });
  expect(result).toMatchObject({ code: 0, stderr: '' });
  return service;
}

function fetchServiceReport(service: string) {
  return collector.fetchReport(`service=${service}`);
}

/** Starts an API that returns text responses, and adds `fields` to the first response only. */
function startApiWithFirstResponse(fields: object) {
  let requestCount = 0;
  return startMockApi(() => {
    requestCount++;
    return createTextResponse(requestCount === 1 ? fields : {});
  });
}

describe.each([false, true])('each billed request is counted once (stream: %s)', (stream) => {
  test.each([
    [AUTO_RESUME_MIDDLEWARE, PAUSE_TURN_FIELDS],
    [REFUSAL_FALLBACK_MIDDLEWARE, REFUSAL_FIELDS],
  ])('with %s', async (middlewareSource, firstResponseFields) => {
    const api = await startApiWithFirstResponse(firstResponseFields);
    const service = await runAgentWithMiddleware(middlewareSource, stream, api.url);
    expect(await fetchServiceReport(service)).toMatchObject(TWO_CALL_REPORT);
  });

  test('when the proxy also records a resumed turn', async () => {
    const api = await startApiWithFirstResponse(PAUSE_TURN_FIELDS);
    const proxy = startCli(['proxy', '--port', '0', '--url', collector.url, '--upstream', api.url]);
    const [, proxyUrl] = await proxy.waitForOutput(/listening on (\S+)\n/);
    const service = await runAgentWithMiddleware(AUTO_RESUME_MIDDLEWARE, stream, proxyUrl);
    await proxy.stop();
    expect(await fetchServiceReport(service)).toMatchObject(TWO_CALL_REPORT);
    expect((await fetchServiceReport('proxy')).calls).toBe(0);
  });

  test('when a request is retried, as one call', async () => {
    const api = await startMockServer((request, response) =>
      api.requests.length === 1
        ? sendJson(response, {}, 529, { 'retry-after-ms': '1' })
        : sendMessageResponse(request, response, createTextResponse()),
    );
    const service = await runAgentWithMiddleware('(httpRequest, next) => next(httpRequest)', stream, api.url);
    expect(await fetchServiceReport(service)).toMatchObject({ calls: 1, failedCalls: 0, cost: { total: 0.003 } });
  });
});

test('a response that middleware returns without sending a request is not counted', async () => {
  const middlewareSource = `async () => Response.json(${JSON.stringify(createTextResponse())})`;
  const service = await runAgentWithMiddleware(middlewareSource, false, 'http://127.0.0.1:1');
  expect((await fetchServiceReport(service)).calls).toBe(0);
});
