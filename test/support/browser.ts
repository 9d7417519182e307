// Drives real browsers for the viewer tests: Chromium through Playwright, and Firefox through WebDriver BiDi.

import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import axe from 'axe-core';
import { chromium, type Browser, type Page } from 'playwright-core';
import { afterAll, beforeAll } from 'vitest';
import { CACHE_DIRECTORY, createTempDirectory, findProgram } from './paths';
import { startProcess } from './processes';

const SCREENSHOT_DIRECTORY = join(CACHE_DIRECTORY, 'screenshots');
const VIEWPORT_WIDTHS = [390, 1024, 1440];
const VIEWPORT_HEIGHT = 900;
const PAGE_LOAD_TIMEOUT_MS = 90_000;

/** Waits until the page has panels and none of them is loading. */
export const waitForPageLoad = (page: Page) =>
  page.locator('body:has(main .panel):not(:has([aria-busy=true]))').waitFor({ timeout: PAGE_LOAD_TIMEOUT_MS });

export const locatePanel = (page: Page, title: string) => page.getByRole('region', { name: title, exact: true });

/** Runs in the page. Opens each menu, and returns the names of the elements that extend beyond the viewport. */
const FIND_OVERFLOWS_SCRIPT = `(async () => {
  const MIN_FRAMES = 4;
  const MAX_FRAMES = 120;
  const isOutsideViewport = (element) => {
    const { left, right, bottom } = element.getBoundingClientRect();
    return left < 0 || right > innerWidth || bottom > innerHeight;
  };
  const overflowingNames = document.documentElement.scrollWidth > innerWidth ? ['the page'] : [];
  for (const menu of document.querySelectorAll('.menu')) {
    menu.showPopover();
    // A menu is populated and positioned asynchronously, some animation frames after it opens.
    let frameCount = 0;
    while (frameCount < MIN_FRAMES || !menu.childElementCount || (frameCount < MAX_FRAMES && isOutsideViewport(menu))) {
      await new Promise(requestAnimationFrame);
      frameCount += 1;
    }
    if (isOutsideViewport(menu)) overflowingNames.push(menu.ariaLabel);
    menu.hidePopover();
  }
  return overflowingNames;
})()`;

/** Runs in the page. Returns the serious and critical accessibility violations that axe-core reports. */
const FIND_VIOLATIONS_SCRIPT = `axe.run({ resultTypes: ['violations'] }).then(({ violations }) =>
  violations
    .filter(({ impact }) => impact === 'serious' || impact === 'critical')
    .map(({ id, nodes }) => id + ' ' + nodes[0].html))`;

/** Launches Chromium for the enclosing suite. */
export function useChromium() {
  let browser: Browser;
  beforeAll(async () => {
    mkdirSync(SCREENSHOT_DIRECTORY, { recursive: true });
    browser = await chromium.launch({ executablePath: findProgram('chromium') });
  });
  afterAll(() => browser.close());

  return {
    /** Opens `url`. `pageErrors` collects console errors, uncaught exceptions and the URLs of cross-origin requests. */
    async openPage(url: string, pageOptions = {}) {
      const viewport = { width: 1440, height: VIEWPORT_HEIGHT };
      const page = await browser.newPage({ viewport, colorScheme: 'light', ...pageOptions });
      const pageErrors: string[] = [];
      page.on('console', (message) => {
        if (message.type() === 'error') pageErrors.push(message.text());
      });
      page.on('pageerror', (error) => pageErrors.push(error.message));
      page.on('request', (request) => {
        if (!request.url().startsWith(new URL(url).origin)) pageErrors.push(request.url());
      });
      await page.goto(url);
      return { page, pageErrors };
    },
  };
}

/**
 * Returns the overflows and the accessibility violations of `page` at each viewport width and in both themes.
 * Also saves a screenshot of each combination, in a file whose name starts with `screenshotName`.
 */
export async function auditPage(page: Page, screenshotName: string) {
  const findings: string[] = [];
  await page.evaluate(axe.source);
  for (const width of VIEWPORT_WIDTHS) {
    await page.setViewportSize({ width, height: VIEWPORT_HEIGHT });
    const overflowingNames = await page.evaluate<string[]>(FIND_OVERFLOWS_SCRIPT);
    findings.push(...overflowingNames.map((name) => `${name} overflows at ${width}`));
    for (const theme of ['light', 'dark']) {
      await waitForPageLoad(page);
      findings.push(...(await page.evaluate<string[]>(FIND_VIOLATIONS_SCRIPT)));
      const path = join(SCREENSHOT_DIRECTORY, `${screenshotName}-${width}-${theme}.png`);
      await page.screenshot({ path, fullPage: true });
      await page.evaluate('document.getElementById("theme").click()');
    }
  }
  return [...new Set(findings)];
}

/**
 * Opens `url` in Firefox and returns the string value of `expression`, or the error output if that fails.
 * Playwright cannot drive Debian's Firefox, so this uses WebDriver BiDi, from a Node 22 process because Node 20 has
 * no global WebSocket.
 */
export async function evaluateInFirefox(url: string, expression: string) {
  const firefoxArguments = ['--headless', '--profile', createTempDirectory(), '--remote-debugging-port', '0'];
  const firefox = startProcess(findProgram('firefox-esr')!, firefoxArguments, {
    env: { MOZ_DISABLE_NONLOCAL_CONNECTIONS: '1' },
  });
  const [, webSocketUrl] = await firefox.waitForOutput(/listening on (ws:\S+)/);
  const driverSource = `const socket = new WebSocket('${webSocketUrl}/session');
    await new Promise((resolve) => socket.addEventListener('open', resolve));
    const sendCommand = (method, params) => new Promise((resolve) => {
      socket.onmessage = ({ data }) => resolve(JSON.parse(data).result);
      socket.send(JSON.stringify({ id: 1, method, params }));
    });
    await sendCommand('session.new', { capabilities: {} });
    const { context } = await sendCommand('browsingContext.create', { type: 'tab' });
    await sendCommand('browsingContext.navigate', { context, url: '${url}', wait: 'complete' });
    const evaluation = await sendCommand('script.evaluate', {
      expression: ${JSON.stringify(expression)},
      target: { context },
      awaitPromise: true,
    });
    process.stdout.write(evaluation.result?.value ?? JSON.stringify(evaluation));
    process.exit();`;
  const driver = startProcess(findProgram('node22')!, ['--input-type=module', '-e', driverSource]);
  const { stdout, stderr } = await driver.done;
  firefox.child.kill();
  return stdout || stderr;
}
