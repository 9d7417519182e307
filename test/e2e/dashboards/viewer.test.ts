// Tests the demo through the CLI, and the built-in viewer in real browsers.

import { beforeAll, describe, expect, test } from 'vitest';
import { auditPage, evaluateInFirefox, locatePanel, useChromium, waitForPageLoad } from '../../support/browser';
import { createCall, DAY_MS, encodeOtlpJson, HOUR_MS } from '../../support/calls';
import { DASHBOARDS } from '../../support/grafana-files';
import { createAdvisorResponse, createTextResponse } from '../../support/messages';
import { isMissingPrerequisite, writeFileTree } from '../../support/paths';
import { runAgent, runCli, runCliJson, startCollector, startProcess } from '../../support/processes';
import { startMockApi } from '../../support/servers';
import { createTranscriptLines } from '../../support/transcripts';

let demo: Awaited<ReturnType<typeof startCollector>>;
beforeAll(async () => {
  demo = await startCollector(['--demo'], { env: { ANTHROPIC_API_KEY: undefined } });
});

test('the demo is labelled as simulated; alerts fire for the agent that overuses the advisor, not for the healthy agent', async () => {
  const { firing } = await runCliJson(['check', '--url', demo.url]);
  const listFiringRuleIds = (service: string) =>
    firing.filter((alert: any) => alert.service === service).map(({ id }: any) => id);
  expect(listFiringRuleIds('research-agent')).toEqual(
    expect.arrayContaining(['runaway-conversation', 'consultation-rate', 'past-break-even']),
  );
  expect(listFiringRuleIds('code-review')).toEqual([]);
  expect((await runCli(['report', '--url', demo.url])).stdout).toContain('Simulated data.');
  expect((await runCli(['advise', '--url', demo.url, '--service', 'code-review'])).stdout).toContain(
    'Nothing worth changing.',
  );
});

test('an agent that sends to the demo is warned that its calls are not persisted', async () => {
  const agentOptions = {
    apiUrl: (await startMockApi()).url,
    collectorUrl: demo.url,
    env: { ADVISORSCOPE_SERVICE: 'code-review' },
  };
  expect((await runAgent('await client.beta.messages.create(request);', agentOptions)).stderr).toContain(
    'this is the demo',
  );
});

test('an import into the demo prints the same warning', async () => {
  const directory = writeFileTree({ 's.jsonl': createTranscriptLines(createTextResponse(), Date.now()).join('\n') });
  expect((await runCli(['import', directory, '--service', 'code-review', '--url', demo.url])).stderr).toContain(
    'this is the demo',
  );
});

test('the demo has tenants, and an experiment in which the advisor arm is as good as the control and cheaper', async () => {
  const { arms } = await runCliJson([
    'experiment',
    '--by',
    'tag:arm',
    '--control',
    'opus',
    '--pair',
    'tag:task',
    '--url',
    demo.url,
  ]);
  expect(arms.map(({ againstControl }: any) => againstControl?.verdict)).toEqual([
    undefined,
    expect.stringMatching(/^Worse/),
    expect.stringMatching(/^As good.*cheaper/),
  ]);
  expect((await demo.fetchReport('by=tag:tenant&service=bug-fixer')).groups).toHaveLength(4);
});

describe.skipIf(isMissingPrerequisite('the browser tests'))('in a browser', () => {
  const { openPage } = useChromium();
  const HTML_MARKUP = '<img src=x onerror=alert(1)>';
  const LONG_TEXT = 'long-'.repeat(60);

  /** A collector whose data has very long names, names with HTML markup, an unpriced model and an old call. */
  let edgeCaseCollector: typeof demo;
  beforeAll(async () => {
    edgeCaseCollector = await startCollector();
    const recentCallFields = {
      startTime: Date.now() - HOUR_MS / 6,
      conversation: LONG_TEXT,
      tags: { tenant: HTML_MARKUP, [LONG_TEXT.slice(0, 60)]: LONG_TEXT.slice(0, 250) },
    };
    const advisorCalls = Array.from({ length: 12 }, () =>
      createCall(createAdvisorResponse(), { ...recentCallFields, pauseMs: 900 }),
    );
    await edgeCaseCollector.sendTraces(encodeOtlpJson(advisorCalls, LONG_TEXT));
    const unpricedCall = createCall(createTextResponse({ model: 'claude-new-1' }), recentCallFields);
    const oldCall = createCall(createTextResponse(), { startTime: Date.now() - 150 * DAY_MS });
    await edgeCaseCollector.sendTraces(encodeOtlpJson([unpricedCall, oldCall], HTML_MARKUP));
  });

  test.each(DASHBOARDS)(
    '$title fits every viewport and has no accessibility violations, with demo data and with edge cases',
    { timeout: 300_000 },
    async ({ uid, panels }) => {
      for (const [datasetName, { url }] of Object.entries({ demo, 'edge-cases': edgeCaseCollector })) {
        const { page, pageErrors } = await openPage(`${url}/d/${uid}`);
        await waitForPageLoad(page);
        await page.locator('#alerts summary').waitFor();
        expect(await page.locator('main .panel .body > *').count()).toBe(panels.length);
        const unexpectedSelector = datasetName === 'demo' ? 'main .empty, main .error' : 'main .error';
        expect(await page.locator(unexpectedSelector).allTextContents()).toEqual([]);
        expect(await auditPage(page, `${datasetName}-${uid}`)).toEqual([]);
        expect(pageErrors).toEqual([]);
        // An image would mean that HTML_MARKUP was parsed instead of displayed as text.
        expect(await page.locator('main img').count()).toBe(0);
        await page.close();
      }
    },
  );

  test('a filter set by keyboard is kept in the URL; tables sort and export CSV; links drill down to a call', async () => {
    const { page, pageErrors } = await openPage(demo.url);
    const table = locatePanel(page, 'Break-even by service');
    const serviceLinks = table.locator('tbody a');
    await waitForPageLoad(page);
    let tabPressCount = 0;
    while (!(await page.evaluate('Boolean(document.activeElement.closest("tbody"))'))) {
      await page.keyboard.press('Tab');
      tabPressCount += 1;
    }
    expect(tabPressCount).toBeLessThan(25);
    await table.getByRole('button', { name: 'Service' }).press('Enter');
    expect(await serviceLinks.allTextContents()).toEqual([
      'bug-fixer',
      'code-review',
      'migration-agent',
      'research-agent',
      'support-triage',
    ]);
    await page.locator('.picker > button', { hasText: /^Service/ }).press('Enter');
    await page.getByRole('checkbox', { name: 'research-agent' }).press('Space');
    await page.locator('.textbox input').focus();
    expect(await page.locator(':popover-open').count()).toBe(0);
    const csvResponse = await fetch(demo.url + (await table.getByRole('link', { name: /CSV/ }).getAttribute('href')));
    expect(await csvResponse.text()).toMatch(/^Service,Verdict,.*\nresearch-agent,Costs more,.*\n$/);

    // These actions do not wait for the panels to reload, since links must reflect the new URL immediately.
    await page.locator('.picker > button', { hasText: /^Range/ }).click();
    await page.getByRole('radio', { name: 'Last 30 days' }).click();
    await page.keyboard.press('Escape');
    await serviceLinks.getByText('research-agent').click();
    const conversationLink = locatePanel(page, 'Costliest conversations').locator('tbody a').nth(1);
    const conversationId = await conversationLink.textContent();
    await conversationLink.scrollIntoViewIfNeeded();
    await waitForPageLoad(page);
    await conversationLink.click();
    await expect.poll(() => locatePanel(page, 'Conversation').textContent()).toContain(conversationId);
    const callLink = locatePanel(page, 'Consultation details').locator('tbody a').first();
    const callId = await callLink.textContent();
    await callLink.click();
    await expect
      .poll(() => locatePanel(page, 'Call waterfall').textContent())
      .toMatch(new RegExp(`${callId}.*advisor.*tokens in.*\\$`));
    expect(await page.evaluate('document.activeElement.ariaLabel')).toBe('Call waterfall');
    expect(pageErrors).toEqual([]);
    const urlParameters = Object.fromEntries(new URL(page.url()).searchParams);
    expect(urlParameters).toMatchObject({ 'var-service': 'research-agent', from: 'now-30d' });

    // Going back to the cost dashboard restores its scroll offset.
    await page.goBack();
    await page.goBack();
    await expect.poll(() => page.evaluate('document.title.startsWith("Cost") && scrollY')).toBeGreaterThan(300);
    await page.close();
  });

  test('a refresh keeps typed text, sorting, hidden series and focus; an unresponsive collector marks the page stale', async () => {
    const collector = await startCollector();
    const sendCall = (service: string) =>
      collector.sendTraces(
        encodeOtlpJson([createCall(createTextResponse(), { startTime: Date.now() - 1000 })], service),
      );
    await sendCall('a');
    const { page } = await openPage(collector.url);
    await waitForPageLoad(page);
    const table = locatePanel(page, 'Break-even by service');
    const chart = locatePanel(page, 'Spend by role vs. baseline');
    await chart.getByRole('button', { name: 'Baseline' }).click();
    await table.getByRole('button', { name: 'Service' }).dblclick();
    await page.evaluate('document.querySelector(".textbox input").value = "tena"');
    await sendCall('b');
    await page.evaluate('dispatchEvent(new PopStateEvent("popstate"))');
    await expect.poll(() => table.locator('tbody a').allTextContents()).toEqual(['b', 'a']);
    await waitForPageLoad(page);
    expect(await page.locator('.textbox input').inputValue()).toBe('tena');
    expect(await chart.getByRole('button', { name: 'Baseline' }).getAttribute('aria-pressed')).toBe('false');
    expect(await page.evaluate('document.activeElement.textContent')).toBe('Service');

    await page.getByText('No alert is firing.').waitFor();
    collector.child.kill('SIGSTOP');
    await page.getByText('The data below is stale.').waitFor({ timeout: 60_000 });
    expect(await page.locator('.status-bar').textContent()).toMatch(
      /The alerts could not be checked.\s+Updated .* UTC/,
    );
    collector.child.kill('SIGCONT');
    await page.getByText('No alert is firing.').waitFor();
    await page.close();
  });

  test('calls outside the range get a notice; a custom range accepts dates without times, and keeps them', async () => {
    const { page } = await openPage(edgeCaseCollector.url);
    await page.getByRole('link', { name: 'Show all' }).click();
    await page.getByText('There are calls outside').waitFor({ state: 'detached' });
    const rangeButton = page.locator('.picker > button', { hasText: /^Range/ });
    await rangeButton.click();
    await page.getByLabel('From date').fill('2026-12-09');
    await page.getByLabel('To date').fill('2026-12-01');
    await page.getByRole('button', { name: 'Apply' }).click();
    await page.getByText('The start must be before the end.').waitFor();
    await page.getByLabel('To date').fill('2026-12-09');
    await page.getByRole('button', { name: 'Apply' }).click();
    await rangeButton.click();
    await expect.poll(() => page.getByLabel('To date').inputValue()).toBe('2026-12-09');
    expect(new URL(page.url()).search).toBe('?from=2026-12-09&to=2026-12-09');
    await page.close();
  });

  test("the empty state's commands run unmodified, with a token; rejected spans are shown with the reason", async () => {
    const collector = await startCollector(['--token', "it's"]);
    const { page, pageErrors } = await openPage(collector.url, { httpCredentials: { username: '', password: "it's" } });
    await page.getByLabel('Bearer token').fill("it's");
    expect(await auditPage(page, 'empty')).toEqual([]);
    const [nodeAgentCommand, , importCommand] = await page.locator('pre').allTextContents();

    // The collector rejects this call, because its conversation ID is too long.
    const invalidCall = createCall(createTextResponse(), { startTime: Date.now(), conversation: 'x'.repeat(2000) });
    await collector.sendTraces(encodeOtlpJson([invalidCall]), { authorization: "Bearer it's" });
    await expect.poll(() => locatePanel(page, 'Dropped and rejected').textContent()).toContain('rejected');

    const agentSource =
      "fetch(process.env.API + '/v1/messages', { method: 'POST', body: '{}', headers: { 'anthropic-version': '1', 'content-type': 'application/json' } }).then((response) => response.text())";
    const directory = writeFileTree({
      'agent.js': agentSource,
      '.claude/projects/a/s.jsonl': createTranscriptLines(createAdvisorResponse(), Date.now()).join('\n'),
    });
    const processOptions = { cwd: directory, env: { HOME: directory, API: (await startMockApi()).url } };
    for (const command of [nodeAgentCommand!, importCommand!]) {
      expect(await startProcess('sh', ['-c', command], processOptions).done).toMatchObject({ code: 0 });
    }
    expect((await runCliJson(['report', '--url', collector.url, '--token', "it's"])).calls).toBe(2);
    expect(pageErrors).toEqual([]);
    await page.close();
  });

  test('Firefox renders the overview, opens a menu and follows a link', async () => {
    const script = `(async () => {
      const waitForElement = async (selector) => {
        while (!document.querySelector(selector)) await new Promise((resolve) => setTimeout(resolve, 100));
        return document.querySelector(selector);
      };
      await waitForElement('.plot canvas');
      (await waitForElement('.picker > button')).click();
      await waitForElement(':popover-open input');
      (await waitForElement('tbody a')).click();
      await waitForElement('[aria-label="Costliest conversations"] tbody a');
      return [document.title, document.querySelectorAll('main .error').length].join();
    })()`;
    expect(await evaluateInFirefox(demo.url, script)).toBe('Cost and cache · advisorscope,0');
  });
});
